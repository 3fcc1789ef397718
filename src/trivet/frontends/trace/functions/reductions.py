"""Functions that join the elements along some axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import as_axes, traced
from trivet.ir import dims


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> TracedArray:
    x = traced(a)
    x = traced(x, np.zeros(0, x.dtype).sum(dtype=dtype).dtype)
    return x.each(lambda part: ops.reduce(part, ops.SUM, as_axes(axis, x.ndim), keepdims))


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = traced(a)
    count = dims.product(x.sizes[n] for n in as_axes(axis, x.ndim))
    return sum(x, axis, dtype, keepdims=keepdims) / of_size(count)


@implements(np.max)
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> TracedArray:
    x = traced(a)
    return TracedArray(ops.reduce(x.value, ops.MAX, as_axes(axis, x.ndim), keepdims))
