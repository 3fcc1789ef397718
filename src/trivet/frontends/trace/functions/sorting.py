"""Functions that put elements in order, or find a place in an order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import keys
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.gathers import picked, take
from trivet.frontends.trace.operands import as_positions, common_dtype, traced
from trivet.frontends.trace.places import invalid, untraceable
from trivet.frontends.trace.views import flattened, on_axis
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import Value
from trivet.ops.contract import check_shape


def _keys(x: TracedArray) -> list[Value]:
    """What elements are sorted by, the least weighty first. A NaN in either part comes last."""
    parts = [ops.stop_gradient(part) if part.dtype.is_float else part for part in x.parts]
    if not x.is_complex:
        return parts
    real, imaginary = (ops.convert(ops.is_nan(part), dtypes.u8) for part in parts)
    return [*reversed(parts), real * 2 + imaginary]


def _order(by: Sequence[Value], axis: int, descending: bool = False) -> Value:
    order = ops.argsort(by[0], axis, descending)
    for key in by[1:]:
        ranked = picked(TracedArray(key), order, axis).value
        order = picked(TracedArray(order), ops.argsort(ranked, axis, descending), axis).value
    return order


@implements(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False
) -> TracedArray:
    """Every kind is stable."""
    x, axis = on_axis(traced(a), axis)
    return TracedArray(_order(_keys(x), axis, bool(descending)))


@implements(np.sort)
def sort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False
) -> TracedArray:
    x, axis = on_axis(traced(a), axis, scalars=False)
    return picked(x, _order(_keys(x), axis, bool(descending)), axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> TracedArray:
    columns = list(map(traced, keys))
    for column in columns:
        check_shape(column.sizes, columns[0].sizes, "a key")
    by = [key for column in columns for key in _keys(column)]
    return TracedArray(_order(by, ops.check_axis(axis, columns[0].ndim)))


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> TracedArray:
    """A sorted array is partitioned about every place."""
    x, axis = on_axis(traced(a), axis)
    if (places := as_positions(kth).array) is not None and places.size and x.sizes[axis] != 0:
        needed = int(max(places.max() + 1, -places.min()))
        current().require(needed, "<=", x.sizes[axis], "the length that kth needs")
    return argsort(x, axis)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> TracedArray:
    x, axis = on_axis(traced(a), axis, scalars=False)
    return picked(x, argpartition(x, kth, axis).value, axis)


def _precedes(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """For the keys of two arrays."""

    def less(x: Value, y: Value) -> Value:
        if not x.dtype.is_float:
            return ops.less(x, y)
        return ops.bit_and(ops.bit_not(ops.less_equal(y, x)), ops.equal(x, x))

    found = less(a[0], b[0])
    for x, y in zip(a[1:], b[1:], strict=True):
        found = ops.bit_or(less(x, y), ops.bit_and(found, ops.bit_not(less(y, x))))
    return found


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> TracedArray:
    if side not in ("left", "right"):
        raise invalid(f"side is {side!r}, which is neither 'left' nor 'right'")
    dtype = common_dtype(traced(a).dtype.type(), traced(v).dtype.type())
    table, wanted = traced(a, dtype), _keys(traced(v, dtype))
    if table.ndim != 1:
        raise invalid(f"the sorted array must have 1 axis, not {table.ndim}")
    entries = _keys(table if sorter is None else take(table, sorter))
    (size,), found = table.sizes, ops.full(wanted[0].shape, 0, dtypes.i64)

    def passes(position: Value) -> Value:
        probe = [ops.take(key, position, 0) for key in entries]
        return _precedes(probe, wanted) if side == "left" else ops.bit_not(_precedes(wanted, probe))

    def halved(first: Value, count: Value) -> list[Value]:
        """Of the `count` places from `first` on, keeps the half that has the answer."""
        half = count / 2
        return [ops.select(passes(first + (half - 1)), first + half, first), count - half]

    def turn(*state: Value) -> list[Value]:
        first, count = halved(*state)
        return [ops.less(1, count), first, count]

    count = current().dims(size + 1)
    if not isinstance(size, int):
        return TracedArray(ops.while_loop(ops.less(1, count), turn, found, count)[0])
    for _ in range(size.bit_length()):
        found, count = halved(found, count)
    return TracedArray(found)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The bins must be in ascending or in descending order, which is not checked."""
    edges, side = traced(bins), "left" if right else "right"
    if edges.is_complex or traced(x).is_complex:
        raise invalid("np.digitize takes no complex numbers")
    if edges.sizes in ((0,), (1,)):
        return searchsorted(edges, x, side)
    falling = edges[-1] < edges[0]
    found = searchsorted(np.where(falling, edges[::-1], edges), x, side)
    return np.where(falling, edges.size - found, found)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    at, knots = traced(x, float), traced(xp, float)
    heights = traced(fp, complex if traced(fp).is_complex else float)
    check_shape(heights.sizes, (dims.product(knots.sizes),), "fp")
    if period is not None:
        at, knots, left, right = at % abs(period), knots % abs(period), None, None
        order = argsort(knots)
        knots = np.pad(knots[order], 1, "wrap")
        knots[0] -= abs(period)
        knots[-1] += abs(period)
        heights = np.pad(heights[order], 1, "wrap")
    below = np.maximum(searchsorted(knots, at, "right") - 1, 0)
    above = np.minimum(below + 1, knots.size - 1)
    run, offset = knots[above] - knots[below], at - knots[below]
    slope = (heights[above] - heights[below]) / np.where(run == 0, 1, run)
    y = heights[below] + np.where((offset == 0) & ~np.isfinite(slope), 0, slope) * offset
    y = np.where(at < knots[0], heights[0] if left is None else traced(left, heights.dtype), y)
    return np.where(at > knots[-1], heights[-1] if right is None else traced(right, y.dtype), y)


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
    order = _order(_keys(x), 0)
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
