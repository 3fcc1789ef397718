"""Sums, products, extremes and their positions, and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.folds import (
    accumulate,
    kept,
    merged,
    reduce,
    require_elements,
)
from trivet.frontends.trace.operands import as_axes, as_axis, cast, traced
from trivet.frontends.trace.places import invalid
from trivet.ir import dtypes
from trivet.ops.contract import replaced

Reduction = Callable[..., TracedArray]


def without_nan(a: Any, fill: float) -> TracedArray:
    x = traced(a)
    return traced(np.where(np.isnan(x), fill, x)) if x.part_type.is_float else x


def _total(ufunc: np.ufunc, skips_nan: bool = False) -> Reduction:
    def apply(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> TracedArray:
        x = without_nan(a, ufunc.identity) if skips_nan else a
        return reduce(ufunc, x, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return apply


def _extreme(ufunc: np.ufunc) -> Reduction:
    def apply(
        a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> TracedArray:
        return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)

    return apply


def _logical(ufunc: np.ufunc) -> Reduction:
    def apply(a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True) -> TracedArray:
        return reduce(ufunc, a, axis, bool, keepdims=keepdims, where=where)

    return apply


def _position(ufunc: np.ufunc, nan_as: float | None = None) -> Reduction:
    """Of the first extreme, or of the first NaN unless that is taken as a number."""

    def apply(a: Any, axis: Any = None, *, keepdims: Any = False) -> TracedArray:
        x = traced(a) if nan_as is None else without_nan(a, nan_as)
        axes = as_axes(None if axis is None or not x.ndim else [axis], x.ndim)
        require_elements(x, axes, f"the position of the {ufunc.__name__}")
        rows, along = merged(x, axes)
        found = (rows == reduce(ufunc, rows, along, keepdims=True)) | np.isnan(rows)
        positions = ops.broadcast(ops.iota(rows.sizes[along]), rows.sizes, [along])
        first = ops.reduce(ops.select(found.value, positions, dtypes.i64.highest), ops.MIN, [along])
        return kept(TracedArray(first), x, axes, keepdims)

    return apply


def _running(ufunc: np.ufunc, skips_nan: bool = False) -> Reduction:
    def apply(a: Any, axis: Any = None, dtype: Any = None) -> TracedArray:
        x = without_nan(a, ufunc.identity) if skips_nan else traced(a)
        if axis is None or not x.ndim:
            x = merged(x, range(x.ndim))[0]
        return accumulate(ufunc, x, axis, dtype)

    return apply


def _cumulative(ufunc: np.ufunc) -> Reduction:
    def apply(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> TracedArray:
        if axis is None and traced(x).ndim > 1:
            raise invalid("a running total of several axes is asked for", "pass `axis`.")
        y = _running(ufunc)(x, axis, dtype)
        if not include_initial:
            return y
        axis = as_axis(axis or 0, y.ndim)
        first = TracedArray(ops.full(replaced(y.sizes, axis, 1), ufunc.identity, y.part_type))
        return traced(np.concatenate([first, y], axis))

    return apply


implements(np.sum)(_total(np.add))
implements(np.prod)(_total(np.multiply))
implements(np.nansum)(_total(np.add, skips_nan=True))
implements(np.nanprod)(_total(np.multiply, skips_nan=True))
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.any)(_logical(np.logical_or))
implements(np.all)(_logical(np.logical_and))
implements(np.argmax)(_position(np.maximum))
implements(np.argmin)(_position(np.minimum))
implements(np.nanargmax)(_position(np.maximum, nan_as=-math.inf))
implements(np.nanargmin)(_position(np.minimum, nan_as=math.inf))
implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
implements(np.nancumsum)(_running(np.add, skips_nan=True))
implements(np.nancumprod)(_running(np.multiply, skips_nan=True))
if hasattr(np, "cumulative_sum"):  # NumPy 2.1 added them
    implements(np.cumulative_sum)(_cumulative(np.add))
    implements(np.cumulative_prod)(_cumulative(np.multiply))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> TracedArray:
    return reduce(np.add, cast(traced(a), bool), axis, np.intp, keepdims=keepdims)
