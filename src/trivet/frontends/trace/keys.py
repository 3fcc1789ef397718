"""Reads what stands between an array's brackets, and works out which elements it selects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from trivet import ops
from trivet.frontends.trace import slices
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import as_positions, common_shape, has_traced, traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.slices import Cut
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ir.indices import Shape
from trivet.ops.contract import check_shape

Item = int | slice | TracedArray | EllipsisType | None
Key = list[tuple[int, Item]]
"""Items that cover all of an array's axes, each with the first axis that it stands for."""


class Along(NamedTuple):
    """Evenly spaced elements of an axis."""

    cut: Cut
    place: int | None
    """The axis of the result that they lie along. One element needs none."""


@dataclass(frozen=True)
class Selection:
    shape: Shape
    picks: list[Along | Value]
    """For each axis of the array. A value holds positions, and has the result's rank."""
    gathered: range
    """The axes of the result that come from arrays in the key."""


def parsed(key: Any, shape: Shape) -> Key:
    """An ellipsis stays beside the slices that it stands for, since it parts arrays."""
    items = list(map(_item, key if isinstance(key, tuple) else [key]))
    missing = len(shape) - sum(map(_rank, items))
    ellipses = [n for n, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise invalid("an index has more than one ellipsis")
    if missing < 0:
        raise invalid(f"the index has too many items for an array with {len(shape)} axes")
    place = ellipses[0] if ellipses else len(items)
    items[place:place] = [slice(None)] * missing
    found = [(sum(map(_rank, items[:n])), item) for n, item in enumerate(items)]
    for axis, item in found:
        if isinstance(item, TracedArray) and item.dtype == bool:
            check_shape(item.sizes, shape[axis : axis + item.ndim], "a boolean index")
    return found


def _item(item: Any) -> Item:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if hasattr(item, "__index__") and not isinstance(
        item, bool | np.bool_ | np.ndarray | TracedArray
    ):
        return int(item)
    if not has_traced(item):
        given = np.asarray(item)
        item = given if given.size or isinstance(item, np.ndarray) else given.astype(np.intp)
        if item.dtype == bool:  # its count is a size, so it must be compiled in
            return TracedArray(ops.constant(item.copy()))
        if item.dtype.kind not in "iu":
            raise invalid(f"an index of {item.dtype} is neither integers nor bools")
    if (array := traced(item)).dtype.kind not in "biu":
        raise invalid(f"an index of {array.dtype} is neither integers nor bools")
    return array.snapshot()


def _rank(item: Item) -> int:
    """How many of the array's axes it stands for."""
    if isinstance(item, TracedArray):
        return item.ndim if item.dtype == bool else 1
    return int(item is not None and item is not Ellipsis)


def selection(key: Key, shape: Shape) -> Selection:
    arrays = [pair for axis, item in key for pair in _arrays(axis, item)]
    block = common_shape(*(TracedArray(array) for _, array in arrays)) if arrays else ()
    for axis, array in arrays:
        if axis is None:  # nothing else reads it, but it too must fit the others
            ops.broadcast_to(array, block)
    first = _place_of_arrays(key)
    gathered = range(first, first + len(block))
    rank = len(block) + sum(item is None or isinstance(item, slice) for _, item in key)
    places = (place for place in range(rank) if place not in gathered)
    sizes = dict(zip(gathered, block, strict=True))
    picks: dict[int, Along | Value] = {
        axis: _ending_at(array, gathered.stop, rank) for axis, array in arrays if axis is not None
    }
    for axis, item in key:
        if item is None:
            sizes[next(places)] = 1
        elif isinstance(item, int):
            picks[axis] = Along(Cut(_position(item, shape, axis), 1), None)
        elif isinstance(item, slice):
            place = next(places)
            if (window := slices.window(item, shape[axis])) is None:
                cut = slices.cut(item, shape[axis])
                picks[axis], sizes[place] = Along(cut, place), cut.length
            else:
                picks[axis], sizes[place] = _ending_at(window, place + 1, rank), window.shape[0]
    return Selection(
        tuple(sizes[n] for n in range(rank)), [picks[n] for n in range(len(shape))], gathered
    )


def _arrays(axis: int, item: Item) -> Iterator[tuple[int | None, Value]]:
    """The positions that an item gives along each of its axes. A lone bool has only a count."""
    if isinstance(item, TracedArray) and item.dtype != bool:
        yield axis, as_positions(item)
    elif isinstance(item, TracedArray) and not item.ndim:
        yield None, true_positions(item.value)
    elif isinstance(item, TracedArray):
        yield from enumerate(unravelled(true_positions(item.value), item.sizes), axis)


def _place_of_arrays(key: Key) -> int:
    """Their axes stand where they do, if nothing but integers is between them. Otherwise first."""
    found = [n for n, (_, item) in enumerate(key) if isinstance(item, int | TracedArray)]
    if not found or found[-1] - found[0] >= len(found):
        return 0
    return sum(item is not Ellipsis for _, item in key[: found[0]])


def _ending_at(x: Value, stop: int, rank: int) -> Value:
    return ops.reshape(x, (*[1] * (stop - x.rank), *x.shape, *[1] * (rank - stop)))


def _position(index: int, shape: Shape, axis: int) -> Dim:
    if isinstance(size := shape[axis], int) and not -size <= index < size:
        raise invalid(f"index {index} is outside axis {axis}, which has {size} elements")
    needed = index + 1 if index >= 0 else -index
    current().require(needed, "<=", size, "the length that an index needs")
    return index if index >= 0 else size + index


def true_positions(mask: Value) -> Value:
    """In the flattened mask. One mask gives one size, so all that it picks can meet."""
    if mask.array is not None:
        return ops.constant(np.flatnonzero(mask.array))
    if (count := mask.type.count) == 0:
        return ops.iota(0)
    flat = ops.reshape(mask, (count,))
    return current().remembered(("true", flat), lambda: ops.true_positions(flat))


def unravelled(flat: Value, shape: Shape) -> list[Value]:
    """Positions in a flattened array, as positions along each of its axes."""
    found = []
    for size in reversed(shape[1:]):
        length = current().dims(dims.maximum(size, 1))
        found.append(ops.remainder(flat, length))
        flat = flat / length
    return [flat, *reversed(found)]
