"""Operators that find elements by their order."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operands import extent
from trivet.frontends.onnx.operators.control import tensor
from trivet.frontends.onnx.operators.indexing import gather_elements, positions_along
from trivet.frontends.onnx.operators.shapes import flatten
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.values import Item, Strings, carried
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import Value
from trivet.runtime.host import collation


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


@operator("Unique", takes=Takes.ITEMS)
def unique(data: Item, *, axis: int | None = None, sorted: int = 1) -> tuple[Item, ...]:
    x = tensor(data)
    if axis is None:
        x, axis = ops.reshape(x, (x.type.count,)), 0
    keys = ops.host(collation.ranks, [x], [x.type])[0] if isinstance(data, Strings) else x
    rows = ops.move_axis(keys, axis, 0)
    rows = ops.reshape(rows, (rows.shape[0], dims.product(rows.shape[1:])))
    order = _lexical_order(rows)
    starts = _differs_from_previous(ops.take(rows, order, 0))
    firsts = ops.take(order, ops.true_positions(starts), 0)
    groups = ops.cumulate(ops.convert(starts, dtypes.i64), ops.SUM, 0) - 1
    if not sorted:
        by_appearance = ops.argsort(firsts, 0)
        firsts = ops.take(firsts, by_appearance, 0)
        groups = ops.take(ops.argsort(by_appearance, 0), groups, 0)
    zeros, ones = ops.full(firsts.shape, 0, dtypes.i64), ops.full(order.shape, 1, dtypes.i64)
    return (
        carried(data, ops.take(x, firsts, axis)),
        firsts,
        ops.scatter(ones, groups, [order], [None]),
        ops.scatter(zeros, ones, [groups], [None], ops.SUM),
    )


def _lexical_order(rows: Value) -> Value:
    """Sorts the rows of a matrix by each column in turn, from the last."""
    count, width = rows.shape
    if width == 0:
        return ops.iota(count)
    if width == 1:
        return ops.argsort(ops.reshape(rows, (count,)), 0)

    def by_column(left: Value, order: Value) -> list[Value]:
        keys = ops.take(ops.take(rows, left - 1, 1), order, 0)
        return [ops.less(1, left), left - 1, ops.take(order, ops.argsort(keys, 0), 0)]

    columns = current().dims(width)
    return ops.while_loop(ops.less(0, columns), by_column, columns, ops.iota(count))[1]


def _differs_from_previous(rows: Value) -> Value:
    """For each row of a matrix. The first one does, and all NaNs are alike."""
    numbers = ops.iota(rows.shape[0])
    previous = ops.take(rows, ops.maximum(numbers - 1, 0), 0)
    alike = ops.bit_and(ops.is_nan(rows), ops.is_nan(previous))
    same = ops.reduce(ops.bit_or(ops.equal(rows, previous), alike), ops.MIN, [1])
    return ops.bit_or(ops.bit_not(same), ops.equal(numbers, 0))
