"""Works out which steps feed which, from the storage that they read and write."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from trivet.ir.dims import Symbol
from trivet.plan import steps
from trivet.plan.schedule import Schedule
from trivet.plan.steps import Step, Storage


@dataclass
class Stop:
    """A step that computes, or the head of a block of steps."""

    step: Step
    depth: int
    """How many blocks are around it."""
    head: str = ""
    """Which of "if", "else" and "while" it is, if any."""
    sources: set[int] = field(default_factory=set)
    """The stops that may have written what it reads. One that is not earlier is a turn ago."""
    inputs: set[int] = field(default_factory=set)
    """The model's inputs that it reads, by position."""
    outputs: set[int] = field(default_factory=set)
    sizes: list[Symbol] = field(default_factory=list)
    """Those that are read from its result."""


@dataclass(eq=False)
class _Origin:
    """Where the bytes in some storage may have come from."""

    stop: int | None = None
    input: int | None = None
    others: list[_Origin] = field(default_factory=list)

    def all(self) -> set[_Origin]:
        found, pending = {self}, [self]
        while pending:
            fresh = [other for other in pending.pop().others if other not in found]
            found.update(fresh)
            pending += fresh
        return found


def written(step: Step) -> tuple[Storage, ...]:
    if isinstance(step, steps.Launch):
        return step.buffers[-1:]
    return step.results if isinstance(step, steps.HostCall) else ()


def trace(schedule: Schedule) -> list[Stop]:
    """In the order of the plan."""
    stops: list[Stop] = []
    held = {storage: _Origin(input=n) for n, storage in enumerate(schedule.inputs)}
    reads: list[tuple[Stop, _Origin]] = []
    sizes: list[tuple[Symbol, _Origin]] = []

    def origin(storage: Storage) -> _Origin:
        return held.get(storage) or _Origin()

    def add(stop: Stop, operands: Iterable[Storage]) -> None:
        reads.extend((stop, origin(storage)) for storage in operands)
        held.update(dict.fromkeys(written(stop.step), _Origin(stop=len(stops))))
        stops.append(stop)

    def before(step: Step) -> dict[Storage, _Origin]:
        return {x: origin(x) for inner in steps.walk([step]) for x in steps.touched(inner)}

    def visit(sequence: Sequence[Step], depth: int) -> None:
        for step in sequence:
            match step:
                case steps.Launch(lowering, buffers=buffers):
                    add(Stop(step, depth), buffers if lowering.in_place else buffers[:-1])
                case steps.HostCall(operands=operands):
                    add(Stop(step, depth), operands)
                case steps.ReadSize(symbol, storage):
                    sizes.append((symbol, origin(storage)))
                case steps.Swap(first, second):
                    held[first], held[second] = origin(second), origin(first)
                case steps.Branch(flag, then, otherwise):
                    start = before(step)
                    add(Stop(step, depth, "if"), [flag])
                    visit(then, depth + 1)
                    taken = {x: held[x] for x in start if x in held}
                    held.update(start)
                    add(Stop(step, depth, "else"), [])
                    visit(otherwise, depth + 1)
                    held.update({x: _Origin(others=[held[x], one]) for x, one in taken.items()})
                case steps.Repeat(flag, body):
                    joins = {x: _Origin(others=[one]) for x, one in before(step).items()}
                    held.update(joins)
                    add(Stop(step, depth, "while"), [flag])
                    visit(body, depth + 1)
                    for storage, join in joins.items():
                        join.others.append(held[storage])
                    held.update(joins)

    def writers(one: _Origin) -> list[int]:
        return [x.stop for x in one.all() if x.stop is not None]

    visit(schedule.steps, 0)
    for stop, one in reads:
        stop.sources.update(writers(one))
        stop.inputs.update(x.input for x in one.all() if x.input is not None)
    for symbol, one in sizes:
        for writer in writers(one):
            stops[writer].sizes.append(symbol)
    for position, storage in enumerate(schedule.outputs):
        for writer in writers(origin(storage)):
            stops[writer].outputs.add(position)
    return stops
