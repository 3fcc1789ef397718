"""Functions that read or write elements by their positions, and that find positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing, keys
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.joins import resize, stack
from trivet.frontends.trace.functions.shapes import at_least
from trivet.frontends.trace.operands import (
    as_positions,
    as_shape,
    as_size,
    cast,
    common_shape,
    has_traced,
    kind_of,
    promoted,
    size_of,
    spread_to,
    traced,
    writable,
)
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import as_order, flattened, in_order, on_axis
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced


def _confined(indices: Any, size: Dim, mode: str) -> Value:
    """With "raise", a position that is outside fails the run where it is used."""
    positions = as_positions(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise invalid(f"mode is {mode!r}, which is none of 'raise', 'wrap' and 'clip'")
    if mode == "wrap":
        return ops.modulo(positions, current().dims(dims.maximum(size, 1)))
    return ops.clamp(positions, 0, current().dims(size - 1)) if mode == "clip" else positions


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> TracedArray:
    x, axis = on_axis(traced(a), axis)
    positions = _confined(indices, x.sizes[axis], mode)
    return in_order(x.each(lambda part: ops.take(part, positions, axis)), "C")


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat, new = flattened(writable(a)), traced(v, a.dtype)
    positions = flattened(TracedArray(_confined(ind, flat.sizes[0], mode)))
    if 0 not in new.sizes:
        flat[positions] = resize(new, positions.shape)


def _beside(x: TracedArray, indices: Any, axis: int) -> tuple[TracedArray, ...]:
    """The key that has `indices` for one axis, and for each other the place of the index."""
    given = traced(indices)
    if given.ndim != x.ndim or given.dtype.kind not in "iu":
        raise invalid(f"the indices must be integers with {x.ndim} axes, as the array has")
    ones = (1,) * x.ndim
    return tuple(
        given if n == axis else TracedArray(ops.reshape(ops.iota(size), replaced(ones, n, size)))
        for n, size in enumerate(x.sizes)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    x, axis = on_axis(traced(arr), axis, scalars=False)
    key = _beside(x, indices, axis)
    shape = common_shape(*key)
    source = spread_to(x, replaced(shape, axis, x.sizes[axis]))
    return picked(source, ops.broadcast_to(as_positions(key[axis]), shape), axis)


def picked(x: TracedArray, positions: Value, axis: int) -> TracedArray:
    """For positions that have the array's sizes along the other axes."""
    axes = [None if n == axis else n for n in range(x.ndim)]
    return x.each(lambda part: ops.gather(part, [positions], axes))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, axis = on_axis(writable(arr), axis, scalars=False)
    x[_beside(x, indices, axis)] = values


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    x, kind = writable(dst), kind_of(src)
    given = np.result_type(kind(), x.dtype) if isinstance(kind, type) else kind
    if not np.can_cast(given, x.dtype, casting):
        raise invalid(f"{given} cannot be cast to {x.dtype} as {casting!r}")
    new = indexing.put(x, ..., src)
    x[...] = new if where is True else np.where(spread_to(traced(where), x.sizes), new, x)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    flat, new = flattened(writable(a)), traced(values, a.dtype)
    if 0 not in new.sizes:
        flat[...] = np.where(_flags(mask, flat), resize(new, flat.shape), flat)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    flat = flattened(writable(arr))
    put(flat, flatnonzero(_flags(mask, flat)), vals)


def _flags(mask: Any, flat: TracedArray) -> TracedArray:
    flags = cast(flattened(traced(mask)), bool)
    current().require(flags.sizes[0], "==", flat.sizes[0], "the size of the mask")
    return flags


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> TracedArray:
    options = promoted(*choices)
    index = _confined(a, len(options), mode)
    index = indexing.checked(index, len(options)) if mode == "raise" else index
    shape = common_shape(TracedArray(index), *options)
    result = spread_to(options[0], shape)
    for number, option in enumerate(options[1:], 1):
        pairs = zip(option.parts, result.parts, strict=True)
        result = TracedArray(*(ops.select(ops.equal(index, number), *pair) for pair in pairs))
    return result.snapshot()


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> TracedArray:
    if np.ndim(condition) != 1:
        raise invalid("the condition must have one axis")
    return take(a, flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> TracedArray:
    return take(arr, flatnonzero(condition))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> TracedArray:
    flags = cast(a, bool).value if isinstance(a, TracedArray) else None
    if flags is None:  # the count of a plain array is a size, so it must be compiled in
        flags = traced(a, bool).value if has_traced(a) else ops.constant(np.array(a, bool))
    return TracedArray(keys.true_positions(flags))


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    if not (x := traced(a)).ndim:
        raise invalid("an array with no axes has no positions", "use np.atleast_1d.")
    return tuple(map(TracedArray, keys.unravelled(flatnonzero(x).value, x.sizes)))


@implements(np.argwhere)
def argwhere(a: Any) -> TracedArray:
    found = stack(nonzero(at_least(a, 1)), 1)
    return indexing.narrowed(found, 1, 0, np.ndim(a)).snapshot().laid_out(None)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> TracedArray:
    if (bins := as_positions(x)).rank != 1:
        raise invalid(f"np.bincount takes an array with 1 axis, not {bins.rank}")
    least = as_size(minlength)
    needed = ops.maximum(ops.reduce(bins, ops.MAX, [0]), -1) + 1
    size = size_of(ops.maximum(needed, current().dims(least)))
    if weights is None:
        amounts = ops.full(bins.shape, 1, dtypes.i64)
    elif traced(weights).is_complex:
        raise invalid("the weights of np.bincount must be real")
    else:
        amounts = traced(weights, float).value
    none = ops.full([size], 0, amounts.dtype)
    return TracedArray(ops.scatter(none, amounts, [indexing.checked(bins, size)], [None], ops.SUM))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[TracedArray, ...]:
    way = _way(order)
    sizes = as_shape(shape)[::way]
    flat = indexing.checked(as_positions(indices), dims.product(sizes))
    return tuple(map(TracedArray, keys.unravelled(flat, sizes)[: len(sizes)][::way]))


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C"
) -> TracedArray:
    sizes, rows = as_shape(dims), list(multi_index)
    modes: Sequence[str] = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(rows) == len(sizes) == len(modes):
        raise invalid(f"there must be an index and a mode for each of {len(sizes)} axes")
    flat = ops.constant(0, dtypes.i64)
    for row, size, how in list(zip(rows, sizes, modes, strict=True))[:: _way(order)]:
        flat = flat * current().dims(size) + indexing.checked(_confined(row, size, how), size)
    return TracedArray(flat)


def _way(order: Any) -> int:
    if (letter := as_order(order)) not in "CF":
        raise invalid(f"order is {order!r}, which is neither 'C' nor 'F'")
    return 1 if letter == "C" else -1


@implements(np.ix_)
def ix_(*args: Any) -> tuple[TracedArray, ...]:
    if any(np.ndim(x) != 1 for x in args):
        raise invalid("each index of np.ix_ must have one axis")
    lines = [flatnonzero(x) if traced(x).dtype == bool else traced(x) for x in args]
    keys = [
        tuple(slice(None) if m == n else None for m in range(len(args))) for n in range(len(args))
    ]
    return tuple(map(indexing.get, lines, keys))
