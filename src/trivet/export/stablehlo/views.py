"""Constants, and the ops that move elements by their positions alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet.export.stablehlo.rules import Step, rule
from trivet.export.stablehlo.syntax import Dim, is_static
from trivet.export.stablehlo.writer import Shape, Tensor, replaced
from trivet.view.sizes import Size


@rule("constant")
def _constant(step: Step) -> Tensor:
    shape = step.instruction.static_output_shape(0)
    return step.writer.constant(np.frombuffer(step["bytes"], step.dtype).reshape(shape))


@rule("sizes")
def _sizes(step: Step) -> Tensor:
    return step.writer.sizes(step["sizes"]).reshape(step.shape).convert(step.dtype)


@rule("iota")
def _iota(step: Step) -> Tensor:
    return step.writer.iota(step.shape, 0)


@rule("reshape")
def _reshape(step: Step, x: Tensor) -> Tensor:
    return x.reshape(step.shape)


@rule("transpose")
def _transpose(step: Step, x: Tensor) -> Tensor:
    return step.op("transpose", x, permutation=step["permutation"])


@rule("broadcast_in_dim")
def _broadcast(step: Step, x: Tensor) -> Tensor:
    return x.broadcast(step.shape, step["broadcast_dimensions"])


@rule("stretch")
def _stretch(step: Step, x: Tensor) -> Tensor:
    return x.broadcast(step.shape, range(x.rank))


@rule("concatenate")
def _concatenate(step: Step, *parts: Tensor) -> Tensor:
    return step.op("concatenate", *parts, dimension=step["dimension"])


@rule("slice")
def _slice(step: Step, x: Tensor) -> Tensor:
    """StableHLO's strides are positive, so the others are cut from their far end and reversed."""
    starts, spans = [], []
    for start, stride, size in zip(step["start_indices"], step["strides"], step.shape, strict=True):
        span = size if abs(stride) == 1 else _span(size, abs(stride))
        starts.append(start if stride > 0 else _sum(start, 1, _times(-1, span)))
        spans.append(span)
    x, strides = block(x, starts, tuple(spans)), [abs(stride) for stride in step["strides"]]
    if set(strides) != {1}:
        x = _strided(x, [0] * x.rank, spans, strides, step.shape)
    backwards = [axis for axis, stride in enumerate(step["strides"]) if stride < 0]
    return step.op("reverse", x, dimensions=backwards) if backwards else x


@rule("pad")
def _pad(step: Step, x: Tensor, fill: Tensor) -> Tensor:
    low, high = step["edge_padding_low"], step["edge_padding_high"]
    if not is_static(low + high):
        return updated(fill.broadcast(step.shape), x, low)
    inner = [0] * x.rank
    return step.op(
        "pad", x, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=inner
    )


@rule("dynamic_update_slice")
def _update(step: Step, x: Tensor, part: Tensor) -> Tensor:
    return updated(x, part, step["start_indices"])


@rule("complex_to_pairs")
def _to_pairs(step: Step, z: Tensor) -> Tensor:
    parts = (step.writer.op(part, [z], (step.dtype, z.shape)) for part in ("real", "imag"))
    return step.writer.concatenate([x.reshape((*z.shape, 1)) for x in parts], z.rank, 2)


@rule("pairs_to_complex")
def _to_complex(step: Step, x: Tensor) -> Tensor:
    return step.op("complex", *(along(x, x.rank - 1, i, 1).reshape(step.shape) for i in (0, 1)))


def block(x: Tensor, starts: Sequence[Dim | Tensor], shape: Shape) -> Tensor:
    """The elements from `starts` on, which may come from data."""
    writer, result = x.writer, (x.dtype, shape)
    fixed = [start for start in starts if isinstance(start, int)]
    if shape == x.shape and fixed == [0] * x.rank:
        return x
    if is_static(shape) and len(fixed) == x.rank:
        return _strided(x, fixed, list(map(_sum, fixed, shape)), [1] * x.rank, shape)
    if is_static(shape):
        return writer.op("dynamic_slice", [x, *map(writer.size, starts)], result, slice_sizes=shape)
    first = writer.sizes(starts)  # shape refinement looks for this very sum
    bounds = [first, first + writer.sizes(shape), writer.sizes([1] * x.rank)]
    return writer.op("real_dynamic_slice", [x, *bounds], result)


def along(x: Tensor, axis: int, start: Dim | Tensor, length: Dim) -> Tensor:
    starts = [start if i == axis else 0 for i in range(x.rank)]
    return block(x, starts, replaced(x.shape, axis, length))


def updated(x: Tensor, part: Tensor, starts: Sequence[Dim | Tensor]) -> Tensor:
    return x.writer.op("dynamic_update_slice", [x, part, *map(x.writer.size, starts)], x.type)


def _strided(
    x: Tensor, starts: Sequence[int], limits: Sequence[Dim], strides: Sequence[int], shape: Shape
) -> Tensor:
    writer, result = x.writer, (x.dtype, shape)
    if is_static(limits):
        cuts = {"start_indices": starts, "limit_indices": limits, "strides": strides}
        return writer.op("slice", [x], result, **cuts)
    bounds = map(writer.sizes, (starts, limits, strides))
    return writer.op("real_dynamic_slice", [x, *bounds], result)


def _span(count: Dim, stride: int) -> Dim:
    span = _sum(_times(stride, count), 1 - stride)
    return span if isinstance(span, int) else Size("max", (span, 0))


def _sum(*sizes: Dim) -> Dim:
    numbers = [size for size in sizes if isinstance(size, int)]
    return sum(numbers) if len(numbers) == len(sizes) else Size("+", sizes)


def _times(factor: int, size: Dim) -> Dim:
    return factor * size if isinstance(size, int) else Size("*", (factor, size))
