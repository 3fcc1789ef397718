"""Lays out scratch memory, so that values that are never alive together share their bytes.

Values whose sizes are known before the run lie in the arena. They are packed for typical sizes,
which settles only who lies on top of whom. Each then starts where the highest of those beneath it
ends, and that is a formula which holds for all sizes. The other values take turns in segments,
which grow when a step needs more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trivet.ir import dims
from trivet.ir.dims import Atom, Dim, Operation, Symbol
from trivet.kir.nodes import THREADS
from trivet.plan import steps
from trivet.plan.schedule import Schedule
from trivet.plan.steps import Home, Storage

ALIGNMENT = 64
_TYPICAL_SIZE, _TYPICAL_THREADS = 64, 4
"""What a free axis and the thread count are taken to be. Any values give a valid layout."""

Span = tuple[int, int]
"""The first and the last step that need a value."""


@dataclass(frozen=True)
class Place:
    segment: int
    offset: Dim | None
    """Where it starts in the arena, which is segment 0. None if it has the whole of its segment."""


@dataclass(frozen=True)
class Arena:
    places: dict[Storage, Place]
    levels: dict[Symbol, tuple[Dim, ...]]
    """Symbols that offsets use. Each is the greatest of some sizes, which may use earlier ones."""
    segments: tuple[Dim | None, ...]
    """The bytes of each segment, or None where that depends on data."""

    @property
    def size(self) -> Dim:
        """The bytes of segment 0."""
        assert self.segments[0] is not None
        return self.segments[0]

    @property
    def formula(self) -> str:
        """Its `size`, as text."""
        size = self.size
        names: dict[Atom, Dim] = {}
        lines: list[str] = []

        def name(atom: Atom) -> Dim:
            """Levels and nested parts are spelled once, or the text would grow exponentially."""
            if atom not in names and isinstance(atom, Symbol) and atom in self.levels:
                sizes = [str(dims.map_atoms(size, name)) for size in self.levels[atom]]
                names[atom] = atom
                lines.append(f"{atom} = max({', '.join(sizes)})")
            elif atom not in names and isinstance(atom, Operation) and dims.depth(atom) > 1:
                left, right = (dims.map_atoms(side, name) for side in (atom.left, atom.right))
                names[atom] = Symbol(f"part{len(names)}", None)
                lines.append(f"{names[atom]} = {Operation(atom.name, left, right)}")
            return names.get(atom, atom)

        for level in self._levels_in(size):
            name(level)
        total = str(dims.map_atoms(size, name))
        return f"{total} (where {'; '.join(reversed(lines))})" if lines else total

    def _levels_in(self, size: Dim) -> list[Symbol]:
        """Those that a size needs, the lowest first."""
        needed = set(dims.symbols(size))
        for level, sizes in reversed(self.levels.items()):
            if level in needed:
                needed |= dims.symbols(*sizes)
        return [level for level in self.levels if level in needed]


def lay_out(
    schedule: Schedule, known: frozenset[Symbol], *, share: bool = True, alignment: int = ALIGNMENT
) -> Arena:
    """Without `share`, each value has a segment of exactly its size, which tests can fence."""
    known |= {THREADS}
    spans = lifetimes(schedule)
    early = {
        storage: span
        for storage, span in spans.items()
        if share and storage.home is Home.SCRATCH and dims.symbols(storage.size) <= known
    }
    levels = _Levels()
    offsets, size = _stack(early, levels, alignment)
    places = {storage: Place(0, offset) for storage, offset in offsets.items()}
    segments: list[_Segment] = []
    forever = -1, 1 + max((last for _, last in spans.values()), default=0)
    for storage, span in spans.items():
        if storage not in early:
            alone = storage.home is Home.GROWING or not share
            number = _take(segments, _typical(storage.size), forever if alone else span)
            places[storage] = Place(1 + number, None)
    return Arena(places, levels.named, (size, *(None for _ in segments)))


def _typical(size: Dim) -> float:
    sizes = defaultdict(lambda: _TYPICAL_SIZE, {THREADS: _TYPICAL_THREADS})
    return float(min(max(dims.evaluate(size, sizes), 1), 2**200))


class _Levels:
    """Names the maxima that cannot be simplified, which keeps every formula short."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[Dim, ...], Symbol] = {}

    @property
    def named(self) -> dict[Symbol, tuple[Dim, ...]]:
        return {symbol: sizes for sizes, symbol in self._symbols.items()}

    def highest(self, sizes: Iterable[Dim]) -> Dim:
        kept: list[Dim] = []
        for size in sizes:
            if not any(_plainly_at_most(size, other) for other in kept):
                kept = [*(other for other in kept if not _plainly_at_most(other, size)), size]
        if len(kept) <= 1:
            return kept[0] if kept else 0
        return self._symbols.setdefault(tuple(kept), Symbol(f"level{len(self._symbols)}"))


def _plainly_at_most(a: Dim, b: Dim) -> bool:
    return dims.bounds(b - a)[0] >= 0


def _stack(
    spans: Mapping[Storage, Span], levels: _Levels, alignment: int
) -> tuple[dict[Storage, Dim], Dim]:
    """Drops the values into the arena one by one. Gives their offsets, and the height it takes."""
    heights: list[Dim] = [0] * (1 + max((last for _, last in spans.values()), default=0))
    offsets = {}
    for storage in _from_the_bottom(spans):
        first, last = spans[storage]
        offsets[storage] = levels.highest(dict.fromkeys(heights[first : last + 1]))
        # A size in a branch that is not taken can be negative.
        size = levels.highest((dims.round_up(storage.size, alignment), 0))
        heights[first : last + 1] = [offsets[storage] + size] * (last + 1 - first)
    return offsets, levels.highest(dict.fromkeys(heights))


def _from_the_bottom(spans: Mapping[Storage, Span]) -> list[Storage]:
    """The values by typical offset, when the largest goes first into the lowest gap that fits."""
    sizes = {storage: _typical(storage.size) for storage in spans}
    largest_first = sorted(spans, key=lambda storage: -sizes[storage])
    firsts, lasts = np.array([spans[x] for x in largest_first], np.int64).reshape(-1, 2).T.copy()
    starts, ends = np.zeros((2, len(spans)))
    for n, storage in enumerate(largest_first):
        alive = np.flatnonzero((firsts[:n] <= lasts[n]) & (firsts[n] <= lasts[:n]))
        alive = alive[np.argsort(starts[alive])]
        floors = np.maximum.accumulate(np.append(0, ends[alive]))
        fits = np.append(starts[alive], np.inf) - floors >= sizes[storage]
        starts[n] = floors[fits.argmax()]
        ends[n] = starts[n] + sizes[storage]
    return [largest_first[n] for n in np.argsort(starts, kind="stable")]


@dataclass
class _Segment:
    typical: float = 0
    free_from: int = 0


def _take(segments: list[_Segment], typical: float, span: Span) -> int:
    """The free segment that has to grow least, and then wastes least. Or a new one."""
    first, last = span
    free = [number for number, segment in enumerate(segments) if segment.free_from <= first]
    if not free:
        segments.append(_Segment())
        free = [len(segments) - 1]
    number = min(free, key=lambda n: (max(typical - segments[n].typical, 0), segments[n].typical))
    segments[number] = _Segment(max(segments[number].typical, typical), last + 1)
    return number


def lifetimes(schedule: Schedule) -> dict[Storage, Span]:
    """The first and last step that needs each piece of scratch, in order of the first.

    Steps count from 1, as `steps.walk` gives them.
    """
    spans: dict[Storage, Span] = {}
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
    for swap in steps.walk(schedule.steps):
        if isinstance(swap, steps.Swap):
            starts, ends = zip(spans[swap.first], spans[swap.second], strict=True)
            spans[swap.first] = spans[swap.second] = min(starts), max(ends)
    return dict(sorted(spans.items(), key=lambda item: item[1][0]))
