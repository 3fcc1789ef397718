"""Where on a device each of a plan's pieces of storage lies."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import Array
from trivet.kir.nodes import THREADS
from trivet.plan import steps
from trivet.plan.plan import Layout
from trivet.plan.steps import Home, Storage
from trivet.runtime.arguments import Shapes
from trivet.runtime.memory import over_limit
from trivet.targets.gpu.device import ALIGNMENT, Device, Span
from trivet.targets.reference import free_sizes

_ARENA = 0


def sizes_of(layout: Layout, shapes: Shapes) -> dict[Symbol, int]:
    """The symbols that are known before a run."""
    sizes = free_sizes(layout.module, shapes) | {THREADS: 1}
    for level, candidates in layout.arena.levels.items():
        sizes[level] = max(dims.evaluate(size, sizes) for size in candidates)
    return sizes


def as_bytes(array: Array) -> Array:
    """Of a contiguous array, a view."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Homes:
    """Each constant, input, output and segment has an allocation. All but constants can grow."""

    def __init__(
        self, layout: Layout, device: Device, limit: int | None, vacate: Callable[[], None]
    ) -> None:
        """Before an allocation is replaced, `vacate` must drop all that was recorded on it."""
        self._layout, self._device, self._limit, self._vacate = layout, device, limit, vacate
        self._blocks: dict[Hashable, Span] = {}
        self._offsets: dict[Storage, int] = {}
        used = (x for step in steps.walk(layout.schedule.steps) for x in steps.touched(step))
        for storage in dict.fromkeys(used):
            if storage.contents is not None:
                data = as_bytes(storage.contents())
                self.reserve(storage, data.size)
                device.write(self.span(storage, data.size), data)

    @property
    def held(self) -> int:
        """The bytes of all but the constants."""
        blocks = self._blocks.items()
        return sum(x.size for key, x in blocks if getattr(key, "home", None) is not Home.CONSTANT)

    def begin(self, sizes: Mapping[Symbol, int]) -> None:
        """Lays out all that follows from a call's shapes."""
        schedule, arena = self._layout.schedule, self._layout.arena
        self._grow(_ARENA, dims.evaluate(arena.size, sizes))
        places = arena.places.items()
        self._offsets = {
            x: dims.evaluate(p.offset, sizes) for x, p in places if p.offset is not None
        }
        for storage in (*schedule.inputs, *schedule.outputs):
            if storage not in arena.places:
                self.reserve(storage, dims.evaluate(storage.size, sizes))

    def reserve(self, storage: Storage, size: int) -> None:
        """What the storage held may be lost."""
        if storage in self._offsets:
            return
        key = self._key(storage)
        if self._limit is not None and isinstance(key, int):
            others = self.held - (self._blocks[key].size if key in self._blocks else 0)
            if self._layout.weights + others + size > self._limit:
                raise over_limit(size, self._limit)
        self._grow(key, size)

    def span(self, storage: Storage, size: int) -> Span:
        return Span(self._blocks[self._key(storage)].memory, self._offsets.get(storage, 0), size)

    def swap(self, first: Storage, second: Storage) -> None:
        if first in self._offsets:
            self._offsets[first], self._offsets[second] = (
                self._offsets[second],
                self._offsets[first],
            )
        else:
            a, b = self._key(first), self._key(second)
            self._blocks[a], self._blocks[b] = self._blocks[b], self._blocks[a]

    def _key(self, storage: Storage) -> Hashable:
        place = self._layout.arena.places.get(storage)
        return storage if place is None else place.segment

    def _grow(self, key: Hashable, size: int) -> None:
        if key not in self._blocks or self._blocks[key].size < size:
            self._blocks.pop(key, None)
            self._vacate()
            room = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT
            self._blocks[key] = Span(self._device.allocate(room), 0, room)
