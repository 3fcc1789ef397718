"""What advances at each turn of a loop: its counter, and the addresses that follow from it.

This is strength reduction. LLVM's own would take a third of its time, so each induction passes
through a `freeze`, which costs no instruction and hides it from LLVM.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.kir import nodes
from trivet.kir.nodes import Buffer
from trivet.targets.llvm.writer import Writer

_BUSY = 4
"""A stream with this many accesses pays for its own pointer, as indexed ones decode more slowly."""
_HOT = ', !prof !{!"branch_weights", i32 1000, i32 1}'
"""Says that a loop turns often, so that the register allocator spills outside it."""


class _Stream(NamedTuple):
    """Elements that are evenly spaced from turn to turn."""

    pointer: str
    size: int
    first: Dim
    step: Dim
    """In bytes."""


class _Induction(NamedTuple):
    name: str
    type: str
    first: str
    step: Dim
    following: str
    frozen: str


class Inductions:
    """Those of one loop. It is made in the loop's own scope, and advanced after its body."""

    def __init__(self, w: Writer, loop: nodes.Loop) -> None:
        self._w, self._loop, self._depth = w, loop, w.depth
        self._innermost = not any(isinstance(s, nodes.LOOPS) for s in nodes.walk(loop.body))
        self.hint = _HOT if self._innermost else ""
        self._counter = w.name()
        self._parts: dict[Dim, tuple[Dim, Dim, Dim]] = {}
        self._streams: dict[_Stream, str] = {}
        self._accesses: Counter[_Stream] = Counter()
        self._inductions: list[_Induction] = []
        self._derived: list[str] = []
        w.define(loop.counter, self._counter)

    def follow(self, pointer: str, buffer: Buffer, index: Dim) -> tuple[str, Dim]:
        """The same element, from a pointer that takes over the part that advances evenly."""
        if not self._innermost or self._loop.counter not in dims.symbols(index):
            return pointer, index
        displacement = dims.constant_term(index)
        if (moving := index - displacement) not in self._parts:
            self._parts[moving] = self._split(moving)
        first, slope, rest = self._parts[moving]
        stream = _Stream(pointer, buffer.dtype.size, first, slope * buffer.dtype.size)
        if stream not in self._streams:
            self._streams[stream] = self._w.name()
        self._accesses[stream] += 1
        return self._streams[stream], rest + displacement

    def advance(self) -> str:
        """Ends a turn, and gives the condition for another."""
        w, loop = self._w, self._loop
        sharing = Counter(s.step for s, count in self._accesses.items() if count < _BUSY)
        offsets = {step: w.name() for step, count in sharing.items() if count > 1 and step != 0}
        for step, name in offsets.items():
            self._add(name, "i64", "0", step)
        for stream, name in self._streams.items():
            start = f"getelementptr i{8 * stream.size}, ptr {stream.pointer}"
            first = w.value(f"{start}, i64 {w.index(stream.first)}", self._depth - 1)
            if stream.step == 0 or (stream.step in offsets and self._accesses[stream] < _BUSY):
                offset = offsets.get(stream.step, 0)
                self._derived.append(f"{name} = getelementptr i8, ptr {first}, i64 {offset}")
            else:
                self._add(name, "ptr", first, stream.step)
        # A step that is not a number may be 0. Any other can count the turns, and save a register.
        counts = next((x for x in self._inductions if isinstance(x.step, int)), None)
        if counts is None or w.was_read(loop.counter):
            counts = self._add(self._counter, "i64", w.index(loop.start), 1)
            end = w.index(loop.stop)
        else:
            end = w.index(way := counts.step * (loop.stop - loop.start))
            if counts.type == "ptr":
                end = w.value(self._moved("ptr", counts.first, way), self._depth - 1)
        return w.value(f"icmp ne {counts.type} {counts.following}, {end}")

    def head(self, outside: str, latch: str) -> list[str]:
        """What follows the other phis of the loop's first block."""
        phis = [
            f"{x.name} = phi {x.type} [{x.first}, %{outside}], [{x.frozen}, %{latch}]"
            for x in self._inductions
        ]
        return phis + self._derived

    def _split(self, index: Dim) -> tuple[Dim, Dim, Dim]:
        """Where its even part starts, how far that goes in a turn, and the rest."""
        counter = self._loop.counter
        even = dims.from_terms(term for term in dims.terms(index) if self._is_even(term[0]))
        slope = dims.slope(even, counter)
        assert slope is not None
        first = even + slope * (self._loop.start - counter)
        displacement = dims.constant_term(first)
        return first - displacement, slope, index - even + displacement

    def _is_even(self, monomial: dims.Monomial) -> bool:
        changing = [atom for atom in monomial if self._w.depth_of(atom) >= self._depth]
        return changing in ([], [self._loop.counter])

    def _add(self, name: str, type: str, first: str, step: Dim) -> _Induction:
        following = self._w.value(self._moved(type, name, step))
        frozen = self._w.value(f"freeze {type} {following}")
        self._inductions.append(_Induction(name, type, first, step, following, frozen))
        return self._inductions[-1]

    def _moved(self, type: str, value: str, by: Dim) -> str:
        how = f"getelementptr i8, ptr {value}, i64" if type == "ptr" else f"add i64 {value},"
        return f"{how} {self._w.index(by)}"
