"""Convolutions. Ours are channels-last, so each is wrapped in transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from trivet import ops
from trivet.frontends.onnx.interpolation import inside, scalar
from trivet.frontends.onnx.operators.layers import per_channel
from trivet.frontends.onnx.operators.padding import framed
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.sliding import checked, slide
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import replaced
from trivet.ops.convolutions import Conv


@operator("Conv")
def conv(x: Value, w: Value, bias: Value | None = None, **sliding: Any) -> Value:
    return finished(convolved(ops.conv, x, w, **sliding), bias, x)


def convolved(
    by: Conv,
    x: Value,
    w: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Channels-last sums, of operands that are laid out as the standard has them."""
    check_weights(x, w, kernel_shape)
    sliding = slide(x, w.shape[2:], auto_pad, pads, strides, dilations)
    pixels = sliding.padded(ops.move_axis(ops.convert(x, x.dtype.computed), 1, -1), 0)
    weights = ops.transpose(ops.convert(w, w.dtype.computed), (*range(2, w.rank), 1, 0))
    return by(pixels, weights, sliding.strides, sliding.dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    check_weights(x, w, kernel_shape)
    rank, taps = x.rank - 2, [current().pin(n, "a size of the kernel") for n in w.shape[2:]]
    pads, strides, dilations = checked(x, taps, auto_pad, pads, strides, dilations)
    output_padding = output_padding or [0] * rank
    if len(output_padding) != rank or len(output_shape) not in (0, rank, x.rank):
        raise InvalidNode(f"its output_padding and output_shape do not both fit {x.type}")
    if min(output_padding) < 0 or min(group, *taps) < 1:
        raise InvalidNode("its group and kernel must be positive, and output_padding not negative")
    current().require(x.shape[1], "==", w.shape[0], "the number of channels")
    pixels = ops.move_axis(ops.convert(x, x.dtype.computed), 1, -1)
    # Where the taps reach every output, the bias can be added before they are dealt out.
    dense = all(n >= s and d == 1 for n, s, d in zip(taps, strides, dilations, strict=True))
    dense = dense and not any(output_padding) and not output_shape
    early = bias if dense and bias is not None and bias.shape == (group * w.shape[1],) else None
    y = _spread(pixels, ops.convert(w, w.dtype.computed), early, taps, strides, dilations, group)
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        whole = (size - 1) * stride + (taps[axis] - 1) * dilations[axis] + 1 + output_padding[axis]
        first: Dim = 0 if auto_pad == "VALID" else pads[axis]
        length = whole if auto_pad == "VALID" else whole - first - pads[rank + axis]
        if output_shape or auto_pad.startswith("SAME"):
            same = dims.minimum(size * stride, whole)
            length = output_shape[axis - rank] if output_shape else same
            first = (dims.maximum(whole - length, 0) + (auto_pad != "SAME_UPPER")) // 2
        before[axis + 1], after[axis + 1] = -first, first + length - y.shape[axis + 1]
    return finished(framed(y, before, after), bias if early is None else None, x)


def check_weights(x: Value, w: Value, kernel_shape: Sequence[int]) -> None:
    if x.dtype is not w.dtype or (kernel_shape and len(kernel_shape) != w.rank - 2):
        raise InvalidNode(f"its weights are {w.type}, which do not fit its input and kernel_shape")
    for axis, (found, declared) in enumerate(zip(w.shape[2:], kernel_shape, strict=False)):
        current().require(found, "==", declared, f"axis {axis + 2} of the weights")


def finished(sums: Value, bias: Value | None, x: Value) -> Value:
    """Channels-last sums with their bias, in the layout and dtype of the input."""
    y = sums if bias is None else sums + per_channel(bias, sums, -1)
    return ops.move_axis(ops.convert(y, x.dtype), -1, 1)


def _spread(
    pixels: Value,
    w: Value,
    bias: Value | None,
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Value:
    """The uncropped transposed convolution, which may end in zeros.

    Tap `t` of pixel `i` lands on `i * stride + t * dilation`. Taps that are a period apart land on
    the same outputs, and make up a phase. Each phase is a plain convolution of the pixels, so all
    are one convolution with more output channels, which are then dealt out along the axes.
    """
    rank = len(taps)
    shared = list(map(math.gcd, strides, dilations))
    phases = [min(s // g, n) for s, g, n in zip(strides, shared, taps, strict=True)]
    gaps = [d // g for d, g in zip(dilations, shared, strict=True)]
    weights = _by_phase(w, phases, groups)
    margins = (0, *((n - 1) * gap for n, gap in zip(weights.shape, gaps, strict=False)), 0)
    y = ops.conv(ops.pad(pixels, margins, margins), weights, [1] * rank, gaps, groups)
    if bias is not None:
        by_group = ops.reshape(bias, (groups, w.shape[1]))
        by_phase = ops.broadcast(by_group, (groups, math.prod(phases), w.shape[1]), (0, 2))
        y += per_channel(ops.reshape(by_phase, y.shape[-1:]), y, -1)

    batch, *counts, _ = y.shape
    y = ops.reshape(y, (batch, *counts, groups, *phases, w.shape[1]))
    pairs = [axis for i in range(rank) for axis in (1 + i, rank + 2 + i)]
    y = ops.transpose(y, (0, *pairs, rank + 1, y.rank - 1))
    y = ops.reshape(y, (*y.shape[:-2], groups * w.shape[1]))
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True), 1):
        y = _dealt(y, axis, stride, dilation)
    return y


def _by_phase(w: Value, phases: Sequence[int], groups: int) -> Value:
    """Weights as `[turns..., inputs of a group, groups * phases... * outputs of a group]`."""
    channels, outputs, *taps = w.shape
    current().require(channels % groups, "==", 0, "the channels left over by the groups")
    turns = list(map(dims.ceil_div, taps, phases))
    missing = [n * period - size for n, period, size in zip(turns, phases, taps, strict=True)]
    split = [size for pair in zip(turns, phases, strict=True) for size in pair]
    w = ops.pad(w, [0] * w.rank, (0, 0, *missing))
    w = ops.reshape(w, (groups, channels // groups, outputs, *split))
    w = ops.transpose(w, (*range(3, w.rank, 2), 1, 0, *range(4, w.rank, 2), 2))
    w = ops.reshape(w, (*turns, channels // groups, groups * math.prod(phases) * outputs))
    return ops.slice(w, (*(n - 1 for n in turns), 0, 0), w.shape, (*[-1] * len(turns), 1, 1))


def _dealt(y: Value, axis: int, stride: int, dilation: int) -> Value:
    """Merges an axis with the next, so that `[i, phase]` is at `i * stride + phase * dilation`."""
    count, phases = y.shape[axis : axis + 2]
    y = ops.pad(y, [0] * y.rank, replaced((0,) * y.rank, axis + 1, stride - phases))
    y = ops.reshape(y, (*y.shape[:axis], count * stride, *y.shape[axis + 2 :]))
    if dilation == 1 or phases == 1:
        return y
    shared = math.gcd(stride, dilation)
    period = stride // shared
    places = ops.iota((count - 1) * stride + (phases - 1) * dilation + 1)
    phase = ops.remainder(places / shared * pow(dilation // shared, -1, period), period)
    start = places - phase * dilation
    reached = ops.bit_and(ops.equal(ops.remainder(start, stride), 0), inside(start, y.shape[axis]))
    with_zero = ops.pad(y, [0] * y.rank, replaced((0,) * y.rank, axis, 1))
    return ops.take(with_zero, ops.select(reached, start + phase, scalar(y.shape[axis])), axis)
