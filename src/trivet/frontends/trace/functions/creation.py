"""Functions that make arrays. NumPy sends those with no array argument here if given `like=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import slices
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import (
    as_integer,
    as_shape,
    as_size,
    common_dtype,
    common_shape,
    has_traced,
    part_type,
    size_of,
    smaller,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid, untraceable
from trivet.frontends.trace.views import as_order, contiguous, in_order, moved, reshaped
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> TracedArray:
    _check_device(device)
    spread = spread_to(traced(fill_value, dtype), as_shape(shape))
    return in_order(TracedArray(*spread.parts, boxed=True), order)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> TracedArray:
    x = traced(a)
    shape, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, order, device=device)


def _filled(number: int, plain: list[Any], alike: list[Any]) -> None:
    @implements(*plain)
    def make(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> TracedArray:
        return full(shape, number, np.dtype(dtype), order, device=device)

    @implements(*alike)
    def make_like(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> TracedArray:
        return full_like(a, number, dtype, order, subok, shape, device=device)


_filled(0, [np.zeros, np.empty], [np.zeros_like, np.empty_like])
_filled(1, [np.ones], [np.ones_like])


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> TracedArray:
    x = traced(object, dtype)
    if copy is False and x is not object and not isinstance(object, np.ndarray):
        raise invalid("copy is False, but the array cannot be made without one")
    if copy or x.weak or x is not object:
        x = in_order(TracedArray(*x.parts, boxed=True), order)
    elif (letter := as_order(order or "K")) in "CF":
        x = contiguous(x, letter)
    return x if x.ndim >= ndmin else reshaped(x, (*[1] * (ndmin - x.ndim), *x.sizes))


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> TracedArray:
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> TracedArray:
    return array(a, order=order)


@implements(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> TracedArray:
    _check_device(device)
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    if not isinstance(step, TracedArray) and step == 0:
        raise invalid("a range's step is 0")
    bounds = [traced(bound) for bound in (start, stop, step)]
    if any(bound.ndim or bound.is_complex for bound in bounds):
        raise invalid("a range's start, stop and step must each be one real number")
    natural = np.result_type(np.intp, *(bound.dtype for bound in bounds))
    if not has_traced([start, stop, step]) and (natural.kind != "i" or dtype is not None):
        return traced(np.arange(start, stop, step, dtype=dtype))
    first, last, gap = (traced(bound, natural).value for bound in bounds)
    span = slices.distance(bounds[0].value, bounds[1].value) if natural.kind == "i" else None
    count = _count(last - first if span is None else current().dims(span), gap)
    # As in NumPy, the step is what parts the first two elements once they are rounded.
    dtype = natural if dtype is None else dtype
    part = part_type(dtype)
    first, second = (ops.convert(x, part) for x in (first, first + gap))
    return traced(TracedArray(ops.convert(ops.iota(count), part) * (second - first) + first), dtype)


def _count(span: Value, step: Value) -> Dim:
    """How many steps start within a span."""
    if span.literal is not None and step.array is not None and not span.dtype.is_float:
        length: Dim = span.literal.item() * int(np.sign(step.array))
        return dims.ceil_div(length - smaller(0, length), abs(int(step.array)))
    steps = ops.ceil(ops.convert(span, dtypes.f64) / ops.convert(step, dtypes.f64))
    return size_of(ops.convert(ops.maximum(steps, 0), dtypes.i64))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    _check_device(device)
    working = common_dtype(start, stop, 1.0)
    first, last = traced(start, working), traced(stop, working)
    count, rank = as_size(num), len(common_shape(first, last))
    numbers = TracedArray(ops.reshape(ops.iota(count), (count, *[1] * rank)))
    gaps = count - 1 if endpoint else count
    step = (last - first) / traced(TracedArray(current().dims(dims.maximum(gaps, 1))), working)
    y = traced(numbers, working) * step + first
    if endpoint:
        y = np.where(numbers == TracedArray(current().dims(dims.maximum(gaps, 1))), last, y)
    y = moved(y, [0], [ops.check_axis(axis, rank + 1)]).snapshot()
    y = y if axis == 0 else y.laid_out(None)
    y = traced(np.floor(y) if dtype is not None and np.dtype(dtype).kind in "iu" else y, dtype)
    if not retstep:
        return y
    return y, np.where(TracedArray(ops.less(0, current().dims(gaps))), step, np.nan)


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
) -> TracedArray:
    if np.ndim(base):
        raise untraceable("np.logspace cannot be traced with many bases", "use base ** linspace.")
    return traced(np.power(base, linspace(start, stop, num, endpoint)), dtype)


def diagonal_numbers(rows: Dim, columns: Dim) -> Value:
    """For each element of a matrix, how far above the main diagonal it is."""
    return ops.iota(columns) - ops.reshape(ops.iota(rows), (rows, 1))


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> TracedArray:
    _check_device(device)
    numbers = diagonal_numbers(as_size(N), as_size(N if M is None else M))
    return in_order(traced(TracedArray(ops.equal(numbers, as_integer(k))), np.dtype(dtype)), order)


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> TracedArray:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:
    numbers = diagonal_numbers(as_size(N), as_size(N if M is None else M))
    return traced(TracedArray(ops.less_equal(numbers, as_integer(k))), np.dtype(dtype))


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[TracedArray, ...]:
    if indexing not in ("xy", "ij"):
        raise invalid(f"indexing is {indexing!r}, which is neither 'xy' nor 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        reshaped(x, [dims.product(x.sizes) if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(map(traced, xi), axes, strict=True)
    ]
    grids: Any = lines if sparse else np.broadcast_arrays(*lines)
    return tuple(array(grid, order="C") if copy else grid for grid in grids)


def _check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise invalid(f"device is {device!r}, but arrays are on 'cpu'")
