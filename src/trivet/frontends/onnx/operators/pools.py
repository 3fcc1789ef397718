"""Pools: the maximum, mean or norm of what lies under a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.frontends.onnx.interpolation import scalar
from trivet.frontends.onnx.operands import extents, smaller
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.sliding import Sliding, checked, slide
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape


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
    outputs: int = 1,
) -> list[Value]:
    sliding = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    pixels = sliding.padded(ops.move_axis(x, 1, -1), x.dtype.lowest)
    results = [sliding.pooled(pixels, ops.MAX)]
    if outputs > 1:
        results.append(_first_places(x, sliding, pixels, results[0], bool(storage_order)))
    return [ops.move_axis(y, -1, 1) for y in results]


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    pads, strides, _ = checked(x, kernel_shape, "NOTSET", pads, strides, ())
    check_shape(indices.shape, x.shape, "the indices")
    axes = zip(x.shape[2:], strides, kernel_shape, pads, pads[x.rank - 2 :], strict=False)
    image = [(n - 1) * stride + taps - before - after for n, stride, taps, before, after in axes]
    shape = [*x.shape[:2], *image] if output_shape is None else extents(output_shape, "shape")
    for size in shape:
        current().require(0, "<=", size, "a size")
    if len(shape) != x.rank:
        raise InvalidNode(f"its output_shape has {len(shape)} sizes, but must have {x.rank}")
    zeros = ops.full([dims.product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter(zeros, x, [indices], [None]), shape)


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
    sliding = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    pixels = ops.move_axis(ops.convert(x, x.dtype.computed), 1, -1)
    sums = sliding.pooled(sliding.padded(pixels, 0), ops.SUM)
    ones = ops.full((1, *x.shape[2:], 1), 1, sums.dtype)
    ones = ops.pad(ones, (0, *sliding.before, 0), (0, *sliding.after, 0), bool(count_include_pad))
    counted = ops.pad(ones, [0] * x.rank, (0, *sliding.overhang, 0))
    return ops.move_axis(ops.convert(sums / sliding.pooled(counted, ops.SUM), x.dtype), -1, 1)


@operator("LpPool", since=2)
def lp_pool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int],
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    if p < 1:
        raise InvalidNode(f"p is {p}, but must be positive")
    sliding = slide(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)

    def norm(pixels: Value) -> Value:
        powers = _raised(ops.absolute(pixels), p)
        return _raised(sliding.pooled(sliding.padded(powers, 0), ops.SUM), 1 / p)

    return ops.move_axis(widely(norm, ops.move_axis(x, 1, -1)), -1, 1)


@operator("LRN")
def local_response_normalization(
    x: Value, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Value:
    if size < 1 or x.rank < 2:
        raise InvalidNode("it needs a positive size, and an input with channels")
    zeros, ones = (0,) * x.rank, (1,) * x.rank
    # A window that reaches past all the channels only adds more zeros.
    below, above = (smaller(reach, x.shape[1]) for reach in ((size - 1) // 2, size // 2))

    def normalize(x: Value) -> Value:
        squares = ops.pad(x * x, (*zeros[1:], below), (*zeros[1:], above))
        sums = ops.reduce_window(squares, ops.SUM, (*ones[1:], below + 1 + above), ones, ones)
        return x / _raised(bias + alpha / size * sums, beta)

    return ops.move_axis(widely(normalize, ops.move_axis(x, 1, -1)), -1, 1)


def _raised(x: Value, exponent: float) -> Value:
    return x if exponent == 1 else ops.sqrt(x) if exponent == 0.5 else ops.power(x, exponent)


def _first_places(
    x: Value, sliding: Sliding, pixels: Value, maxima: Value, by_columns: bool
) -> Value:
    """The flat index in `x` of each window's first maximum, or -1 if it covers padding alone."""
    batch, channels, *image = x.shape
    area, nowhere = dims.product(image), dtypes.i64.highest
    places = sliding.patches(sliding.padded(ops.reshape(ops.iota(area), (1, *image, 1)), nowhere))
    patches, taps = sliding.patches(pixels), range(2, 2 * len(image) + 1, 2)
    best = ops.broadcast(maxima, patches.shape, [a for a in range(patches.rank) if a not in taps])
    wins = ops.bit_or(ops.equal(patches, best), ops.is_nan(patches))
    first = place = ops.reduce(ops.select(wins, places, nowhere), ops.MIN, taps)
    if by_columns:
        place = ops.constant(0, dtypes.i64)
        for axis, size in enumerate(image):
            along = ops.remainder(first / scalar(dims.product(image[axis + 1 :])), scalar(size))
            place += along * scalar(dims.product(image[:axis]))
    planes = ops.reshape(ops.iota(batch * channels), (batch, *[1] * len(image), channels))
    return ops.select(ops.equal(first, nowhere), -1, planes * scalar(area) + place)
