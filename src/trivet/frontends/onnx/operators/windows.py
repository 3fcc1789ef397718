"""Convolution, pooling and padding. Ours are channels-last, so each is wrapped in transposes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operands import Ints, distinct_axes, sizes
from trivet.frontends.onnx.operators.layers import per_channel
from trivet.frontends.onnx.registry import operator
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.reductions import Monoid


@dataclass(frozen=True)
class _Sliding:
    """How a window moves along each spatial axis."""

    taps: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    overhang: Sequence[Dim]
    """How far the last window of `ceil_mode` reaches past the padding."""

    def padded(self, x: Value, fill: float) -> Value:
        after = map(dims.total, zip(self.after, self.overhang, strict=True))
        return ops.pad(x, (0, *self.before, 0), (0, *after, 0), fill)

    def pooled(self, x: Value, by: Monoid) -> Value:
        taps, strides, dilations = (
            (1, *self.taps, 1),
            (1, *self.strides, 1),
            (1, *self.dilations, 1),
        )
        return ops.reduce_window(x, by, taps, strides, dilations)


def _sliding(
    x: Value,
    taps: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: int = 0,
) -> _Sliding:
    rank = x.rank - 2
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if (
        rank < 1
        or not 2 * len(taps) == 2 * len(strides) == 2 * len(dilations) == len(pads) == 2 * rank
    ):
        raise InvalidNode(f"its kernel, strides, dilations and pads do not all fit {x.type}")
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise InvalidNode("its strides and dilations must be positive, and its pads not negative")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidNode(f"auto_pad is {auto_pad!r}, which is none of the standard's")
    before: list[Dim] = [0] * rank if auto_pad == "VALID" else [*pads[:rank]]
    after: list[Dim] = [0] * rank if auto_pad == "VALID" else [*pads[rank:]]
    overhang: list[Dim] = [0] * rank
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        span = (taps[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            total = dims.maximum((dims.ceil_div(size, stride) - 1) * stride + span - size, 0)
            before[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
            after[axis] = total - before[axis]
        elif ceil_mode:
            room = before[axis] + size + after[axis] - span
            # A window must start inside the input, or in the padding before it.
            moves = dims.minimum(dims.ceil_div(room, stride), (before[axis] + size - 1) // stride)
            overhang[axis] = dims.maximum(moves * stride - room, 0)
    return _Sliding(taps, strides, dilations, before, after, overhang)


@operator("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    if x.dtype is not w.dtype or (kernel_shape and len(kernel_shape) != w.rank - 2):
        raise InvalidNode(f"its weights are {w.type}, which do not fit its input and kernel_shape")
    for axis, (found, declared) in enumerate(zip(w.shape[2:], kernel_shape, strict=False)):
        current().require(found, "==", declared, f"axis {axis + 2} of the weights")
    sliding = _sliding(x, w.shape[2:], auto_pad, pads, strides, dilations)
    pixels = sliding.padded(ops.move_axis(ops.convert(x, x.dtype.computed), 1, -1), 0)
    weights = ops.transpose(ops.convert(w, w.dtype.computed), (*range(2, w.rank), 1, 0))
    y = ops.conv(pixels, weights, sliding.strides, sliding.dilations, group)
    y = y if bias is None else y + per_channel(bias, y, -1)
    return ops.move_axis(ops.convert(y, x.dtype), -1, 1)


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> Value:
    sliding = _sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    pixels = sliding.padded(ops.move_axis(x, 1, -1), x.dtype.lowest)
    return ops.move_axis(sliding.pooled(pixels, ops.MAX), -1, 1)


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    sliding = _sliding(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    pixels = ops.move_axis(ops.convert(x, x.dtype.computed), 1, -1)
    sums = sliding.pooled(sliding.padded(pixels, 0), ops.SUM)
    ones = ops.full((1, *x.shape[2:], 1), 1, sums.dtype)
    ones = ops.pad(ones, (0, *sliding.before, 0), (0, *sliding.after, 0), bool(count_include_pad))
    counted = ops.pad(ones, [0] * x.rank, (0, *sliding.overhang, 0))
    return ops.move_axis(ops.convert(sums / sliding.pooled(counted, ops.SUM), x.dtype), -1, 1)


@operator("Pad")
def pad(
    x: Value,
    pads: Ints,
    value: Value | float | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Value:
    if mode != "constant":
        raise UnsupportedError(f"mode={mode!r}")
    amounts = sizes(pads, "pads")
    chosen = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    if len(amounts) != 2 * len(chosen):
        raise InvalidNode(f"it has {len(amounts)} pads, but must have {2 * len(chosen)}")
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    for axis, first, last in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        before[axis], after[axis] = dims.maximum(first, 0), dims.maximum(last, 0)
        length = x.shape[axis] + (first - before[axis]) + (last - after[axis])
        current().require(0, "<=", length, "a size")
        x = ops.narrow(x, axis, before[axis] - first, length)
    return ops.pad(
        x, before, after, ops.reshape(value, ()) if isinstance(value, Value) else value or 0
    )
