"""Functions that give an array another shape or order. Those that give views in NumPy do here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.layouts import spread
from trivet.frontends.trace.mapping import vmap
from trivet.frontends.trace.operands import (
    as_axes,
    as_axis,
    as_int,
    as_integer,
    as_shape,
    as_size,
    common_shape,
    listed,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import contiguous, moved, permuted, reading_order, reshaped
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced

_MOST_SLICES = 8
"""A window up to this long is made of slices, and a longer one is gathered."""

implements(np.shape)(lambda a: traced(a).shape)
implements(np.ndim)(lambda a: traced(a).ndim)


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    x = traced(a)
    return of_size(dims.product(x.sizes[n] for n in as_axes(axis, x.ndim)))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> TracedArray:
    x = traced(a)
    sizes = [None if _is_negative(size) else as_size(size) for size in listed(shape)]
    known = dims.product(size for size in sizes if size is not None)
    if sizes.count(None) > (known != 0):
        raise invalid(f"the size for -1 in {shape} cannot be told")
    rest = dims.floor_div(dims.product(x.sizes), known)
    new = [rest if size is None else size for size in sizes]
    if not dims.symbols(*new, *x.sizes) and dims.product(new) != dims.product(x.sizes):
        raise invalid(f"an array of shape {x.sizes} cannot be reshaped to {shape}")
    source = x.snapshot() if copy else x
    if reading_order(x, order) == "C":
        result = reshaped(source, new)
    else:
        result = transpose(reshaped(transpose(source), new[::-1]))
        result = result if result.owner is x.owner else result.snapshot().laid_out(result.layout)
    if copy is False and result.owner is not x.owner:
        raise invalid("copy is False, but the array cannot be reshaped without one")
    return result


def _is_negative(size: Any) -> bool:
    known = as_integer(size).array
    return known is not None and bool(known < 0)


@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> TracedArray:
    x = traced(a)
    x = contiguous(x if reading_order(x, order) == "C" else transpose(x))
    return reshaped(x, [dims.product(x.sizes)])


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> TracedArray:
    x = traced(a)
    return permuted(x, range(x.ndim)[::-1] if axes is None else as_axes(axes, x.ndim))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> TracedArray:
    x = traced(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return permuted(x, [{first: second, second: first}.get(n, n) for n in range(x.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> TracedArray:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    x = traced(a)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise invalid(f"{len(sources)} axes are moved to {len(destinations)} places")
    return moved(x, sources, destinations)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> TracedArray:
    x = traced(a)
    axis, start = as_axis(axis, x.ndim), start if start == x.ndim else as_axis(start, x.ndim)
    return moved(x, [axis], [start - (axis < start)])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    x = traced(a)
    rank = x.ndim + len(listed(axis))
    new, sizes = as_axes(listed(axis), rank), iter(x.sizes)
    return reshaped(x, [1 if n in new else next(sizes) for n in range(rank)])


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> TracedArray:
    """Unless it is named, an axis whose size comes from data is kept."""
    x, builder = traced(a), current()
    ones = (n for n, size in enumerate(x.sizes) if builder.decide(size, 1, usually=False))
    axes = [n for n in ones if x.sizes[n] != 0] if axis is None else as_axes(axis, x.ndim)
    for n in axes:
        builder.require(x.sizes[n], "==", 1, f"axis {n}, which is squeezed,")
    return reshaped(x, [size for n, size in enumerate(x.sizes) if n not in axes])


def at_least(a: Any, rank: int) -> TracedArray:
    """New axes come first, but for a third, which comes last."""
    if (x := traced(a)).ndim >= rank:
        return TracedArray(*x.parts) if x.weak else x
    leading = (*[1] * (min(rank, 2) - x.ndim), *x.sizes)
    return reshaped(x, (*leading, *[1] * (rank - len(leading))))


def _all_at_least(rank: int) -> Callable[..., Any]:
    def apply(*arys: Any) -> Any:
        results = tuple(at_least(x, rank) for x in arys)
        return results[0] if len(results) == 1 else results

    return apply


for _rank, _function in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], 1):
    implements(_function)(_all_at_least(_rank))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    return _spread(traced(array), as_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [at_least(x, 0) for x in args]
    shape = common_shape(*arrays)
    return tuple(x if x.sizes == shape else _spread(x, shape) for x in arrays)


def _spread(x: TracedArray, shape: Sequence[Dim]) -> TracedArray:
    return x.viewed(lambda base: spread_to(base, shape), None, spread(x.sizes, x.layout, shape))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> TracedArray:
    x = traced(m)
    axes = as_axes(axis, x.ndim)
    return indexing.get(x, tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim)))


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> TracedArray:
    x, turns = traced(m), as_int(k) % 4
    if len(plane := as_axes(axes, x.ndim)) != 2:
        raise invalid(f"a rotation takes 2 axes, not {axes}")
    flipped = flip(x, [[], plane[1], plane, plane[0]][turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False
) -> TracedArray:
    array, lengths = traced(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(n, array.ndim) for n in listed(axis)]
    if len(axes) != len(lengths):
        raise invalid(f"the window has {len(lengths)} sizes, for {len(axes)} axes")

    def windows(part: Value) -> Value:
        for n, length in zip(axes, lengths, strict=True):
            part = _windows(part, n, length)
        return part

    return array.viewed(lambda base: base.each(windows), None)


def _windows(x: Value, axis: int, length: Dim) -> Value:
    size = x.shape[axis]
    current().require(length, "<=", size, "the size of a window")
    count = size - length + 1
    if isinstance(length, int) and 0 < length <= _MOST_SLICES:
        shape = (*replaced(x.shape, axis, count), 1)
        cuts = [ops.reshape(ops.narrow(x, axis, n, count), shape) for n in range(length)]
        return ops.concat(cuts, -1)
    positions = ops.reshape(ops.iota(count), (count, 1)) + ops.iota(length)
    return ops.move_axis(ops.take(x, positions, axis), axis + 1, -1)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> TracedArray:
    x = traced(arr)
    axis, rank = as_axis(axis, x.ndim), x.ndim - 1

    def mapped(rows: TracedArray) -> Any:
        if rows.ndim == 1:
            return traced(func1d(rows, *args, **kwargs))
        return vmap(mapped, [rows], {}, 0, 0)

    y = mapped(moved(x, [axis], [rank]))
    return (
        moved(y, range(rank, y.ndim), range(axis, axis + y.ndim - rank)).snapshot().laid_out(None)
    )


@implements(np.real)
def real(val: Any) -> TracedArray:
    return _part(x, 0) if (x := traced(val)).is_complex else x


@implements(np.imag)
def imag(val: Any) -> TracedArray:
    if (x := traced(val)).is_complex:
        return _part(x, 1)
    zeros = TracedArray(ops.full(x.sizes, 0, x.part_type), weak=x.weak)
    return zeros if x.is_scalar else x.viewed(lambda _: zeros, None)


def _part(z: TracedArray, which: int) -> TracedArray:
    if z.is_scalar:
        return TracedArray(z.parts[which], weak=z.weak)

    def write(base: TracedArray, new: TracedArray) -> TracedArray:
        return TracedArray(*(new.value if n == which else base.parts[n] for n in (0, 1)))

    layout = z.layout and tuple(2 * stride for stride in z.layout)
    return z.viewed(lambda base: TracedArray(base.parts[which]), write, layout)
