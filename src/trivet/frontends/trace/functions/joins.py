"""Functions that put arrays side by side, part them, or repeat them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import indexing
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.shapes import at_least, expand_dims, transpose
from trivet.frontends.trace.operands import (
    as_axis,
    as_int,
    as_integer,
    as_positions,
    as_shape,
    as_size,
    common_dtype,
    has_traced,
    is_many,
    listed,
    size_of,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import flattened, moved, on_axis, reshaped
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> TracedArray:
    given = list(map(traced, arrays))
    dtype = common_dtype(*given) if dtype is None else dtype
    for x in given:
        if not x.weak and not np.can_cast(x.dtype, dtype, casting):
            raise invalid(f"{x.dtype} cannot be cast to {np.dtype(dtype)} as {casting!r}")
    pieces = [on_axis(traced(x, dtype), axis, scalars=False) for x in given]
    alike = zip(*(x.parts for x, _ in pieces), strict=True)
    return TracedArray(*(ops.concat(parts, pieces[0][1]) for parts in alike))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, **options: Any) -> TracedArray:
    return concatenate([expand_dims(x, as_int(axis)) for x in arrays], axis, **options)


@implements(np.hstack)
def hstack(tup: Any, **options: Any) -> TracedArray:
    arrays = [at_least(x, 1) for x in tup]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1), **options)


@implements(np.vstack)
def vstack(tup: Any, **options: Any) -> TracedArray:
    return concatenate([at_least(x, 2) for x in tup], 0, **options)


@implements(np.dstack)
def dstack(tup: Any) -> TracedArray:
    return concatenate([at_least(x, 3) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> TracedArray:
    arrays = map(traced, tup)
    return concatenate([x if x.ndim > 1 else transpose(at_least(x, 2)) for x in arrays], 1)


@implements(np.block)
def block(arrays: Any) -> TracedArray:
    def leaves(item: Any, depth: int) -> list[tuple[int, TracedArray]]:
        if isinstance(item, tuple) or (isinstance(item, list) and not item):
            raise invalid("blocks must be arranged in lists that are not empty")
        if isinstance(item, list):
            return [leaf for inner in item for leaf in leaves(inner, depth + 1)]
        return [(depth, traced(item))]

    found = leaves(arrays, 0)
    depth, *others = {depth for depth, _ in found}
    if others:
        raise invalid("the blocks are not all equally deep in their lists")
    rank = max(depth, *(x.ndim for _, x in found))

    def joined(item: Any, axis: int) -> TracedArray:
        if isinstance(item, list):
            return concatenate([joined(inner, axis + 1) for inner in item], axis)
        return traced(item).each(lambda x: ops.reshape(x, (*[1] * (rank - x.rank), *x.shape)))

    return joined(arrays, -depth)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([at_least(arr, 0), at_least(values, 0)], axis)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    x = traced(ary)
    axis = as_axis(axis, x.ndim)
    if is_many(indices_or_sections):
        bounds = [None, *indices_or_sections, None]
    else:
        count, size = _sections(indices_or_sections), x.sizes[axis]
        least, longer = dims.floor_div(size, count), dims.modulo(size, count)
        bounds = [of_size(n * least + dims.minimum(n, longer)) for n in range(count + 1)]
    return [indexing.along(x, axis, slice(*ends)) for ends in itertools.pairwise(bounds)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    if is_many(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    x, count = traced(ary), _sections(indices_or_sections)
    axis = as_axis(axis, x.ndim)
    length = dims.floor_div(x.sizes[axis], count)
    subject = f"axis {axis}, which is split into {count} equal parts,"
    current().require(x.sizes[axis], "==", length * count, subject)
    return [indexing.narrowed(x, axis, n * length, length) for n in range(count)]


def _sections(count: Any) -> int:
    if as_int(count) < 1:
        raise invalid(f"an array cannot be split into {count} parts")
    return as_int(count)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
    return split(ary, indices_or_sections, int(traced(ary).ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
    as_axis(1, traced(ary).ndim)
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
    return split(ary, indices_or_sections, 2)


def unstack(x: Any, /, *, axis: Any = 0) -> tuple[TracedArray, ...]:
    x = traced(x)
    return tuple(moved(x, [as_axis(axis, x.ndim)], [0]))


if hasattr(np, "unstack"):  # since NumPy 2.1
    implements(np.unstack)(unstack)


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    x, counts = traced(A), as_shape(reps)
    rank = max(x.ndim, len(counts))
    counts, sizes = ((*[1] * (rank - len(some)), *some) for some in (counts, x.sizes))
    pairs = list(zip(counts, sizes, strict=True))
    spread = [size for pair in pairs for size in pair]

    def tiled(part: Value) -> Value:
        copies = ops.broadcast(ops.reshape(part, sizes), spread, range(1, 2 * rank, 2))
        return ops.reshape(copies, list(map(dims.product, pairs)))

    return x.each(tiled)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    x, axis = on_axis(traced(a), axis)
    size, given = x.sizes[axis], traced(repeats)
    if given.sizes not in ((), (1,)):
        positions = _repeated_positions(repeats, size)
        return x.each(lambda part: ops.take(part, positions, axis))
    count = as_size(reshaped(given, ()))
    spread = replaced(x.sizes, axis, size, count)
    kept = [n for n in range(x.ndim + 1) if n != axis + 1]
    shape = replaced(x.sizes, axis, size * count)
    return x.each(lambda part: ops.reshape(ops.broadcast(part, spread, kept), shape))


def _repeated_positions(repeats: Any, size: Dim) -> Value:
    counts = as_positions(spread_to(traced(repeats), [size]))
    if not has_traced(repeats):
        if np.min(repeats, initial=0) < 0:
            raise invalid("an element is repeated a negative number of times")
        return ops.constant(np.repeat(np.arange(len(repeats)), np.asarray(repeats, np.intp)))
    # A negative count makes the total negative, which no size may be.
    least = ops.reduce(counts, ops.MIN, [0])
    total = size_of(ops.select(ops.less(least, 0), least, ops.reduce(counts, ops.SUM, [0])))
    ends = ops.cumulate(counts, ops.SUM, 0)
    none, ones = ops.full([total + 1], 0, ends.dtype), ops.full([size], 1, ends.dtype)
    passed = ops.scatter(none, ones, [ends], [None], ops.SUM)
    return ops.views.cut(ops.cumulate(passed, ops.SUM, 0), [total])


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> TracedArray:
    x, shape = flattened(traced(a)), as_shape(new_shape)
    if x.sizes == (0,):
        return x.each(lambda part: ops.full(shape, 0, part.dtype))
    count = dims.product(shape)
    enough = tile(x, of_size(dims.ceil_div(count, x.sizes[0])))
    return enough.each(lambda part: ops.reshape(ops.narrow(part, 0, 0, count), shape))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    x = traced(a)
    if axis is None:
        return roll(flattened(x), shift, 0).each(lambda part: ops.reshape(part, x.sizes))
    shifts, axes = listed(shift), [as_axis(n, x.ndim) for n in listed(axis)]
    if len({len(shifts), len(axes)} - {1}) > 1:
        raise invalid(f"there are {len(shifts)} shifts for {len(axes)} axes")

    def rolled(part: Value) -> Value:
        for n in range(len(axes) if len(shifts) == 1 else len(shifts)):
            part = _rolled(part, as_integer(shifts[n % len(shifts)]), axes[n % len(axes)])
        return part

    return x.each(rolled)


def _rolled(x: Value, shift: Value, axis: int) -> Value:
    size, builder = x.shape[axis], current()
    period = dims.maximum(size, 1)
    if shift.literal is None:
        # A negative position counts from the end.
        return ops.take(x, ops.iota(size) - ops.modulo(shift, builder.dims(period)), axis)
    by: Dim = shift.literal.item()
    if isinstance(by, int) and builder.decide(abs(by), size, usually=True):
        start = size - by if by > 0 else -by
    else:
        start = dims.modulo(-by, period)
    return ops.concat(
        [ops.narrow(x, axis, start, size - start), ops.narrow(x, axis, 0, start)], axis
    )


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> TracedArray:
    x, axis = on_axis(traced(arr), axis, scalars=False)
    size = x.sizes[axis]
    if not isinstance(obj, slice) and (index := traced(obj)).sizes == () and index.dtype != bool:
        first = _inside(index, size, size)
        numbers = ops.iota(size - 1)
        positions = ops.select(ops.less(numbers, first), numbers, numbers + 1)
        return x.each(lambda part: ops.take(part, positions, axis))
    kept: Any
    if isinstance(size, int) and not has_traced(obj) and not isinstance(obj, slice):
        try:
            kept = np.delete(np.arange(size), obj)
        except (IndexError, ValueError) as error:
            raise invalid(str(error)) from None
    else:
        every = spread_to(traced(True), [size])
        kept = indexing.put(every, obj if isinstance(obj, slice) else (obj,), False)
    return indexing.along(x, axis, kept).snapshot()


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> TracedArray:
    x, axis = on_axis(traced(arr), axis, scalars=False)
    size, new, index = x.sizes[axis], traced(values, x.dtype), traced(obj)
    if index.ndim > 1:
        raise invalid("the places to insert at must be one integer or a list of them")
    places = _inside(index, size, size + 1)
    if index.sizes in ((), (1,)):
        new = reshaped(new, (*[1] * (x.ndim - new.ndim), *new.sizes))
        new = new if index.ndim else moved(new, [0], [axis])
        places = ops.broadcast_to(places, [new.sizes[axis]])
    (count,) = places.shape
    both = concatenate([x, spread_to(new, replaced(x.sizes, axis, count))], axis)
    order = ops.argsort(ops.concat([ops.iota(size) * 2 + 1, places * 2], 0), 0)
    return both.each(lambda part: ops.take(part, order, axis))


def _inside(index: TracedArray, size: Dim, limit: Dim) -> Value:
    """Positions from the start of an axis, which fail the run unless they are below `limit`."""
    given = as_positions(index)
    counted = ops.select(ops.less(given, 0), given + current().dims(size), given)
    return indexing.checked(counted, limit)
