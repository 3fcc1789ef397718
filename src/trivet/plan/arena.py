"""Lays out scratch memory, so that values that are never alive together share their bytes.

Each value takes a slot, which is as large as the largest value that ever lives in it. Slots whose
sizes are known before the run lie end to end in the arena. Each of the others is a segment of its
own, which grows when a step needs more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.kir.nodes import THREADS
from trivet.plan import steps
from trivet.plan.schedule import Schedule
from trivet.plan.steps import Home, Storage

ALIGNMENT = 64
_TYPICAL_SIZE = 16
"""What a free axis is taken to be when slots are matched. Any value gives a valid layout."""


@dataclass(frozen=True)
class Place:
    segment: int
    slot: int | None
    """Its slot in the arena, which is segment 0. None if it has the whole of its segment."""


@dataclass(frozen=True)
class Arena:
    places: dict[Storage, Place]
    slots: tuple[Dim, ...]
    """The bytes of each slot of the arena, in order."""
    segments: tuple[Dim | None, ...]
    """The bytes of each segment, or None where that depends on data."""


@dataclass
class _Slot:
    sizes: list[Dim]
    typical: int
    free_from: int


def lay_out(schedule: Schedule, known: frozenset[Symbol], *, share: bool = True) -> Arena:
    """Without `share`, each value has a segment of exactly its size, which tests can fence."""
    known |= {THREADS}
    spans = _lifetimes(schedule)
    early = {s for s in spans if s.home is Home.SCRATCH and dims.symbols(s.size) <= known and share}
    places: dict[Storage, Place] = {}
    slots: list[_Slot] = []
    segments: list[_Slot] = []
    for storage, (first, last) in spans.items():
        if storage in early:
            places[storage] = Place(
                0, _take(slots, dims.round_up(storage.size, ALIGNMENT), first, last)
            )
            continue
        if storage.home is Home.GROWING or not share:
            first, last = -1, len(spans) + max(last for _, last in spans.values())
        places[storage] = Place(1 + _take(segments, storage.size, first, last), None)
    sizes = tuple(reduce(dims.maximum, slot.sizes) for slot in slots)
    return Arena(places, sizes, (dims.total(sizes), *(None for _ in segments)))


def _take(slots: list[_Slot], size: Dim, first: int, last: int) -> int:
    """The free slot that has to grow least, and then wastes least. Or a new one."""
    typical = dims.evaluate(size, defaultdict(lambda: _TYPICAL_SIZE, {THREADS: 4}))
    free = [number for number, slot in enumerate(slots) if slot.free_from <= first]
    if not free:
        slots.append(_Slot([], 0, 0))
        free = [len(slots) - 1]
    number = min(free, key=lambda n: (max(typical - slots[n].typical, 0), slots[n].typical))
    slot = slots[number]
    slot.sizes += [] if size in slot.sizes else [size]
    slot.typical, slot.free_from = max(slot.typical, typical), last + 1
    return number


def _lifetimes(schedule: Schedule) -> dict[Storage, tuple[int, int]]:
    """The first and last step that needs each piece of scratch, in order of the first."""
    spans: dict[Storage, tuple[int, int]] = {}
    clock = 0

    def touch(storage: Storage) -> None:
        if storage.home in (Home.SCRATCH, Home.GROWING):
            spans[storage] = spans.get(storage, (clock, clock))[0], clock

    def visit(sequence: Sequence[steps.Step]) -> None:
        nonlocal clock
        for step in sequence:
            clock += 1
            start = clock
            for storage in steps.touched(step):
                touch(storage)
            for inner in steps.nested(step):
                visit(inner)
            if isinstance(step, steps.Repeat):  # what the body takes from outside, it takes again
                for storage, (first, last) in spans.items():
                    if first <= start <= last:
                        touch(storage)

    visit(schedule.steps)
    clock += 1
    for storage in schedule.outputs:
        touch(storage)
    return spans
