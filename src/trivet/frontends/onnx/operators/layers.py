"""Matrix products and softmax."""

from __future__ import annotations

from collections.abc import Callable

from trivet import ops
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.operators.shapes import flatten
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.composites import log_total

operator("MatMul")(ops.matmul)


def per_channel(vector: Value, like: Value, axis: int = 1) -> Value:
    """A vector along one axis of `like`, in its shape and dtype."""
    wide = ops.convert(vector, like.dtype) if vector.dtype.is_float else vector
    return ops.broadcast(wide, like.shape, [ops.check_axis(axis, like.rank)])


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if a.rank < 1 or b.rank != 2:
        raise InvalidNode(f"its operands are {a.type} and {b.type}, but must be rows and a matrix")
    left, right = (
        ops.convert(ops.move_axis(x, -2, -1) if flip and x.rank > 1 else x, x.dtype.computed)
        for x, flip in ((a, transA), (b, transB))
    )
    y = ops.dot(left, right)
    if not y.dtype.is_float and (alpha % 1 or beta % 1):
        y = ops.convert(y, dtypes.f64)
    y = _scaled(y, alpha)
    if c is not None and beta != 0:
        y += ops.broadcast_to(_scaled(ops.convert(c, y.dtype), beta), y.shape)
    return ops.convert(y, a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * (factor if x.dtype.is_float else _wrapped(factor, x.dtype))


def _wrapped(whole: float, dtype: DType) -> Value:
    return ops.convert(ops.constant(int(whole) % 2**64, dtypes.u64), dtype)


def _log_softmax(x: Value) -> Value:
    shifted = x - ops.reduce(x, ops.MAX, [-1], keep=True)
    return shifted - ops.reshape(log_total(shifted, -1), (*x.shape[:-1], 1))


def _register_softmax(name: str, along_rows: Callable[[Value], Value]) -> None:
    @operator(name)
    def over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
        if ops.check_axis(axis, x.rank) == x.rank - 1:
            return widely(along_rows, x)
        return ops.reshape(widely(along_rows, flatten(x, axis=axis)), x.shape)

    @operator(name, since=13)
    def along_one_axis(x: Value, *, axis: int = -1) -> Value:
        return ops.move_axis(widely(along_rows, ops.move_axis(x, axis, -1)), -1, axis)


_register_softmax("Softmax", ops.softmax)
_register_softmax("LogSoftmax", _log_softmax)
