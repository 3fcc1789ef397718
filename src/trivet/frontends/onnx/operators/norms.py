"""Normalizations. Each brings what it reduces to the last axis, where the row kernels work."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx import operands
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.operators.layers import per_channel
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> list[Value]:
    axis = ops.check_axis(axis, x.rank)
    rows = _rows(_stashed(x, stash_type), axis)
    y = ops.reshape(ops.normalize(rows, epsilon=epsilon), x.shape)
    y *= _spread(scale, y)
    if bias is not None:
        y += _spread(bias, y)
    mean, variance = _moments(rows, [-1])
    kept, stash = (*x.shape[:axis], *[1] * (x.rank - axis)), dtype_of(stash_type)
    statistics = (mean, 1 / ops.sqrt(variance + epsilon))
    return [
        ops.convert(y, x.dtype),
        *(ops.convert(ops.reshape(z, kept), stash) for z in statistics),
    ]


@operator("RMSNormalization")
def rms_normalization(
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Value:
    rows = _rows(_stashed(x, stash_type), ops.check_axis(axis, x.rank))
    inverse = 1 / ops.sqrt(ops.mean(rows * rows, [-1], keep=True) + epsilon)
    y = ops.reshape(rows * inverse, x.shape)
    return ops.convert(y * _spread(scale, y), scale.dtype)


@operator("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    def normalize(x: Value) -> Value:
        y = ops.reshape(ops.normalize(_rows(x, 2), epsilon=epsilon), x.shape)
        return y * per_channel(scale, y) + per_channel(bias, y)

    return widely(normalize, x)


@operator("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Value:
    """The scale and the bias have an element for each group, and from opset 21 for each channel."""
    current().require(1, "<=", num_groups, "num_groups")
    batch, channels, *rest = x.shape
    current().require(channels % num_groups, "==", 0, "the channels left over by the groups")
    grouped = (batch, num_groups, dims.product([channels // num_groups, *rest]))
    y = ops.normalize(ops.reshape(_stashed(x, stash_type), grouped), epsilon=epsilon)
    if context().opset >= 21:
        y = ops.reshape(y, x.shape)
    y = y * per_channel(scale, y) + per_channel(bias, y)
    return ops.convert(ops.reshape(y, x.shape), x.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    def normalize(x: Value) -> Value:
        mean, variance = _moments(x, operands.distinct_axes(axes, x.rank) or range(x.rank))
        return (x - mean) / (ops.sqrt(variance) + epsilon)

    return widely(normalize, x)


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
    outputs: int = 1,
) -> list[Value]:
    """Before opset 14, a node trains if it has outputs for the statistics."""
    training = training_mode if context().opset >= 14 else outputs > 1
    if outputs > 1 and not training:
        raise InvalidNode("it has outputs for running statistics, but training_mode is 0")
    wide = ops.convert(x, x.dtype.computed)
    if x.rank == 1 or not spatial:  # each element of a sample is a channel
        wide = _rows(wide, 1)
        scale, bias, mean, variance = (_rows(z, 0) for z in (scale, bias, mean, variance))
    statistics = []
    if training:
        others = [axis for axis in range(wide.rank) if axis != 1]
        found = [_rows(z, 0) for z in _moments(wide, others)]
        running = [
            ops.convert(old, new.dtype) * momentum + new * (1 - momentum)
            for old, new in zip((mean, variance), found, strict=True)
        ]
        shape = mean.shape if spatial else x.shape[1:]
        statistics = [ops.convert(ops.reshape(z, shape), mean.dtype) for z in (*running, *found)]
        mean, variance = found
    factor = ops.convert(scale, wide.dtype) / ops.sqrt(ops.convert(variance, wide.dtype) + epsilon)
    y = (wide - per_channel(mean, wide)) * per_channel(factor, wide) + per_channel(bias, wide)
    return [ops.convert(ops.reshape(y, x.shape), x.dtype), *statistics]


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in the type to compute in. A stash type can widen that, but never narrows it."""
    return ops.convert(x, dtypes.f64 if stash_type == TensorProto.DOUBLE else x.dtype.computed)


def _rows(x: Value, axis: int) -> Value:
    """`x` with the axes from `axis` on as one."""
    return ops.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))


def _spread(x: Value, like: Value) -> Value:
    return ops.broadcast_to(ops.convert(x, like.dtype), like.shape)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance, which a second pass keeps free of cancellation."""
    mean = ops.mean(x, axes, keep=True)
    return mean, ops.mean((x - mean) * (x - mean), axes, keep=True)
