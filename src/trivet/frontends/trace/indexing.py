"""NumPy's indexing: slices become a view, and arrays of positions a gather or a scatter."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import keys
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.keys import Along, Key, Selection
from trivet.frontends.trace.layouts import Layout
from trivet.frontends.trace.operands import spread_to, traced
from trivet.frontends.trace.slices import Cut
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced


def get(x: TracedArray, key: Any) -> TracedArray:
    """`x[key]`. A traced integer is taken for a scalar, with which NumPy gives a view."""
    items = key if isinstance(key, tuple) else (key,)
    chosen = keys.selection(keys.parsed(key, x.sizes), x.sizes)
    if chosen.gathered or any(isinstance(item, np.ndarray) for item in items):
        # NumPy keeps the gathered axes outermost, and in the order that the key's arrays have.
        copy, ordered = _take(chosen, x), x.is_ordered and chosen.gathered.stop <= 1
        return copy if ordered or copy.ndim <= 1 else copy.laid_out(None)
    if not chosen.shape and not any(item is Ellipsis for item in items):
        return _take(chosen, x)
    return _view(chosen, x)


def put(x: TracedArray, key: Any, new: Any, by: ops.Monoid | None = None) -> TracedArray:
    """A new array, with other elements at `key`, or with those joined to its own `by` a monoid."""
    parsed, new = keys.parsed(key, x.sizes), traced(new, x.dtype)
    if by is None and (blend := _through_mask(x, parsed, new)) is not None:
        return blend
    chosen = keys.selection(parsed, x.sizes)
    if by is None and new.owner is x.owner and new.parts == _take(chosen, x).parts:
        return x.snapshot()  # the end of `x[key] += y`, which has gone through the view already
    if set(new.sizes[: (extra := max(new.ndim - len(chosen.shape), 0))]) == {1}:
        new = new.each(lambda part: ops.reshape(part, part.shape[extra:]))
    return _put(chosen, x, new, by)


def along(x: TracedArray, axis: int, item: Any) -> TracedArray:
    """Indexes one axis."""
    return get(x, (*[slice(None)] * axis, item))


def narrowed(x: TracedArray, axis: int, start: Dim, length: Dim) -> TracedArray:
    """A view of some elements of one axis, of which whoever calls it knows that they exist."""
    shape = replaced(x.sizes, axis, length)
    cuts = [Cut(start if n == axis else 0, size) for n, size in enumerate(shape)]
    return _view(Selection(shape, [Along(cut, n) for n, cut in enumerate(cuts)], range(0)), x)


def checked(positions: Value, size: Dim) -> Value:
    """Positions that fail the run unless they are from 0 to below `size`."""
    outside = ops.select(ops.less(positions, 0), positions - current().dims(size), positions)
    spread = ops.reshape(outside, (positions.type.count,))
    return ops.reshape(ops.gather(ops.iota(size), [spread], [None]), positions.shape)


def _view(chosen: Selection, x: TracedArray) -> TracedArray:
    return x.viewed(partial(_take, chosen), partial(_put, chosen), _layout(chosen, x.layout))


def _take(chosen: Selection, x: TracedArray) -> TracedArray:
    picks, shape = chosen.picks, chosen.shape
    cuts = [
        pick.cut if isinstance(pick, Along) else Cut(0, size)
        for pick, size in zip(picks, x.sizes, strict=True)
    ]
    positions = [ops.broadcast_to(pick, shape) for pick in picks if isinstance(pick, Value)]
    kept = {
        axis: None if isinstance(pick, Value) else pick.place
        for axis, pick in enumerate(picks)
        if isinstance(pick, Value) or pick.place is not None
    }

    def taken(part: Value) -> Value:
        block = _sliced(part, cuts)
        if not positions:
            return ops.broadcast_to(ops.reshape(block, _spanned(chosen)), shape)
        block = ops.reshape(block, [block.shape[axis] for axis in kept])
        return ops.gather(block, positions, list(kept.values()))

    return x.each(taken)


def _put(
    chosen: Selection, x: TracedArray, new: TracedArray, by: ops.Monoid | None = None
) -> TracedArray:
    cuts = [pick.cut for pick in chosen.picks if isinstance(pick, Along)]
    is_block = not chosen.gathered and sum(abs(cut.step) == 1 for cut in cuts) == x.ndim

    def changed(part: Value, updates: Value) -> Value:
        if 0 in chosen.shape:
            return part
        if by or not is_block:
            return _scattered(chosen, part, updates, by)
        return _updated(part, ops.reshape(updates, [cut.length for cut in cuts]), cuts)

    return TracedArray(*map(changed, x.parts, spread_to(new, chosen.shape).parts))


def _updated(x: Value, block: Value, cuts: list[Cut]) -> Value:
    block = ops.flip(block, [axis for axis, cut in enumerate(cuts) if cut.step < 0])
    starts = [cut.start if cut.step > 0 else cut.start - cut.length + 1 for cut in cuts]
    return block if block.shape == x.shape else ops.update(x, block, starts)


def _scattered(chosen: Selection, x: Value, updates: Value, by: ops.Monoid | None) -> Value:
    """Into the whole array, so that it can be done in place."""
    ones = (1,) * updates.rank

    def positions(pick: Along | Value) -> Value:
        if isinstance(pick, Value):
            pairs = zip(pick.shape, updates.shape, strict=True)
            return ops.broadcast_to(pick, [1 if own == 1 else size for own, size in pairs])
        shape = ones if pick.place is None else replaced(ones, pick.place, pick.cut.length)
        return ops.reshape(pick.cut.positions(), shape)

    axes = [
        pick.place if isinstance(pick, Along) and pick.cut.is_prefix else None
        for pick in chosen.picks
    ]
    given = [positions(pick) for pick, axis in zip(chosen.picks, axes, strict=True) if axis is None]
    if given:
        return ops.scatter(x, updates, given, axes, by)
    # A scatter needs some position, so it is given one along a new axis.
    wide, zero = ops.reshape(x, (1, *x.shape)), ops.full(ones, 0, dtypes.i64)
    return ops.reshape(ops.scatter(wide, updates, [zero], [None, *axes], by), x.shape)


def _through_mask(x: TracedArray, key: Key, new: TracedArray) -> TracedArray | None:
    """One mask, and the same elements for all its places, is a choice that needs no count."""
    others = [(axis, item) for axis, item in key if not _is_whole(item)]
    axis, mask = others[0] if len(others) == 1 else (0, None)
    if not isinstance(mask, TracedArray) or mask.dtype != bool:
        return None
    if new.ndim > x.ndim - axis - mask.ndim:
        return None
    flags = ops.broadcast(mask.value, x.sizes, range(axis, axis + mask.ndim))
    pairs = zip(spread_to(new, x.sizes).parts, x.parts, strict=True)
    return TracedArray(*(ops.select(flags, *pair) for pair in pairs))


def _is_whole(item: keys.Item) -> bool:
    if isinstance(item, slice):
        return item.start is None and item.stop is None and item.step is None
    return item is Ellipsis


def _sliced(x: Value, cuts: list[Cut]) -> Value:
    return ops.slice(x, *zip(*cuts, strict=True)) if cuts else x


def _spanned(chosen: Selection) -> list[Dim]:
    """The result's shape, with 1 for the axes that stand for none of the array's."""
    places = {pick.place for pick in chosen.picks if isinstance(pick, Along)}
    return [size if place in places else 1 for place, size in enumerate(chosen.shape)]


def _layout(chosen: Selection, layout: Layout) -> Layout:
    if layout is None or any(
        isinstance(pick, Value) and pick.type.count != 1 for pick in chosen.picks
    ):
        return None
    pairs = zip(chosen.picks, layout, strict=True)
    strides = {pick.place: pick.cut.step * gap for pick, gap in pairs if isinstance(pick, Along)}
    return tuple(strides.get(place, 0) for place in range(len(chosen.shape)))
