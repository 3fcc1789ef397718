"""A kernel's statements, with when their values can be dropped and what a profile counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from trivet.kir import flow, nodes
from trivet.kir.faults import Path
from trivet.kir.flow import Name
from trivet.kir.nodes import Access, Block, Expr, Statement, Variable


class Step(NamedTuple):
    statement: Statement
    region: Path
    blocks: list[list[Step]]
    dead: list[Expr | Variable]
    """The values of its block that nothing wants after it."""


def prepare(body: Block, kept: Expr | None = None) -> list[Step]:
    region: Path = ()
    last_uses: dict[Name, tuple[int, Step]] = {}
    """By each live value: the depth of its block, and the latest step there that wants it."""
    enclosing: list[Step] = []

    def steps_of(block: Block) -> list[Step]:
        nonlocal region
        steps, own, depth = [], [], len(enclosing)
        for statement in block:
            if isinstance(statement, nodes.Region):
                region = statement.path
                continue
            steps.append(step := Step(statement, region, [], []))
            enclosing.append(step)
            made = flow.defined(statement)
            for name in (*flow.values_used(statement), made):
                if name in last_uses:
                    home = last_uses[name][0]
                    last_uses[name] = home, enclosing[home]
            if isinstance(made, Expr | Variable) and made not in last_uses and made is not kept:
                last_uses[made] = depth, step
                own.append(made)
            step.blocks.extend(map(steps_of, nodes.blocks(statement)))
            enclosing.pop()
        for value in own:
            last_uses.pop(value)[1].dead.append(value)
        return steps

    return steps_of(body)


@dataclass
class Counts:
    """The work of all lanes together."""

    statements: int = 0
    arithmetic: int = 0
    """Operations on one element each. Those of indices are left out."""
    loaded: int = 0
    """Bytes of the caller's buffers."""
    stored: int = 0
    scratch: int = 0
    """Bytes of shared and local memory, loaded or stored."""
    barriers: int = 0
    """One for each workgroup that passes one."""

    def add(self, statement: Statement, lanes: int, elements: int, workgroup_size: int) -> None:
        """`elements` are those that the lanes compute, or move."""
        self.statements += lanes
        if isinstance(statement, nodes.Let | nodes.Atomic):
            self.arithmetic += elements
        if isinstance(statement, nodes.Barrier):
            self.barriers += lanes // workgroup_size
        if isinstance(statement, nodes.Load | nodes.Store | nodes.Atomic):
            size = elements * statement.buffer.dtype.size
            loaded = 0 if isinstance(statement, nodes.Store) else size
            stored = 0 if isinstance(statement, nodes.Load) else size
            if statement.buffer.access in (Access.LOCAL, Access.SHARED):
                self.scratch += loaded + stored
            else:
                self.loaded += loaded
                self.stored += stored
