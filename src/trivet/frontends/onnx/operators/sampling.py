"""Operators that read an image at coordinates that are data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from trivet import ops
from trivet.frontends.onnx.interpolation import (
    LINEAR,
    added,
    blend,
    clamped,
    cubic,
    inside,
    mirrored,
    scalar,
    working_type,
)
from trivet.frontends.onnx.operands import extents
from trivet.frontends.onnx.operators.convolutions import check_weights, finished
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.sliding import slide
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape

_FILTERS = {"linear": LINEAR, "bilinear": LINEAR, "cubic": cubic(), "bicubic": cubic()}


@operator("GridSample", since=16)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if mode not in ("nearest", *_FILTERS) or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidNode(f"its modes {mode!r} and {padding_mode!r} are not both the standard's")
    if x.rank < 3 or grid.rank != x.rank or not grid.dtype.is_float:
        raise InvalidNode(f"its grid is {grid.type}, which does not fit {x.type}")
    check_shape(grid.shape, (x.shape[0], *grid.shape[1:-1], x.rank - 2), "the grid")
    pixels = x if mode == "nearest" else ops.convert(x, working_type(x.dtype))
    pixels = ops.move_axis(pixels, 1, -1)
    grid = ops.convert(grid, grid.dtype.computed if mode == "nearest" else pixels.dtype)
    coordinates = []
    for axis, size in enumerate(x.shape[2:]):
        unit, length = ops.narrow(grid, x.rank - 1, x.rank - 3 - axis, 1), scalar(size, grid.dtype)
        at = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
        coordinates.append(at)
    border: Callable[[Value, Dim], Value] = clamped
    if padding_mode == "reflection":
        border = functools.partial(mirrored, repeat_edge=not align_corners)

    def read(positions: Sequence[Value]) -> Value:
        return _pixels_at(pixels, positions, None if padding_mode == "zeros" else border)

    if mode == "nearest":
        y = read([ops.convert(ops.round_even(at), dtypes.i64) for at in coordinates])
    else:
        y = blend([_FILTERS[mode].taps(at) for at in coordinates], read)
    return ops.move_axis(ops.convert(y, x.dtype), -1, 1)


@operator("AffineGrid", since=20)
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    shape = extents(size, "size")
    if len(shape) not in (4, 5) or theta.rank != 3:
        raise InvalidNode("it needs a batch of matrices, and a size with 4 or 5 elements")
    rank, wide = len(shape) - 2, ops.convert(theta, theta.dtype.computed)
    current().require(shape[0], "==", theta.shape[0], "the batch in its size")
    check_shape(theta.shape[1:], (rank, rank + 1), "a matrix")
    result = (theta.shape[0], *shape[2:], rank)

    def column(number: int) -> Value:
        return ops.broadcast(ops.take(wide, ops.constant(number), 2), result, (0, rank + 1))

    def units(axis: int) -> Value:
        i, n = ops.convert(ops.iota(result[axis]), wide.dtype), scalar(result[axis], wide.dtype)
        along = 2 * i / ops.maximum(n - 1, 1) if align_corners else (2 * i + 1) / n
        return ops.broadcast(along - 1, result, [axis])

    grid = added(column(number) * units(rank - number) for number in range(rank)) + column(rank)
    return ops.convert(grid, theta.dtype)


@operator("DeformConv", since=19)
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Samples what lies under each tap of each window, and convolves that."""
    check_weights(x, w, kernel_shape)
    if offset_group < 1:
        raise InvalidNode(f"offset_group is {offset_group}, but must be positive")
    sliding = slide(x, w.shape[2:], "NOTSET", pads, strides, dilations)
    (batch, channels, *image), dtype = x.shape, x.dtype.computed
    rank, taps = len(image), dims.product(sliding.taps)
    padded = map(dims.total, zip(sliding.before, image, sliding.after, strict=True))
    places = [sliding.places(axis, size) for axis, size in enumerate(padded)]
    counts = [place.shape[0] for place in places]
    samples = (batch, *counts, *sliding.taps, offset_group, 1)

    def per_sample(given: Value, numbers: int, subject: str) -> list[Value]:
        check_shape(given.shape, (batch, offset_group * taps * numbers, *counts), subject)
        split = (batch, offset_group, taps, numbers, *counts)
        moved = ops.transpose(ops.reshape(given, split), (0, *range(4, 4 + rank), 2, 1, 3))
        parts = (ops.narrow(moved, moved.rank - 1, i, 1) for i in range(numbers))
        return [ops.convert(ops.reshape(part, samples), dtype) for part in parts]

    axes = []
    for axis, shift in enumerate(per_sample(offset, rank, "the offset")):
        regular = ops.convert(places[axis] - scalar(sliding.before[axis]), dtype)
        axes.append(
            LINEAR.taps(ops.broadcast(regular, samples, (1 + axis, 1 + rank + axis)) + shift)
        )
    pixels = ops.move_axis(ops.convert(x, dtype), 1, -1)
    pixels = ops.reshape(pixels, (batch, *image, offset_group, channels // offset_group))
    columns = blend(axes, lambda positions: _pixels_at(pixels, positions))
    if mask is not None:
        columns *= per_sample(mask, 1, "the mask")[0]
    columns = ops.reshape(columns, (batch, dims.product(counts), taps, channels))
    weights = ops.transpose(ops.convert(w, dtype), (*range(2, w.rank), 1, 0))
    y = ops.conv(columns, ops.reshape(weights, (1, taps, *w.shape[1::-1])), (1, 1), (1, 1), group)
    return finished(ops.reshape(y, (batch, *counts, w.shape[0])), bias, x)


def _pixels_at(
    pixels: Value, positions: Sequence[Value], border: Callable[[Value, Dim], Value] | None = None
) -> Value:
    """Gathers from `[batch, image..., channels...]`. With no `border`, the outside is 0.

    The positions have the result's axes, with 1 for the last.
    """
    pairs = list(zip(positions, pixels.shape[1:], strict=False))
    shape = (*positions[0].shape[:-1], pixels.shape[-1])
    channels = range(len(shape) - (pixels.rank - 1 - len(pairs)), len(shape))
    moved = [ops.broadcast_to((border or clamped)(*pair), shape) for pair in pairs]
    found = ops.gather(pixels, moved, (0, *[None] * len(pairs), *channels))
    if border is not None:
        return found
    return ops.select(functools.reduce(ops.bit_and, (inside(*pair) for pair in pairs)), found, 0)
