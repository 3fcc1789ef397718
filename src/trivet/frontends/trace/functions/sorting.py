"""Functions that put elements in order, or find a place in an order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.borders import pad
from trivet.frontends.trace.functions.gathers import picked, take
from trivet.frontends.trace.indexing import checked
from trivet.frontends.trace.operands import as_positions, common_dtype, traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import on_axis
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
    edges, side = traced(bins), "left" if right else "right"
    if edges.is_complex or traced(x).is_complex:
        raise invalid("np.digitize takes no complex numbers")
    rising = ~(edges[1:] < edges[:-1]).any()
    found = searchsorted(np.where(rising, edges, edges[::-1]), x, side)
    # Bins that neither rise nor fall give a position that fails the run.
    falling = np.where((edges[1:] > edges[:-1]).any(), edges.size + 1, edges.size - found)
    chosen = traced(np.where(rising, found, falling))
    return TracedArray(checked(chosen.value, edges.sizes[0] + 1))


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
        knots, heights = (pad(y[order], 1, "wrap") for y in (knots, heights))
        knots[0] -= abs(period)
        knots[-1] += abs(period)
    below = np.maximum(searchsorted(knots, at, "right") - 1, 0)
    above = np.minimum(below + 1, knots.size - 1)
    early, late = at < knots[0], at > knots[-1]
    run, offset = knots[above] - knots[below], np.where(early | late, 0, at - knots[below])
    slope = (heights[above] - heights[below]) / np.where(run == 0, 1, run)
    y = heights[below] + np.where((offset == 0) & ~np.isfinite(slope), 0, slope) * offset
    y = np.where(early, heights[0] if left is None else traced(left, heights.dtype), y)
    return np.where(late, heights[-1] if right is None else traced(right, y.dtype), y)
