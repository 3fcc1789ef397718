"""Says which bytes of scratch are in use at each step, for the sizes of one call."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.plan import steps
from trivet.plan.arena import lifetimes
from trivet.plan.plan import Layout


@dataclass(frozen=True)
class Tenancy:
    """A value's stay. Steps have the numbers that a `Plan` gives them."""

    first: int
    last: int
    offset: int
    """With the segments laid end to end, the arena first."""
    size: int


@dataclass(frozen=True)
class Occupancy:
    tenancies: list[Tenancy]
    live: list[int]
    """The bytes that each step needs, or that are kept across it."""
    reach: list[int]
    """Where the highest of those in the arena ends."""
    arena: int
    segments: int
    """The bytes beyond the arena, for sizes that depend on data."""
    unknown: int
    """How many values are left out, for want of such a size."""


def occupancy(layout: Layout, sizes: Mapping[Symbol, int]) -> Occupancy:
    """`sizes` has the free axes and the threads, and may have sizes that depend on data."""
    known, arena = dict(sizes), layout.arena
    for level, heights in arena.levels.items():
        known[level] = max(dims.evaluate(height, known) for height in heights)
    spans = lifetimes(layout.schedule)
    measured = {
        storage: max(dims.evaluate(storage.size, known), 0)
        for storage in spans
        if all(symbol in known for symbol in dims.symbols(storage.size))
    }
    lengths = [dims.evaluate(arena.size, known), *(0 for _ in arena.segments[1:])]
    for storage, size in measured.items():
        segment = arena.places[storage].segment
        lengths[segment] = max(lengths[segment], size)
    starts = [0, *accumulate(lengths)]
    walked = enumerate(steps.walk(layout.schedule.steps), 1)
    clocks = [clock for clock, step in walked if isinstance(step, steps.Launch | steps.HostCall)]
    tenancies, live, reach = [], [0] * len(clocks), [0] * len(clocks)
    for storage, size in measured.items():
        place, (begins, ends) = arena.places[storage], spans[storage]
        first, last = bisect_left(clocks, begins), bisect_right(clocks, ends) - 1
        if size and first <= last:
            offset = (
                starts[place.segment]
                if place.offset is None
                else dims.evaluate(place.offset, known)
            )
            tenancies.append(Tenancy(first, last, offset, size))
            for number in range(first, last + 1):
                live[number] += size
                reach[number] = max(reach[number], 0 if place.segment else offset + size)
    return Occupancy(
        tenancies, live, reach, lengths[0], sum(lengths[1:]), len(spans) - len(measured)
    )
