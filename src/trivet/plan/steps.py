"""What a plan is made of: storage, and the steps that use it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Guard, Node
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering
from trivet.plan.selection import Choice
from trivet.runtime.executable import Source


class Home(enum.Enum):
    INPUT = "input"
    STATE = "state"
    """An input that an output replaces."""
    OUTPUT = "output"
    CONSTANT = "constant"
    SCRATCH = "scratch"
    GROWING = "growing"
    """Scratch with a segment to itself, whose size a loop changes."""


@dataclass(frozen=True, eq=False)
class Storage:
    home: Home
    size: Dim
    """In bytes."""
    contents: Callable[[], Array] | None = None
    """Gives a constant's elements, in the order of memory."""


@dataclass(frozen=True)
class IndexUse:
    """A kernel's index check, in the words of the model."""

    origin: str
    source: Source | None
    extent: Dim


@dataclass(frozen=True, eq=False)
class Launch:
    lowering: Lowering
    choice: Choice
    group: Group
    buffers: tuple[Storage, ...]
    scratch: Storage | None
    """A share for each thread, of `scratch_stride` bytes."""
    scratch_stride: Dim
    checks: tuple[IndexUse, ...]


@dataclass(frozen=True)
class HostCall:
    node: Node
    operands: tuple[Storage, ...]
    results: tuple[Storage, ...]


@dataclass(frozen=True)
class Reserve:
    """Where scratch comes into use. If its size depends on data, this allocates it."""

    storage: Storage
    size: Dim


@dataclass(frozen=True)
class Check:
    guard: Guard


@dataclass(frozen=True)
class ReadSize:
    symbol: Symbol
    storage: Storage


@dataclass(frozen=True)
class SetSizes:
    """Gives symbols new values, all at once."""

    values: Mapping[Symbol, Dim]


@dataclass(frozen=True)
class Swap:
    """Exchanges two addresses. Each piece of storage then lives for as long as the other."""

    first: Storage
    second: Storage


@dataclass(frozen=True)
class Branch:
    flag: Storage
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True)
class Repeat:
    flag: Storage
    body: Sequence[Step]


@dataclass(frozen=True)
class Tally:
    """For a profile: adds the time since the last tally, and these amounts, to a ledger's entry.

    Both are given by address, so a plan that has one is never kept.
    """

    ledger: int
    entry: int
    operations: Dim
    traffic: Dim


Step: TypeAlias = (
    Launch | HostCall | Reserve | Check | ReadSize | SetSizes | Swap | Branch | Repeat | Tally
)


def nested(step: Step) -> tuple[Sequence[Step], ...]:
    if isinstance(step, Branch):
        return step.then, step.otherwise
    return (step.body,) if isinstance(step, Repeat) else ()


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for inner in nested(step):
            yield from walk(inner)


def with_blocks(step: Step, blocks: Sequence[Sequence[Step]]) -> Step:
    """The step with these in place of its `nested` ones."""
    if isinstance(step, Branch):
        return Branch(step.flag, *blocks)
    return Repeat(step.flag, *blocks) if isinstance(step, Repeat) else step


def touched(step: Step) -> tuple[Storage, ...]:
    """The storage that a step itself uses."""
    match step:
        case Launch():
            return step.buffers if step.scratch is None else (*step.buffers, step.scratch)
        case HostCall():
            return step.operands + step.results
        case Reserve() | ReadSize():
            return (step.storage,)
        case Swap():
            return step.first, step.second
        case Branch() | Repeat():
            return (step.flag,)
    return ()
