"""Functions that rearrange elements. Those that give views in NumPy do here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import as_axes, as_axis, as_size, listed, promoted, traced
from trivet.frontends.trace.places import invalid
from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ops.views import inverse

implements(np.shape)(lambda a: traced(a).shape)
implements(np.ndim)(lambda a: traced(a).ndim)


def reshaped(x: TracedArray, shape: Sequence[Dim]) -> TracedArray:
    regroups = [n for n in shape if n != 1] != [n for n in x.sizes if n != 1]
    return x.viewed(
        lambda base: base.each(lambda part: ops.reshape(part, shape)),
        lambda base, new: new.each(lambda part: ops.reshape(part, base.sizes)),
        doubtful=regroups and x.scattered,
    )


def permuted(x: TracedArray, order: Sequence[int]) -> TracedArray:
    return x.viewed(
        lambda base: base.each(lambda part: ops.transpose(part, order)),
        lambda base, new: new.each(lambda part: ops.transpose(part, inverse(order))),
        scattered=list(order) != sorted(order),
    )


@implements(np.reshape)
def reshape(a: Any, shape: Any) -> TracedArray:
    x, given = traced(a), listed(shape)
    sizes = [None if not isinstance(n, TracedArray) and n < 0 else as_size(n) for n in given]
    known = dims.product(size for size in sizes if size is not None)
    if sizes.count(None) > (known != 0):
        raise invalid(f"the size for -1 in {shape} cannot be told")
    rest = dims.floor_div(dims.product(x.sizes), known)
    return reshaped(x, [rest if size is None else size for size in sizes])


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> TracedArray:
    x = traced(a)
    return permuted(x, range(x.ndim)[::-1] if axes is None else as_axes(axes, x.ndim))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> TracedArray:
    x = traced(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return permuted(x, [{first: second, second: first}.get(n, n) for n in range(x.ndim)])


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0) -> TracedArray:
    parts = zip(*(x.parts for x in promoted(*arrays)), strict=True)
    return TracedArray(*(ops.concat(same, axis) for same in parts))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0) -> TracedArray:
    rows = list(map(traced, arrays))
    axis = as_axis(axis, rows[0].ndim + 1)
    return concatenate([reshaped(x, (*x.sizes[:axis], 1, *x.sizes[axis:])) for x in rows], axis)


@implements(np.real)
def real(val: Any) -> TracedArray:
    return _part(x, 0) if (x := traced(val)).is_complex else x


@implements(np.imag)
def imag(val: Any) -> TracedArray:
    if (x := traced(val)).is_complex:
        return _part(x, 1)
    return TracedArray(ops.full(x.sizes, 0, x.part_type)).viewed(lambda zeros: zeros, None)


def _part(z: TracedArray, which: int) -> TracedArray:
    def write(base: TracedArray, new: TracedArray) -> TracedArray:
        return TracedArray(*(new.value if n == which else base.parts[n] for n in (0, 1)))

    return z.viewed(lambda base: TracedArray(base.parts[which]), write)
