"""Differences, slopes and integrals of samples along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import (
    as_axes,
    as_axis,
    as_int,
    cast,
    common_dtype,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid
from trivet.ir.builder import current
from trivet.ops.contract import check_shape, replaced


def _cut(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _along(vector: Any, axis: int, rank: int) -> Any:
    return vector[(slice(None), *[None] * (rank - 1 - axis))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    x: Any = traced(a)
    if (n := as_int(n)) < 0:
        raise invalid(f"the order of a difference is {n}")
    axis = as_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        pieces = [traced(y).each(lambda part: part) for y in (prepend, x, append) if y is not None]
        edge = replaced(x.sizes, axis, 1)
        x = np.concatenate([y if y.ndim else spread_to(y, edge) for y in pieces], axis)
    differ = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(n):
        x = differ(_cut(x, axis, 1, None), _cut(x, axis, None, -1))
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x: Any = np.ravel(traced(ary))
    pieces = [
        np.ravel(traced(y, x.dtype)) for y in (to_begin, x[1:] - x[:-1], to_end) if y is not None
    ]
    return np.concatenate(pieces)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = traced(f)
    x, axes = cast(x, x.dtype if x.part_type.is_float else float), as_axes(axis, x.ndim)
    steps = list(map(traced, varargs or [1.0]))
    steps *= len(axes) if len(steps) == 1 and not steps[0].ndim else 1
    if len(steps) != len(axes) or edge_order not in (1, 2) or any(h.ndim > 1 for h in steps):
        raise invalid(
            "np.gradient takes a number or a vector for each axis, and an order of 1 or 2"
        )
    slopes = [_slopes(x, h, n, edge_order) for h, n in zip(steps, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(y: TracedArray, spacing: TracedArray, axis: int, order: int) -> TracedArray:
    """Those of the parabola through each three points, and at the ends perhaps of a line."""
    current().require(order + 1, "<=", y.sizes[axis], f"the length of axis {axis}, for a gradient")
    steps: Any = spacing
    if spacing.ndim:
        check_shape(spacing.sizes, y.sizes[axis : axis + 1], "the coordinates")
        steps = _along(
            diff(spacing if spacing.part_type.is_float else cast(spacing, float)), axis, y.ndim
        )

    def step(start: int | None, stop: int | None) -> Any:
        return steps[start:stop] if spacing.ndim else steps

    def chord(start: int | None, stop: int | None) -> Any:
        return _cut(chords, axis, start, stop)

    chords = diff(y, axis=axis) / steps
    if spacing.ndim:
        before, after = step(None, -1), step(1, None)
        inner = (after * chord(None, -1) + before * chord(1, None)) / (before + after)
    else:
        inner = (_cut(y, axis, 2, None) - _cut(y, axis, None, -2)) / (2.0 * steps)
    first, last = chord(None, 1), chord(-1, None)
    if order == 2:
        first, last = 2 * first - _cut(inner, axis, None, 1), 2 * last - _cut(inner, axis, -1, None)
    return cast(traced(np.concatenate([first, inner, last], axis)), y.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = traced(y)
    along = as_axis(axis, y.ndim)
    if x is not None:
        x = traced(x)
        dx = _along(diff(x), along, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (_cut(y, along, 1, None) + _cut(y, along, None, -1)) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    x = traced(p)
    axis, dtype = as_axis(axis, x.ndim), common_dtype(x, period)
    jumps, half = diff(x, axis=axis), period / 2 if dtype.kind == "f" else period // 2
    wrapped = (jumps + half) % period - half
    ties = (wrapped == -half) & (jumps > 0) & (dtype.kind == "f" or period % 2 == 0)
    mended = np.where(ties, half, wrapped) - jumps
    mended = np.where(abs(jumps) < (period / 2 if discont is None else discont), 0, mended)
    later = _cut(x, axis, 1, None) + mended.cumsum(axis)
    return cast(traced(np.concatenate([_cut(x, axis, None, 1), later], axis)), dtype)
