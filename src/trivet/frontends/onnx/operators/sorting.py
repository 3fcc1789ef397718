"""Operators that find elements by their order."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operands import extent
from trivet.frontends.onnx.operators.indexing import gather_elements, positions_along
from trivet.frontends.onnx.operators.shapes import flatten
from trivet.frontends.onnx.registry import operator
from trivet.ir.builder import current
from trivet.ir.graph import Value


def position_of(
    x: Value, by: ops.Monoid, axis: int, last: bool = False, keep: bool = False
) -> Value:
    """Where the largest or the smallest element of each row is. A NaN counts as both."""
    axis = ops.check_axis(axis, x.rank)
    found = ops.equal(x, ops.reduce(x, by, [axis], keep=True))
    if x.dtype.is_float:
        found = ops.bit_or(found, ops.is_nan(x))
    miss, nearest = (-1, ops.MAX) if last else (current().dims(x.shape[axis]), ops.MIN)
    return ops.reduce(
        ops.select(found, positions_along(x.shape, axis), miss), nearest, [axis], keep
    )


def _register(name: str, by: ops.Monoid) -> None:
    @operator(name)
    def extreme(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = ops.check_axis(axis, x.rank)
        current().require(1, "<=", x.shape[axis], f"axis {axis}")
        return position_of(x, by, axis, bool(select_last_index), bool(keepdims))


_register("ArgMax", ops.MAX)
_register("ArgMin", ops.MIN)


@operator("Hardmax", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    axis = ops.check_axis(axis, x.rank)
    first = position_of(x, ops.MAX, axis, keep=True)
    return ops.convert(ops.equal(positions_along(x.shape, axis), first), x.dtype)


@operator("Hardmax")
def hardmax_of_a_matrix(x: Value, *, axis: int = 1) -> Value:
    return ops.reshape(hardmax(flatten(x, axis=axis)), x.shape)


@operator("TopK")
def top_k(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    count = extent(k, "k") if isinstance(k, Value) else k
    current().require(0, "<=", count, "k")
    order = ops.argsort(x, axis, bool(largest), count)
    return gather_elements(x, order, axis=axis), order
