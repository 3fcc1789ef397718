"""Resize and Upsample, one axis at a time, by vectors of positions and weights."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trivet import ops
from trivet.frontends.onnx.interpolation import (
    LINEAR,
    Filter,
    added,
    clamped,
    cubic,
    inside,
    scalar,
    working_type,
)
from trivet.frontends.onnx.operands import distinct_axes, extent, extents
from trivet.frontends.onnx.registry import operator
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value

_CROP = "tf_crop_and_resize"
_TIE = 1e-6
"""A coordinate this near to a half is one that rounding has moved, and counts as a half."""


@dataclass(frozen=True)
class _Axis:
    """How one axis changes."""

    number: int
    old: Dim
    new: Dim
    scale: Value
    factor: int | None
    """The scale, if it is known to be whole."""

    def coordinates(self, mapping: str, region: Sequence[Value], dtype: DType) -> Value:
        """Where each new element lies on the old axis."""
        i, scale = ops.convert(ops.iota(self.new), dtype), ops.convert(self.scale, dtype)
        old, new = scalar(self.old, dtype), scalar(self.new, dtype)
        several, steps = ops.less(1, new), ops.maximum(new - 1, 1)
        match mapping:
            case "asymmetric":
                return i / scale
            case "half_pixel":
                return (i + 0.5) / scale - 0.5
            case "half_pixel_symmetric":
                offset = old / 2 * (1 - new / (scale * old))
                offset, i, scale = (ops.convert(v, dtypes.f64) for v in (offset, i, scale))
                return ops.convert(offset + (i + 0.5) / scale - 0.5, dtype)
            case "pytorch_half_pixel":
                return ops.select(several, (i + 0.5) / scale - 0.5, 0)
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (old - 1) / steps
            case "tf_crop_and_resize":
                start, end = (ops.convert(bound, dtype) for bound in region)
                spread = start * (old - 1) + i * (end - start) * (old - 1) / steps
                return ops.select(several, spread, 0.5 * (start + end) * (old - 1))
        raise InvalidNode(f"its coordinate transformation {mapping!r} is none of the standard's")


def _nearest(at: Value, threshold: float) -> Value:
    below = ops.floor(at)
    return ops.select(ops.less(threshold, at - below), below + 1, below)


_ROUNDINGS: dict[str, Callable[[Value, _Axis], Value]] = {
    "round_prefer_floor": lambda at, _: _nearest(at, 0.5 + _TIE),
    "round_prefer_ceil": lambda at, _: _nearest(at, 0.5 - _TIE),
    "floor": lambda at, _: ops.floor(at),
    "ceil": lambda at, _: ops.ceil(at),
    "before_opset_11": lambda at, axis: ops.select(
        ops.less(axis.scale, 1), ops.ceil(at), ops.floor(at)
    ),
}
_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "before_opset_11"),
    ("tf_half_pixel_for_nn", "floor"),
    *(
        (mapping, rounding)
        for mapping in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    ),
}
"""The mappings and roundings under which a whole scale repeats each element."""


@operator("Upsample", since=7)
@operator("Resize", since=10)
def upsample(x: Value, scales: Value | Sequence[float], *, mode: str = "nearest") -> Value:
    return resize(
        x,
        scales=scales if isinstance(scales, Value) else ops.constant(scales, dtypes.f32),
        coordinate_transformation_mode="asymmetric",
        mode="linear" if mode == "bilinear" else mode,
        nearest_mode="before_opset_11",
    )


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    mapping = coordinate_transformation_mode
    filters = {"linear": LINEAR, "cubic": cubic(cubic_coeff_a)}
    if mode not in ("nearest", *filters) or nearest_mode not in _ROUNDINGS:
        raise InvalidNode(f"its modes {mode!r} and {nearest_mode!r} are not both the standard's")
    chosen = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    roi, scales, sizes = (v if v and v.type.count != 0 else None for v in (roi, scales, sizes))
    if scales is not None and sizes is None:
        changes = _by_scales(x, chosen, scales)
    elif sizes is not None and scales is None:
        changes = _by_sizes(x, chosen, extents(sizes, "sizes"), keep_aspect_ratio_policy)
    else:
        raise InvalidNode("it needs either scales or sizes, and not both")
    whole = ops.constant([0] * len(chosen) + [1] * len(chosen), dtypes.f32)
    bounds = _numbers(roi if roi and mapping == _CROP else whole, 2 * len(chosen), "roi")

    y = x if mode == "nearest" else ops.convert(x, working_type(x.dtype))
    precision = dtypes.f64 if x.dtype is dtypes.f64 and mode != "nearest" else dtypes.f32
    for position, axis in sorted(enumerate(changes), key=lambda pair: -pair[1].number):
        region = bounds[position :: len(chosen)]
        if axis.factor == 1 and [bound.array for bound in region] == [0, 1]:
            continue
        current().require(dims.minimum(axis.new, 1), "<=", axis.old, f"axis {axis.number}")
        if mode == "nearest" and axis.factor and (mapping, nearest_mode) in _REPEATING:
            y = _repeated(y, axis.number, axis.factor)
            continue
        at = axis.coordinates(mapping, region, precision)
        if mode == "nearest":
            nearest = ops.convert(_ROUNDINGS[nearest_mode](at, axis), dtypes.i64)
            y = ops.take(y, clamped(nearest, axis.old), axis.number)
        else:
            interpolate = _smoothed if antialias else _interpolated
            y = interpolate(y, axis, ops.convert(at, y.dtype), filters[mode], bool(exclude_outside))
        if mapping == _CROP:
            within = ops.broadcast(inside(at, axis.old), y.shape, [axis.number])
            y = ops.select(within, y, ops.convert(ops.constant(extrapolation_value), y.dtype))
    return ops.convert(y if y.dtype is x.dtype or x.dtype.is_float else ops.round_even(y), x.dtype)


def _repeated(x: Value, axis: int, times: int) -> Value:
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    kept = [i + (i > axis) for i in range(x.rank)]
    spread = ops.broadcast(x, (*outer, size, times, *inner), kept)
    return ops.reshape(spread, (*outer, size * times, *inner))


def _interpolated(x: Value, axis: _Axis, at: Value, by: Filter, exclude_outside: bool) -> Value:
    taps = by.taps(at)
    weights = [tap.weight for tap in taps]
    if exclude_outside:
        weights = [ops.select(inside(tap.position, axis.old), tap.weight, 0) for tap in taps]
        weights = [weight / _divisor(added(weights)) for weight in weights]
    return added(
        _weighted(x, axis, tap.position, weight) for tap, weight in zip(taps, weights, strict=True)
    )


def _smoothed(x: Value, axis: _Axis, at: Value, by: Filter, exclude_outside: bool) -> Value:
    """Interpolates with a filter that widens as the axis shrinks."""
    # The new size is rounded, so the scale is at least (new - 1/2) / old.
    widened = dims.ceil_div(2 * by.reach * axis.old, dims.maximum(2 * axis.new - 1, 1))
    reach = dims.maximum(widened, by.reach)
    at = ops.reshape(at, (axis.new, 1))
    positions = ops.convert(ops.floor(at), dtypes.i64) + (ops.iota(2 * reach) - scalar(reach - 1))
    distances = ops.absolute(ops.convert(positions, x.dtype) - at)
    weights = by.weight(distances * ops.minimum(ops.convert(axis.scale, x.dtype), 1))
    if exclude_outside:
        weights = ops.select(inside(positions, axis.old), weights, 0)
    weights /= _divisor(ops.reduce(weights, ops.SUM, [1], keep=True))
    return ops.reduce(_weighted(x, axis, positions, weights), ops.SUM, [axis.number + 1])


def _divisor(total: Value) -> Value:
    return ops.select(ops.equal(total, 0), 1, total)


def _weighted(x: Value, axis: _Axis, positions: Value, weights: Value) -> Value:
    """A weight of 0 gives 0 whatever it meets, so an axis that keeps its size mixes nothing."""
    taken = ops.take(x, clamped(positions, axis.old), axis.number)
    weights = ops.broadcast(weights, taken.shape, range(axis.number, axis.number + weights.rank))
    return ops.select(ops.equal(weights, 0), 0, taken * weights)


def _by_scales(x: Value, chosen: Sequence[int], scales: Value) -> list[_Axis]:
    changes = []
    for axis, scale in zip(chosen, _numbers(scales, len(chosen), "scales"), strict=True):
        old, known = x.shape[axis], None if scale.array is None else float(scale.array)
        if known is not None and not 0 < known < np.inf:
            raise InvalidNode(f"a scale is {known}, but must be positive and finite")
        ratio = None if known is None else _ratio(known)
        if ratio is not None:
            new = old * ratio.numerator // ratio.denominator
        else:
            product = ops.convert(scale * scalar(old, scale.dtype), dtypes.i64)
            new = extent(ops.select(ops.less(0, scale), product, -1), "scaled size")
        factor = ratio.numerator if ratio is not None and ratio.denominator == 1 else None
        changes.append(_Axis(axis, old, new, scale, factor))
    return changes


def _ratio(scale: float) -> Fraction | None:
    """The fraction that an f32 scale stands for, if sizes times the two round down alike.

    A size is multiplied in f32, which makes up for a scale that is a little short, such as 0.7.
    """
    ratio = Fraction(scale).limit_denominator(1024)
    return ratio if ratio and -(2**-25) <= Fraction(scale) / ratio - 1 <= 2**-24 else None


def _by_sizes(x: Value, chosen: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[_Axis]:
    if len(sizes) != len(chosen):
        raise InvalidNode(f"it has {len(sizes)} sizes, but must have {len(chosen)}")
    olds, precision = [x.shape[axis] for axis in chosen], dtypes.f32
    pairs = [(new, dims.maximum(old, 1)) for new, old in zip(sizes, olds, strict=True)]
    scales = [scalar(new, precision) / scalar(old, precision) for new, old in pairs]
    if policy == "stretch":
        factors = map(_whole_factor, olds, sizes)
        return list(map(_Axis, chosen, olds, sizes, scales, factors))
    if policy not in ("not_larger", "not_smaller"):
        raise InvalidNode(f"keep_aspect_ratio_policy is {policy!r}, none of the standard's")
    scale = functools.reduce(ops.minimum if policy == "not_larger" else ops.maximum, scales)
    pick = dims.minimum if policy == "not_larger" else dims.maximum

    def rounded(size: Dim) -> Dim:
        return functools.reduce(pick, ((2 * size * new + old) // (2 * old) for new, old in pairs))

    return [_Axis(axis, n, rounded(n), scale, None) for axis, n in zip(chosen, olds, strict=True)]


def _whole_factor(old: Dim, new: Dim) -> int | None:
    factor = 1 if new == old else new // dims.maximum(old, 1)
    return factor if isinstance(factor, int) and factor and factor * old == new else None


def _numbers(vector: Value, count: int, subject: str) -> list[Value]:
    """The elements as scalars. Those that come from a constant part of it are constants."""
    if vector.rank != 1 or not vector.dtype.is_float:
        raise InvalidNode(f"its {subject} is {vector.type}, but must be a list of floats")
    current().require(vector.shape[0], "==", count, f"the length of its {subject}")
    joined = vector.made_by(ops.concat)
    return [
        ops.reshape(ops.narrow(part, 0, i, 1), ())
        for part in (joined.inputs if joined else [vector])
        for i in range(current().pin(part.shape[0], f"the length of its {subject}"))
    ]
