"""Makes a plan tally the time and the work of each of its steps as it runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from trivet.ir.graph import Role
from trivet.plan import steps
from trivet.plan.plan import Layout, describe_steps
from trivet.plan.work import Work, work_of
from trivet.runtime.report import PlanStep

_ENTRY = ("nanoseconds", "runs", "operations", "traffic")


@dataclass(frozen=True)
class Account:
    step: PlanStep
    kind: str
    """The op that its kernel is built around."""
    node: str
    """The model's name for that op, or else for the step's last node."""
    work: Work


class Ledger:
    """Has an account for each step of the last layout that it was given. One call at a time.

    The step loop does the sums, since it alone knows how often a step ran, and at which sizes.
    """

    def __init__(self) -> None:
        self.accounts: list[Account] = []
        self._clock = np.zeros(1, np.int64)
        self._books: list[NDArray[np.int64]] = []
        """One for each layout, as its code may run for as long as this object lives."""

    def instrument(self, layout: Layout) -> Layout:
        sequence = layout.schedule.steps
        timed = [s for s in steps.walk(sequence) if isinstance(s, steps.Launch | steps.HostCall)]
        self.accounts = list(map(_account, timed, describe_steps(sequence)))
        self._books.append(book := np.zeros((1 + len(timed), len(_ENTRY)), np.int64))
        start, *tallies = (
            steps.Tally(
                self._clock.ctypes.data, book[i:].ctypes.data, work.operations, work.traffic
            )
            for i, work in enumerate([Work(), *(account.work for account in self.accounts)])
        )
        tallied = [start, *_followed_by(sequence, iter(tallies))]
        return replace(layout, schedule=replace(layout.schedule, steps=tallied))

    def take(self) -> NDArray[np.int64]:
        """Each account's nanoseconds, runs, operations and traffic since this was last called."""
        book = self._books[-1]
        entries = book[1:].copy()
        book.fill(0)
        return entries


def heading(step: steps.Launch | steps.HostCall, described: PlanStep) -> tuple[str, str]:
    """An account's `kind` and `node`."""
    last = described.nodes[-1] if described.nodes else ""
    if isinstance(step, steps.HostCall):
        return described.ops[0], last
    if anchor := step.group.anchor:
        return anchor.op.name, anchor.origins[0] if anchor.origins else last
    computes = any(node.op.role is Role.ELEMENTWISE for node in step.group.graph.nodes)
    return "elementwise" if computes else "copy", last


def _account(step: steps.Launch | steps.HostCall, described: PlanStep) -> Account:
    work = work_of(step) if isinstance(step, steps.Launch) else Work()
    return Account(described, *heading(step, described), work)


def _followed_by(
    sequence: Sequence[steps.Step], tallies: Iterator[steps.Tally]
) -> list[steps.Step]:
    made: list[steps.Step] = []
    for step in sequence:
        made.append(steps.with_blocks(step, [_followed_by(x, tallies) for x in steps.nested(step)]))
        if isinstance(step, steps.Launch | steps.HostCall):
            made.append(next(tallies))
    return made
