"""Medians, quantiles and percentiles, which are read from a sorted array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.gathers import take
from trivet.frontends.trace.functions.sorting import sort
from trivet.frontends.trace.indexing import narrowed
from trivet.frontends.trace.operands import as_axes, has_traced, kind_of, traced
from trivet.frontends.trace.places import invalid, untraceable
from trivet.frontends.trace.views import moved, reshaped
from trivet.ir import dims
from trivet.ir.builder import current

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
}
_METHODS = ("linear", "midpoint", *_ROUNDINGS)


def _ranked(x: TracedArray, axis: Any, keepdims: bool) -> TracedArray:
    """Sorted along one last axis, which stands for those that are given."""
    axes = as_axes(axis, x.ndim)
    rest = [1 if n in axes else size for n, size in enumerate(x.sizes) if keepdims or n not in axes]
    rows = moved(x, axes, range(x.ndim - len(axes), x.ndim))
    count = dims.product(x.sizes[n] for n in axes)
    current().require(1, "<=", count, "the number of elements to rank")
    return sort(reshaped(rows, [*rest, count]))


def _unless_nan(result: Any, ranked: TracedArray) -> Any:
    last = ranked[..., -1]
    return np.where(np.isnan(last), last, result) if ranked.dtype.kind in "fc" else result


@implements(np.median)
def median(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    ranked = _ranked(traced(a), axis, keepdims)
    count = ranked.sizes[-1]
    first = dims.floor_div(count - 1, 2)
    middle = narrowed(ranked, ranked.ndim - 1, first, 2 - dims.modulo(count, 2))
    return _unless_nan(middle.mean(-1), ranked)


@implements(np.quantile)
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method not in _METHODS:
        raise untraceable(f"method={method!r} cannot be traced", f"use {', '.join(_METHODS)}.")
    x, fractions = traced(a), traced(q, float)
    if x.is_complex or (x.dtype == bool and method not in _ROUNDINGS):
        raise invalid(f"there are no quantiles of {x.dtype}")
    if not has_traced(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise invalid("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    ranked = _ranked(x, axis, keepdims)
    last = of_size(ranked.sizes[-1] - 1)
    # One that is out of range gives a position that fails the run.
    place = np.where((fractions >= 0) & (fractions <= 1), fractions * last, last + 1)
    rows = moved(ranked, [ranked.ndim - 1], [0])
    if method in _ROUNDINGS:
        return _unless_nan(take(rows, _ROUNDINGS[method](place).astype(int), 0), ranked)
    below = np.floor(place).astype(int)
    low, high = take(rows, below, 0), take(rows, np.minimum(below + 1, last), 0)
    share = place - below if method == "linear" else (place > below) * 0.5
    share = share.each(lambda part: ops.reshape(part, (*part.shape, *[1] * (rows.ndim - 1))))
    kind = kind_of(q)
    example = kind() if isinstance(kind, type) else np.zeros((), kind)
    share = share.astype(np.quantile(np.zeros(2, x.dtype), example + 0.5).dtype)
    gap = high - low
    return _unless_nan(np.where(share < 0.5, low + gap * share, high - gap * (1 - share)), ranked)


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, **options: Any) -> Any:
    if isinstance(q, list | tuple):
        q = traced(q) if has_traced(q) else np.asarray(q)
    return quantile(a, q / 100, axis, **options)
