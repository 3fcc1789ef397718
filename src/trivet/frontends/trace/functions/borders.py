"""`np.pad`. A border that is no wider than the array is made of views of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.creation import linspace
from trivet.frontends.trace.functions.joins import concatenate
from trivet.frontends.trace.functions.shapes import flip
from trivet.frontends.trace.operands import (
    as_axis,
    as_size,
    has_traced,
    is_many,
    listed,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid, untraceable
from trivet.frontends.trace.views import moved
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced

Border = Callable[[TracedArray, int, Dim, Any], TracedArray]
"""From an array, an axis, a width and the mode's option, to what follows the end of that axis."""


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> TracedArray:
    x = TracedArray(*traced(array).parts)
    if mode not in _MODES:
        raise untraceable(f"np.pad cannot be traced in mode {mode!r}", f"use {', '.join(_MODES)}.")
    border, option, default = _MODES[mode]
    settings = _per_side(options.pop(option, default), x.ndim)
    if options:
        raise invalid(f"mode {mode!r} takes no {', '.join(options)}")
    if isinstance(pad_width, dict):
        given = {as_axis(axis, x.ndim): _per_side(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    widths = [tuple(map(as_size, pair)) for pair in _per_side(pad_width, x.ndim)]
    if border is _constant and (padded := _with_one_number(x, widths, settings)) is not None:
        return padded
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, settings, strict=True)):
        if before == after == 0:
            continue
        if border is not _constant:
            needed = dims.minimum(before + after, 1)
            current().require(needed, "<=", x.sizes[axis], f"axis {axis}, which is continued,")
        ahead = flip(border(flip(x, axis), axis, before, first), axis)
        x = concatenate([ahead, x, border(x, axis, after, last)], axis)
    return x


def _per_side(given: Any, rank: int) -> list[list[Any]]:
    """Broadcasts to a pair for each axis. A list keeps its items, whose sizes may be known."""
    rows = listed(given)
    pairs = list(map(listed, rows)) if any(map(is_many, rows)) else [rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise invalid(f"{given} is not a pair for each of {rank} axes")
    return [[pair[0], pair[-1]] for pair in (pairs * rank)[:rank]]


def _with_one_number(
    x: TracedArray, widths: list[tuple[Dim, ...]], settings: list[list[Any]]
) -> TracedArray | None:
    """One op, if the same plain number is given for every side."""
    fills = [fill for pair in settings for fill in pair]
    if not fills or has_traced(fills) or any(fill is not fills[0] for fill in fills):
        return None
    before, after = zip(*widths, strict=True)
    pairs = zip(x.parts, traced(fills[0], x.dtype).parts, strict=True)
    return TracedArray(*(ops.pad(part, before, after, fill) for part, fill in pairs))


def _constant(x: TracedArray, axis: int, width: Dim, fill: Any) -> TracedArray:
    return spread_to(traced(fill, x.dtype), replaced(x.sizes, axis, width))


def _edge(x: TracedArray, axis: int, width: Dim, _: Any) -> TracedArray:
    return _constant(x, axis, width, indexing.narrowed(x, axis, x.sizes[axis] - 1, 1))


def _ramp(x: TracedArray, axis: int, width: Dim, end: Any) -> TracedArray:
    edge = indexing.along(x, axis, -1)
    ramp = linspace(np.asarray(end, like=x), edge, of_size(width), endpoint=False, dtype=x.dtype)
    return moved(flip(ramp, 0), [0], [axis])


def _statistic(function: Any, x: TracedArray, axis: int, width: Dim, length: Any) -> TracedArray:
    if length is not None and as_size(length) == 0:
        raise invalid("stat_length is 0")
    last = x if length is None else indexing.along(x, axis, slice(-length, None))
    found = function(last, axis=axis, keepdims=True)
    rounded = np.rint(found) if x.dtype.kind in "iu" and found.dtype.kind == "f" else found
    return _constant(x, axis, width, rounded)


def _wrap(x: TracedArray, axis: int, width: Dim, _: Any) -> TracedArray:
    size = x.sizes[axis]
    if current().decide(width, size, usually=True):
        return indexing.narrowed(x, axis, 0, width)
    return indexing.along(x, axis, TracedArray(_cycled(ops.iota(width), size)))


def _mirror(skipped: int, x: TracedArray, axis: int, width: Dim, kind: str) -> TracedArray:
    """A reflection leaves out the element that it is about."""
    if kind != "even":
        raise untraceable(f"reflect_type={kind!r} cannot be traced", "use 'even'.")
    size, backwards = x.sizes[axis], flip(x, axis)
    if current().decide(width + skipped, size, usually=True):
        return indexing.narrowed(backwards, axis, skipped, width)
    period = 2 * (size - skipped)
    phase = _cycled(ops.iota(width) + skipped, period)
    positions = ops.minimum(phase, current().dims(period + skipped - 1) - phase)
    return indexing.along(backwards, axis, TracedArray(positions))


def _cycled(positions: Value, period: Dim) -> Value:
    return ops.remainder(positions, current().dims(dims.maximum(period, 1)))


_MODES: dict[str, tuple[Border, str, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, "", 0),
    "edge": (_edge, "", None),
    "wrap": (_wrap, "", None),
    "reflect": (partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (partial(_mirror, 0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (partial(_statistic, np.max), "stat_length", None),
    "minimum": (partial(_statistic, np.min), "stat_length", None),
    "mean": (partial(_statistic, np.mean), "stat_length", None),
    "median": (partial(_statistic, np.median), "stat_length", None),
}
"""Each with the name of its option, and that option's default."""
