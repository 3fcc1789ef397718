"""NumPy's indexing: slices become a view, and arrays of positions a gather or a scatter on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import (
    as_int,
    as_integer,
    common_shape,
    has_traced,
    size_of,
    smaller,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ir.indices import Shape
from trivet.ops.contract import replaced


class Cut(NamedTuple):
    start: Dim
    length: Dim
    step: int = 1


def get(x: TracedArray, key: Any) -> TracedArray:
    parsed = Key(x.sizes, key)
    if not parsed.is_view:
        return parsed.take(x)
    return x.viewed(parsed.take, parsed.put, scattered=parsed.scatters)


class Key:
    """An index, as worked out for one shape."""

    def __init__(self, shape: Shape, key: Any) -> None:
        self._shape = shape
        self._cuts = [Cut(0, size) for size in shape]
        self._positions: dict[int, Value] = {}
        """For the axes that are gathered along, with an axis for each of the result's."""
        self._items = _spelled_out(key, len(shape))
        self._given = key if isinstance(key, tuple) else (key,)
        self._laid_out = False

    def _lay_out(self) -> None:
        """It is put off, since assigning through a mask has no need to count its elements."""
        if self._laid_out:
            return
        self._laid_out = True
        gathers = any(isinstance(item, TracedArray) for item in self._items)
        kept: list[tuple[int | None, Dim]] = []
        arrays: dict[int | None, TracedArray] = {}
        windows: dict[int, Value] = {}
        places, axis = [], 0
        for number, item in enumerate(self._items):
            if item is None:
                kept.append((None, 1))
            elif isinstance(item, slice):
                if (window := _window(item, self._shape[axis])) is not None:
                    windows[axis] = window
                else:
                    self._cuts[axis] = _cut(item, self._shape[axis])
                kept.append((axis, window.shape[0] if window else self._cuts[axis].length))
            elif isinstance(item, int):
                self._cuts[axis] = Cut(_position(item, self._shape, axis), 1)
                places += [(number, len(kept))] * gathers
            elif item is not Ellipsis:
                places.append((number, len(kept)))
                found = self._picked(item, axis)
                arrays |= zip(range(axis, axis + _axes_of(item)) or [None], found, strict=True)
            axis += _axes_of(item)
        block = common_shape(*arrays.values()) if arrays else ()
        adjacent = bool(places) and places[-1][0] - places[0][0] == len(places) - 1
        first = places[0][1] if adjacent else 0
        kept[first:first] = [(None, size) for size in block]
        self.shape = tuple(size for _, size in kept)
        follows = {axis: place for place, (axis, _) in enumerate(kept)}
        ones = (1,) * len(kept)
        for source, array in arrays.items():
            if source is not None:
                inner = (*ones[: len(block) - array.ndim], *array.sizes)
                padded = (*ones[:first], *inner, *ones[first + len(block) :])
                self._positions[source] = ops.reshape(array.value, padded)
        for source, window in windows.items():
            padded = replaced(ones, follows[source], *window.shape)
            self._positions[source] = ops.reshape(window, padded)
        self._sources = [n for n in range(len(self._shape)) if n in follows or n in self._positions]
        self._axes = [None if n in self._positions else follows[n] for n in self._sources]
        self._copies = bool(block)

    def _picked(self, item: TracedArray, axis: int) -> list[TracedArray]:
        """The positions along each axis that an array of integers or bools stands for."""
        if item.dtype != bool:
            return [TracedArray(_signed(item.value))]
        shape = self._fitted(item, axis)
        flat = true_positions(item.value)
        steps = [current().dims(dims.product(shape[n + 1 :])) for n in range(len(shape))]
        return [
            TracedArray(ops.remainder(flat / step, current().dims(size)) if item.ndim > 1 else flat)
            for step, size in zip(steps, shape, strict=True)
        ] or [TracedArray(flat)]

    def _fitted(self, mask: TracedArray, axis: int) -> Shape:
        shape = self._shape[axis : axis + mask.ndim]
        ops.contract.check_shape(mask.sizes, shape, "a boolean index")
        return shape

    @property
    def is_view(self) -> bool:
        """Whether NumPy's result would share the array's memory."""
        self._lay_out()
        return not self._copies and (bool(self.shape) or any(x is ... for x in self._given))

    @property
    def scatters(self) -> bool:
        whole = [cut == (0, size, 1) for cut, size in zip(self._cuts, self._shape, strict=True)]
        first = next((n for n, cut in enumerate(self._cuts) if cut.length != 1), len(whole))
        strided = any(cut.step != 1 for cut in self._cuts)
        return strided or not all(whole[first + 1 :]) or any(self._positions)

    def take(self, x: TracedArray) -> TracedArray:
        self._lay_out()

        def picked(part: Value) -> Value:
            if not self._positions:
                return ops.reshape(self._sliced(part), self.shape)
            positions = [ops.broadcast_to(p, self.shape) for p in self._ordered()]
            return ops.gather(self._source(part), positions, self._axes)

        return x.each(picked)

    def put(self, x: TracedArray, new: Any, by: ops.Monoid | None = None) -> TracedArray:
        """`x` with other elements at this index, or with those joined to its own."""
        new = traced(new, x.dtype)
        if by is None and (chosen := self._through_mask(x, new)) is not None:
            return chosen
        self._lay_out()
        extra = max(new.ndim - len(self.shape), 0)
        if set(new.sizes[:extra]) == {1}:
            new = new.each(lambda part: ops.reshape(part, part.shape[extra:]))
        starts, lengths, steps = zip(*self._cuts, strict=True) if self._cuts else ((), (), ())

        def changed(part: Value, updates: Value) -> Value:
            if self._positions:
                updates = ops.scatter(self._source(part), updates, self._ordered(), self._axes, by)
            block = ops.reshape(updates, lengths)
            if by and not self._positions:
                block = ops.reductions.ELEMENTWISE[by](self._sliced(part), block)
            return _replace_block(part, block, starts, steps)

        return TracedArray(*map(changed, x.parts, spread_to(new, self.shape).parts))

    def _through_mask(self, x: TracedArray, new: TracedArray) -> TracedArray | None:
        """One mask, and the same elements for all its places, is a choice of fixed size."""
        others = [n for n, item in enumerate(self._items) if not _is_whole(item)]
        mask = self._items[others[0]] if len(others) == 1 else None
        if not isinstance(mask, TracedArray) or mask.dtype != bool:
            return None
        axis = sum(map(_axes_of, self._items[: others[0]]))
        if new.ndim > x.ndim - axis - mask.ndim:
            return None
        self._fitted(mask, axis)
        flags = ops.broadcast(mask.value, x.sizes, range(axis, axis + mask.ndim))
        pairs = zip(spread_to(new, x.sizes).parts, x.parts, strict=True)
        return TracedArray(*(ops.select(flags, *pair) for pair in pairs))

    def _ordered(self) -> list[Value]:
        return [self._positions[axis] for axis in sorted(self._positions)]

    def _sliced(self, part: Value) -> Value:
        return ops.slice(part, *zip(*self._cuts, strict=True)) if self._cuts else part

    def _source(self, part: Value) -> Value:
        return ops.reshape(self._sliced(part), [self._cuts[n].length for n in self._sources])


def true_positions(mask: Value) -> Value:
    """In the flattened mask. One mask gives one size, so all that it picks can meet."""
    flat = ops.reshape(mask, (mask.type.count,))
    if mask.array is not None:
        return ops.constant(np.flatnonzero(mask.array))
    return current().remembered(("true", flat), lambda: ops.true_positions(flat))


def _replace_block(x: Value, block: Value, starts: Sequence[Dim], steps: Sequence[int]) -> Value:
    if set(steps) <= {1}:
        return block if block.shape == x.shape else ops.update(x, block, starts)
    moved = [start != 0 or step != 1 for start, step in zip(starts, steps, strict=True)]
    positions = [
        ops.reshape(ops.iota(size) * step + current().dims(start), replaced((1,) * x.rank, n, size))
        for n, (start, step, size) in enumerate(zip(starts, steps, block.shape, strict=True))
        if moved[n]
    ]
    return ops.scatter(x, block, positions, [None if moved[n] else n for n in range(x.rank)])


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """With a slice for each axis that is left over. An ellipsis stays, as it parts arrays."""
    items = list(map(_item, key if isinstance(key, tuple) else [key]))
    missing = rank - sum(map(_axes_of, items))
    ellipses = [n for n, item in enumerate(items) if item is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise invalid(f"the index has too many items for an array with {rank} axes")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[slice(None)] * missing, *items[place:]]


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if not has_traced(item):
        given = np.asarray(item)
        item = given.astype(np.intp) if isinstance(item, list | tuple) and not given.size else given
        if item.dtype == bool:  # its count is a size
            return TracedArray(ops.constant(item.copy()))
    if (array := traced(item)).dtype.kind not in "biu":
        raise invalid(f"an index of {array.dtype} is neither integers nor bools")
    return array.snapshot()


def _axes_of(item: Any) -> int:
    if isinstance(item, TracedArray):
        return item.ndim if item.dtype == bool else 1
    return int(item is not None and item is not Ellipsis)


def _is_whole(item: Any) -> bool:
    bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    return item is Ellipsis or (item is not None and all(bound is None for bound in bounds))


def _signed(positions: Value) -> Value:
    """An unsigned one that is too large must not wrap round to a valid one."""
    if positions.dtype is dtypes.u64:
        positions = ops.minimum(positions, int(dtypes.i64.highest))
    return ops.convert(positions, dtypes.i64)


def _position(index: int, shape: Shape, axis: int) -> Dim:
    if isinstance(size := shape[axis], int) and not -size <= index < size:
        raise invalid(f"index {index} is outside axis {axis}, which has {size} elements")
    current().require(
        index + 1 if index >= 0 else -index, "<=", size, "the length that an index needs"
    )
    return index if index >= 0 else size + index


def _cut(item: slice, size: Dim) -> Cut:
    if (step := 1 if item.step is None else as_int(item.step)) == 0:
        raise invalid("a slice's step is 0")
    # Going backwards, each bound is held as one more than it is, so that none is negative.
    shift, ends = (0, (0, size)) if step > 0 else (1, (size, 0))
    start, stop = (
        end if bound is None else _clamped(as_integer(bound), size, shift)
        for bound, end in zip((item.start, item.stop), ends, strict=True)
    )
    span = (stop - start) * (1 if step > 0 else -1)
    length = dims.ceil_div(span - smaller(0, span), abs(step))
    return Cut(0, 0) if length == 0 else Cut(start - shift, length, step)


def _clamped(bound: Value, size: Dim, shift: int) -> Dim:
    """A slice's bound plus `shift`, from 0 to `size`."""
    if bound.literal is not None:
        given: Dim = bound.literal.item()
        if (natural := current().decide(0, given, usually=dims.bounds(given)[1] > 0)) is not None:
            return smaller(given + shift, size) if natural else size - smaller(-given - shift, size)
    length = current().dims(size)
    counted = ops.select(ops.less(bound, 0), bound + length, bound) + shift
    return size_of(ops.clamp(counted, 0, length), size)


def _window(item: slice, size: Dim) -> Value | None:
    """The positions of `i:i + k`, for an `i` that comes from data. They must all be inside."""
    bounds = item.start, item.stop
    if item.step is not None or not all(isinstance(bound, TracedArray) for bound in bounds):
        return None
    start, stop = map(as_integer, bounds)
    (first, base), (last, other) = _offset(item.start.value), _offset(item.stop.value)
    if start.literal is not None or base != other or not dims.at_most(1, last - first):
        return None
    # A negative start counts from the end, and so must the stop.
    outside = ops.bit_and(ops.less(start, 0), ops.less_equal(0, stop))
    return ops.select(outside, current().dims(size), start) + ops.iota(last - first)


def _offset(x: Value) -> tuple[Dim, tuple[Value | None, Dim]]:
    """An integer as a known number, plus a value times a known number."""
    if x.literal is not None:
        return x.literal.item(), (None, 0)
    if (node := x.node) is not None and node.op in (ops.add, ops.subtract, ops.multiply):
        (a, (base, scale)), (b, (other, times)) = map(_offset, node.inputs)
        if node.op is ops.multiply and None in (base, other):
            return a * b, (base or other, scale * b + times * a)
        if node.op is not ops.multiply and None in (base, other):
            sign = 1 if node.op is ops.add else -1
            return a + sign * b, (base or other, scale + sign * times)
    return 0, (x, 1)
