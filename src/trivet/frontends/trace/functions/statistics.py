"""Means, spreads and covariances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.folds import reduce
from trivet.frontends.trace.operands import (
    as_axes,
    cast,
    common_dtype,
    part_type,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid
from trivet.ir import dims


class _Sample:
    """The elements that count along some axes, in the dtype that they are summed in."""

    def __init__(self, a: Any, axis: Any, dtype: Any, where: Any, skips_nan: bool) -> None:
        x = traced(a)
        own = x.dtype if x.part_type.is_float else np.float64
        self.dtype = np.dtype(own if dtype is None else dtype)
        self.x = cast(x, np.float32 if part_type(self.dtype).is_narrow else self.dtype)
        self.axes = as_axes(axis, x.ndim)
        self.where: Any = where if where is True else spread_to(cast(traced(where), bool), x.sizes)
        if skips_nan and x.part_type.is_float:
            self.where = ~np.isnan(x) & self.where

    def mean(self, x: TracedArray, keepdims: Any, ddof: Any = None) -> TracedArray:
        total = reduce(np.add, x, self.axes, x.dtype, keepdims=keepdims, where=self.where)
        if self.where is True:
            count = of_size(dims.product(x.sizes[n] for n in self.axes))
        else:
            count = reduce(np.add, self.where, self.axes, keepdims=keepdims)
        count = traced(count) if ddof is None else np.maximum(traced(count) - ddof, 0)
        divisor = cast(count, total.part_type.numpy if total.part_type.is_float else float)
        return total.each(lambda part: (TracedArray(part) / divisor).value)


def _mean(skips_nan: bool) -> Callable[..., TracedArray]:
    def apply(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True
    ) -> TracedArray:
        sample = _Sample(a, axis, dtype, where, skips_nan)
        return cast(sample.mean(sample.x, keepdims), sample.dtype)

    return apply


def _spread(skips_nan: bool, root: bool) -> Callable[..., TracedArray]:
    def apply(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = None,
        keepdims: Any = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> TracedArray:
        sample = _Sample(a, axis, dtype, where, skips_nan)
        centre = sample.mean(sample.x, True) if mean is None else traced(mean, sample.x.dtype)
        gaps = sample.x - centre
        gaps = gaps if sample.where is True else traced(np.where(sample.where, gaps, 0))
        first, *rest = (part * part for part in gaps.parts)
        ddof = ddof if correction is None else correction
        y = sample.mean(TracedArray(sum(rest, first)), keepdims, ddof)
        real = np.empty(0, sample.dtype).real.dtype
        return cast(traced(np.sqrt(y)) if root else y, real if dtype is None else dtype)

    return apply


implements(np.mean)(_mean(skips_nan=False))
implements(np.nanmean)(_mean(skips_nan=True))
implements(np.var)(_spread(skips_nan=False, root=False))
implements(np.std)(_spread(skips_nan=False, root=True))
implements(np.nanvar)(_spread(skips_nan=True, root=False))
implements(np.nanstd)(_spread(skips_nan=True, root=True))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = traced(a)
    axes = as_axes(axis, x.ndim)
    if weights is None:
        y: Any = np.mean(x, axis, keepdims=keepdims)
        total = traced(of_size(dims.product(x.sizes[n] for n in axes)), y.dtype)
    else:
        w = traced(weights)
        w = cast(w, common_dtype(x, w, *[] if x.part_type.is_float else [np.float64(0)]))
        pairs = zip(w.sizes, x.sizes, strict=False)
        if w.ndim != x.ndim or any(type(m) is type(n) is int and m != n for m, n in pairs):
            if axis is None or w.ndim != len(axes):
                raise invalid(f"weights of shape {w.sizes} do not fit {x!r} along axis {axis}")
            w = w.transpose(np.argsort(axes).tolist())
            w = w.reshape([size if n in axes else 1 for n, size in enumerate(x.shape)])
        total = reduce(np.add, spread_to(w, x.sizes), axes, keepdims=keepdims)
        y = reduce(np.add, x * w, axes, keepdims=keepdims) / total
    return (y, spread_to(total, y.sizes)) if returned else y


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [traced(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise invalid("a covariance is asked for of an array with more than 2 axes")
    dtype = common_dtype(*given, np.float64(0)) if dtype is None else dtype
    rows = [x.reshape(1, -1) if x.ndim < 2 else x if rowvar else x.T for x in given]
    x = cast(traced(np.concatenate(rows)), dtype)
    ddof = int(not bias) if ddof is None else ddof
    counts, trusts = (1.0 if w is None else traced(w, float) for w in (fweights, aweights))
    weights: Any = None if fweights is None and aweights is None else counts * trusts
    gaps = cast(x - average(x, 1, weights, keepdims=True), dtype)
    if weights is None:
        weighted, freedom = gaps, traced(x.shape[1]) - ddof
    else:
        total = weights.sum()
        weighted, freedom = gaps * weights, total - ddof * (weights * trusts).sum() / total
    products = gaps @ weighted.T.conj()
    products = cast(products * np.divide(1, np.maximum(freedom, 0)), products.dtype)
    return products[0, 0] if products.sizes == (1, 1) else products


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    ratios = c / deviations[:, None] / deviations

    def bounded(part: Any) -> Any:
        return np.where(abs(part) > 1, np.sign(part), part)

    return ratios.each(lambda part: bounded(TracedArray(part)).value)
