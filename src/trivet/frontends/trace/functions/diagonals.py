"""Functions of a matrix's diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.creation import diagonal_numbers
from trivet.frontends.trace.functions.joins import resize
from trivet.frontends.trace.operands import as_axes, as_int, as_integer, smaller, traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import flattened, moved
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.graph import Value


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    x, k = traced(a), as_int(offset)
    x = moved(x, as_axes([axis1, axis2], x.ndim), [x.ndim - 2, x.ndim - 1])
    row, column = max(-k, 0), max(k, 0)
    shortest = dims.minimum(x.sizes[-2] - row, x.sizes[-1] - column)
    numbers = ops.iota(shortest - smaller(0, shortest))
    key = (..., TracedArray(numbers + row), TracedArray(numbers + column))
    return x.viewed(lambda base: indexing.get(base, key), None)


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> TracedArray:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> TracedArray:
    if (x := traced(v)).ndim not in (1, 2):
        raise invalid(f"np.diag takes an array with 1 or 2 axes, not {x.ndim}")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> TracedArray:
    x, k = flattened(traced(v)), as_int(k)
    size = x.sizes[0] + abs(k)
    chosen = ops.equal(diagonal_numbers(size, size), k)
    return x.each(lambda part: ops.select(chosen, ops.pad(part, [max(k, 0)], [max(-k, 0)]), 0))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> TracedArray:
    x = traced(m)
    kept = ops.less_equal(_numbers(x), as_integer(k))
    return x.each(lambda part: ops.select(kept, part, 0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> TracedArray:
    x = traced(m)
    kept = ops.less_equal(as_integer(k), _numbers(x))
    return x.each(lambda part: ops.select(kept, part, 0))


def _numbers(x: TracedArray) -> Value:
    """A vector stands for the square matrix that has it in each row."""
    if not x.ndim:
        raise invalid("an array with no axes has no triangle")
    return diagonal_numbers(x.sizes[-min(x.ndim, 2)], x.sizes[-1])


@implements(np.fill_diagonal)
def fill_diagonal(a: TracedArray, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise invalid("an array with fewer than 2 axes has no diagonal")
    if a.ndim > 2:
        for size in a.sizes[1:]:
            current().require(size, "==", a.sizes[0], "an axis of an array with a diagonal")
    new, (rows, columns) = traced(val, a.dtype), a.sizes[-2:]
    if a.ndim == 2 and not wrap and not new.ndim:
        a[TracedArray(ops.equal(diagonal_numbers(rows, columns), 0))] = new
    elif 0 not in new.sizes:
        step = dims.total(dims.product(a.sizes[n + 1 :]) for n in range(a.ndim))
        wraps = wrap and a.ndim == 2
        count = dims.ceil_div(rows * columns, step) if wraps else dims.minimum(rows, columns)
        positions = TracedArray(ops.iota(count) * current().dims(step))
        flattened(a)[positions] = resize(new, positions.shape)


@implements(np.tril_indices_from)
def tril_indices_from(arr: TracedArray, k: Any = 0) -> Any:
    return np.tril_indices(len(arr), k, len(arr.T))


@implements(np.triu_indices_from)
def triu_indices_from(arr: TracedArray, k: Any = 0) -> Any:
    return np.triu_indices(len(arr), k, len(arr.T))


@implements(np.diag_indices_from)
def diag_indices_from(arr: TracedArray) -> tuple[TracedArray, ...]:
    if arr.ndim < 2:
        raise invalid("an array with fewer than 2 axes has no diagonal")
    for size in arr.sizes[1:]:
        current().require(size, "==", arr.sizes[0], "an axis of an array with a diagonal")
    return (TracedArray(ops.iota(arr.sizes[0])),) * arr.ndim
