"""Operators that pool each region of interest to a fixed number of bins.

All bins get as many samples as the largest needs. The spare ones come last and change no bit.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from trivet import ops
from trivet.frontends.onnx.interpolation import LINEAR, blend, clamped, inside, scalar
from trivet.frontends.onnx.operands import extent
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape

_MOST_SAMPLES = 2**24
"""Along one axis of a bin. It only keeps the product of two from overflowing."""


@operator("RoiAlign", since=10)
def roi_align_from_corners(
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    return roi_align(
        x,
        rois,
        images,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@operator("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    centred = coordinate_transformation_mode == "half_pixel"
    if mode not in ("avg", "max") or sampling_ratio < 0:
        raise InvalidNode("its mode must be avg or max, and its sampling_ratio not negative")
    if not centred and coordinate_transformation_mode != "output_half_pixel":
        raise InvalidNode("its coordinate transformation is none of the standard's")
    bins = output_height, output_width
    left, top, right, bottom = (v * spatial_scale - centred / 2 for v in _columns(x, rois, 4, bins))
    check_shape(images.shape, rois.shape[:1], "the batch indices")
    lengths = [n if centred else ops.maximum(n, 1) for n in (bottom - top, right - left)]
    steps = [length / count for length, count in zip(lengths, bins, strict=True)]
    if sampling_ratio:
        rows = columns = ops.constant(sampling_ratio, dtypes.i64)
    else:
        rows, columns = (ops.clamp(_whole(ops.ceil(step)), 0, _MOST_SAMPLES) for step in steps)
    count = rows * columns
    sample = _along(3, _largest(count))

    axes, used = [], ops.less(sample, count)
    counted, ranks = used, (sample / columns, ops.remainder(sample, columns))
    for axis, (start, step, n) in enumerate(zip((top, left), steps, (rows, columns), strict=True)):
        size, dtype = x.shape[axis + 2], start.dtype
        at = start + ops.convert(_along(axis + 1, bins[axis]), dtype) * step
        at += (ops.convert(ranks[axis], dtype) + 0.5) * step / ops.convert(n, dtype)
        counted = ops.bit_and(counted, inside(at + 1, size + 2))
        axes.append(LINEAR.taps(clamped(at, size)))
    read = functools.partial(_pixels_at, x, ops.reshape(images, top.shape))
    if mode == "avg":
        sums = ops.reduce(ops.select(counted, blend(axes, read), 0), ops.SUM, [3], keep=True)
        return _finished(sums / ops.convert(ops.maximum(count, 1), sums.dtype), x)
    # The standard takes the largest weighted corner, and not the largest interpolated sample.
    corners = (
        read([row.position, column.position]) * (row.weight * column.weight)
        for row in axes[0]
        for column in axes[1]
    )
    values = ops.select(counted, functools.reduce(ops.maximum, corners), 0)
    maxima = ops.reduce(ops.select(used, values, values.dtype.lowest), ops.MAX, [3], keep=True)
    return _finished(ops.select(ops.less(0, count), maxima, 0), x)


@operator("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    image, *corners = _columns(x, rois, 5, pooled_shape)
    left, top, right, bottom = (_rounded(corner * spatial_scale) for corner in corners)
    starts, lengths = [], []
    for axis, (first, last) in enumerate(((top, bottom), (left, right))):
        step = ops.maximum(last - first + 1, 1) / pooled_shape[axis]
        number = ops.convert(_along(axis + 1, pooled_shape[axis]), step.dtype)
        start, end = (
            ops.clamp(_whole(edge + first), 0, scalar(x.shape[axis + 2]))
            for edge in (ops.floor(number * step), ops.ceil((number + 1) * step))
        )
        starts.append(start)
        lengths.append(ops.maximum(end - start, 0))
    count = lengths[0] * lengths[1]
    sample = ops.minimum(_along(3, _largest(count)), count - 1)
    positions = starts[0] + sample / lengths[1], starts[1] + ops.remainder(sample, lengths[1])
    maxima = ops.reduce(_pixels_at(x, _whole(image), positions), ops.MAX, [3], keep=True)
    return _finished(ops.select(ops.less(0, count), maxima, 0), x)


def _columns(x: Value, rois: Value, count: int, bins: Sequence[int]) -> list[Value]:
    """Each number of the regions, with axes for `[regions, rows, columns, samples, channels]`."""
    if x.rank != 4 or rois.rank != 2 or len(bins) != 2 or min(bins) < 1:
        raise InvalidNode("it needs 4-D images, a matrix of regions, and two positive output sizes")
    check_shape(rois.shape[1:], (count,), "a region")
    wide = ops.reshape(ops.convert(rois, x.dtype.computed), (rois.shape[0], 1, 1, 1, count))
    return [ops.narrow(wide, 4, i, 1) for i in range(count)]


def _along(axis: int, length: Dim) -> Value:
    return ops.reshape(ops.iota(length), [length if i == axis else 1 for i in range(5)])


def _largest(counts: Value) -> Dim:
    most = ops.reduce(counts, ops.MAX, range(counts.rank))
    return extent(ops.maximum(most, 1), "number of samples")


def _whole(x: Value) -> Value:
    return ops.convert(x, dtypes.i64)


def _rounded(x: Value) -> Value:
    """Halves go away from zero."""
    return ops.select(ops.less(x, 0), ops.ceil(x - 0.5), ops.floor(x + 0.5))


def _pixels_at(x: Value, images: Value, positions: Sequence[Value]) -> Value:
    images = ops.select(ops.less(images, 0), scalar(x.shape[0]), _whole(images))  # fails the gather
    indices = [images, *map(clamped, positions, x.shape[2:])]
    shape = (*ops.common_shape(*(index.shape for index in indices))[:-1], x.shape[1])
    spread = [ops.broadcast_to(index, shape) for index in indices]
    found = ops.gather(ops.move_axis(x, 1, -1), spread, (None, None, None, 4))
    return ops.convert(found, x.dtype.computed)


def _finished(bins: Value, x: Value) -> Value:
    pooled = ops.reshape(bins, (*bins.shape[:3], bins.shape[4]))
    return ops.move_axis(ops.convert(pooled, x.dtype), -1, 1)
