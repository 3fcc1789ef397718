"""Functions that make arrays. NumPy sends those with no array argument here if given `like=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import as_shape, spread_to, traced


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> TracedArray:
    return TracedArray(*spread_to(traced(fill_value, dtype), as_shape(shape)).parts)


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> TracedArray:
    return full(shape, 0, np.dtype(dtype))


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, shape: Any = None) -> TracedArray:
    a = traced(a)
    return zeros(a.shape if shape is None else shape, a.dtype if dtype is None else dtype)


@implements(np.asarray)
def asarray(a: Any, dtype: Any = None) -> TracedArray:
    x = traced(a, dtype)
    return TracedArray(*x.parts) if x.weak else x
