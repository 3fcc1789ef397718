"""Matrix products, normalizations and softmax."""

from __future__ import annotations

from collections.abc import Callable

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.operators.shapes import flatten
from trivet.frontends.onnx.registry import operator
from trivet.ir import dims, dtypes
from trivet.ir.graph import InvalidNode, Value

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
    if not a.dtype.is_float and (alpha != 1 or beta not in (0, 1)):
        raise UnsupportedError("scaled integers")
    left, right = (
        ops.convert(ops.move_axis(x, -2, -1) if flip and x.rank > 1 else x, x.dtype.computed)
        for x, flip in ((a, transA), (b, transB))
    )
    y = ops.dot(left, right)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        c = ops.convert(c, c.dtype.computed)
        y += ops.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return ops.convert(y, a.dtype)


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axis = ops.check_axis(axis, x.rank)
    wide = ops.convert(x, x.dtype.computed)
    rows = ops.reshape(wide, (*x.shape[:axis], dims.product(x.shape[axis:])))
    y = ops.reshape(ops.normalize(rows, epsilon=epsilon), x.shape)
    y *= ops.broadcast_to(ops.convert(scale, y.dtype), x.shape)
    if bias is not None:
        y += ops.broadcast_to(ops.convert(bias, y.dtype), x.shape)
    mean = ops.mean(rows, [-1], keep=True)
    inverse = 1 / ops.sqrt(ops.mean((rows - mean) * (rows - mean), [-1], keep=True) + epsilon)
    kept = (*x.shape[:axis], *[1] * (x.rank - axis))
    statistics = (ops.convert(ops.reshape(z, kept), dtypes.f32) for z in (mean, inverse))
    return [ops.convert(y, x.dtype), *statistics]


@operator("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode or not spatial:
        raise UnsupportedError("training_mode=1" if training_mode else "spatial=0")

    def normalize(x: Value) -> Value:
        factor = ops.convert(scale, x.dtype) / ops.sqrt(ops.convert(variance, x.dtype) + epsilon)
        return (x - per_channel(mean, x)) * per_channel(factor, x) + per_channel(bias, x)

    return widely(normalize, x)


@operator("Dropout")
def dropout(
    x: Value, ratio: Value | float | None = None, training: Value | None = None, *, seed: int = 0
) -> list[Value]:
    if training is not None and (training.array is None or training.array.any()):
        raise UnsupportedError("a training mode")
    return [x, ops.full(x.shape, True, dtypes.boolean)]


def _log_softmax(x: Value) -> Value:
    shifted = x - ops.reduce(x, ops.MAX, [-1], keep=True)
    # The 1 that a maximum adds is kept out of the sum, where it would drown tiny terms.
    top = ops.equal(shifted, 0)
    ties = ops.reduce(ops.convert(top, x.dtype), ops.SUM, [-1], keep=True) - 1
    rest = ops.reduce(ops.select(top, 0, ops.flushed_exp(shifted)), ops.SUM, [-1], keep=True)
    return shifted - ops.log1p(rest + ties)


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
