"""Functions that take arrays as sets, or count their elements by value."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing, keys
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.creation import full, linspace
from trivet.frontends.trace.functions.gathers import picked, take
from trivet.frontends.trace.functions.joins import append
from trivet.frontends.trace.functions.sorting import argsort, searchsorted, sort
from trivet.frontends.trace.operands import common_dtype, is_many, traced
from trivet.frontends.trace.places import untraceable
from trivet.frontends.trace.views import flattened
from trivet.ir import dtypes
from trivet.ir.graph import Value
from trivet.ops.contract import check_shape


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    given = traced(ar)
    if axis is not None and given.ndim > 1:
        raise untraceable("np.unique along an axis cannot be traced", "use np.lexsort.")
    x = flattened(given)
    order = argsort(x).value
    starts = _starts(picked(x, order, 0), equal_nan)
    firsts = ops.take(order, keys.true_positions(starts), 0)
    groups = ops.cumulate(ops.convert(starts, dtypes.i64), ops.SUM, 0) - 1
    none, ones = ops.full(firsts.shape, 0, dtypes.i64), ops.full(x.sizes, 1, dtypes.i64)
    extras = [
        (return_index, firsts),
        (return_inverse, ops.reshape(ops.scatter(ones, groups, [order], [None]), given.sizes)),
        (return_counts, ops.scatter(none, ones, [groups], [None], ops.SUM)),
    ]
    results = picked(x, firsts, 0), *(TracedArray(extra) for asked, extra in extras if asked)
    return results if len(results) > 1 else results[0]


def _unique_with(function: Any, *extras: bool) -> None:
    """The array API's forms, whose results are NumPy's named tuples."""
    kind = type(function([0]))
    implements(function)(lambda x, /: kind(*unique(x, *extras, equal_nan=False)))


implements(np.unique_values)(lambda x, /: unique(x, equal_nan=False))
_unique_with(np.unique_inverse, False, True, False)
_unique_with(np.unique_counts, False, False, True)
_unique_with(np.unique_all, True, True, True)


def _starts(x: TracedArray, equal_nan: bool) -> Value:
    """Which elements of a sorted vector differ from the one before. The first does."""
    before = x.each(lambda part: ops.views.cut(ops.pad(part, [1], [0]), x.sizes))
    pairs = zip(x.parts, before.parts, strict=True)
    same = functools.reduce(ops.bit_and, [ops.equal(*pair) for pair in pairs])
    if equal_nan:
        nans = (functools.reduce(ops.bit_or, map(ops.is_nan, y.parts)) for y in (x, before))
        same = ops.bit_or(same, ops.bit_and(*nans))
    return ops.bit_or(ops.bit_not(same), ops.equal(ops.iota(x.sizes[0]), 0))


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, table = traced(element), sort(test_elements, None)
    found = searchsorted(table, x)
    present = (found < table.size) & (take(np.pad(table, (0, 1)), found) == x)
    return ~present if invert else present


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(append(ar1, ar2))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    first = unique(traced(ar1, np.result_type(traced(ar1).dtype, traced(ar2).dtype)))
    return first[isin(first, ar2)]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    first = unique(ar1)
    return first[isin(first, ar2, invert=True)]


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    """The result's size is fixed, so it can be mapped, as that of `np.bincount` cannot."""
    given = traced(a)
    x = flattened(traced(given, np.uint8) if given.dtype == bool else given)
    if isinstance(bins, str) or x.is_complex:
        raise untraceable(
            "this np.histogram cannot be traced", "give real data, and bins or a count."
        )
    edges = traced(bins).snapshot() if is_many(bins) else _even_edges(x, bins, range)
    count = edges.size - 1
    # The last bin has its right edge too. What is outside goes to a spare bin, at either end.
    places = np.where(x == edges[-1], count, searchsorted(edges, x, "right"))
    amounts = full(given.shape, 1) if weights is None else traced(weights)
    check_shape(amounts.sizes, given.sizes, "the weights")
    totals = indexing.put(full(count + 2, 0, amounts.dtype), places, flattened(amounts), ops.SUM)
    totals = totals[1:-1]
    return totals / (edges[1:] - edges[:-1]).astype(
        float
    ) / totals.sum() if density else totals, edges


def _even_edges(x: TracedArray, count: Any, ends: Any) -> Any:
    low, high = (x.min(), x.max()) if ends is None else map(traced, ends)
    dtype = common_dtype(low, high, x, 1.0)
    margin = traced((low == high) * 0.5, common_dtype(low, high, 1.0))
    return linspace(low - margin, high + margin, count + 1, dtype=dtype)
