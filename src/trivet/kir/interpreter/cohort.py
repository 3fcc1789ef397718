"""The workgroups that run side by side, and the faults that name one of their lanes.

Every array has three axes: the lane, the workgroup and the element of a vector. An axis along which
nothing changes is 1 long, so what many lanes have in common is worked out once.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from trivet.ir.dtypes import Array
from trivet.kir.faults import KernelError, cited
from trivet.kir.nodes import Kernel, Statement

Mask: TypeAlias = "Array | None"
"""Which lanes take part. None is all of them."""


class Party(NamedTuple):
    """A lane at a statement."""

    workgroup: int
    lane: int
    statement: Statement


class KernelFault(KernelError):
    """The kernel left a buffer, read what nobody wrote, or had a data race."""

    def __init__(self, message: str, *parties: Party) -> None:
        super().__init__(message, *(party.statement for party in parties))
        self.workgroup = parties[0].workgroup if parties else None
        self.lane = parties[0].lane if parties else None


class CheckFailed(Exception):
    """The kernel reached a `Fail` statement."""

    def __init__(self, check: int, found: int) -> None:
        super().__init__(check, found)
        self.check, self.found = check, found


class Cohort:
    """It also stamps each access to memory with its moment, workgroup and lane, in one integer.

    Later stamps are greater, and 0 is nobody's.
    """

    statement: Statement
    """The one that is running."""

    def __init__(self, kernel: Kernel, grid: int) -> None:
        self.kernel = kernel
        self.lane = np.arange(kernel.lanes).reshape(-1, 1, 1)
        self.lane_bits = (kernel.lanes - 1).bit_length()
        self.party_bits = self.lane_bits + max(grid - 1, 0).bit_length()
        self._history: list[Statement] = []
        self.begin(0, 1)

    def begin(self, first: int, count: int) -> None:
        self.first, self.workgroups = first, count
        self.slot = np.arange(count).reshape(1, -1, 1)
        """Each workgroup's place in the cohort."""
        self.party = (first + self.slot) << self.lane_bits | self.lane
        self.since = self._next_moment()
        """Where the stamps start that no barrier of a workgroup has followed."""

    def moment(self) -> int:
        """The top of the stamps of the running statement."""
        self._history.append(self.statement)
        return len(self._history) << self.party_bits

    def meet(self, mask: Mask) -> None:
        """At a barrier."""
        if mask is None:
            self.since = self._next_moment()
            return
        arrived = mask.any(0, keepdims=True)
        if (absent := arrived & ~mask).any():
            raise self.fault(
                "a divergent barrier",
                "this lane does not reach it, and others of its workgroup do",
                "move the barrier out of the condition or loop that depends on the lane",
                self.earliest(absent)[0],
            )
        self.since = np.where(arrived, self._next_moment(), self.since)

    def _next_moment(self) -> Array:
        return np.full((1, 1, 1), (len(self._history) + 1) << self.party_bits)

    def earliest(self, chosen: Array, *arrays: Array | float) -> tuple[Party, list[int]]:
        """The first chosen lane of the first workgroup with one, and what the arrays have there."""
        chosen, *spread = (x.swapaxes(0, 1) for x in np.broadcast_arrays(chosen, *arrays))
        slot, lane, _ = place = np.unravel_index(chosen.argmax(), chosen.shape)
        party = Party(self.first + int(slot), int(lane), self.statement)
        return party, [int(array[place]) for array in spread]

    def stamped(self, stamp: int) -> Party:
        moment, party = divmod(stamp, 1 << self.party_bits)
        return Party(*divmod(party, 1 << self.lane_bits), self._history[moment - 1])

    def cited(self, party: Party) -> str:
        statement = cited(party.statement, self.kernel.body)
        return f"lane {party.lane} of workgroup {party.workgroup}, at {statement}"

    def fault(self, kind: str, problem: str, fix: str = "", *parties: Party) -> KernelFault:
        where = f" in {self.cited(parties[0])}" if parties else ""
        message = f"kernel '{self.kernel.name}' has {kind}{where}: {problem}."
        return KernelFault(f"{message}\nFix: {fix}." if fix else message, *parties)


def both(mask: Mask, chosen: Array) -> Array:
    return chosen if mask is None else mask & chosen


def active(mask: Mask, *arrays: Array) -> list[Array]:
    """The elements of each array that take part, flat and in step with each other."""
    if mask is None:
        return [array.ravel() for array in np.broadcast_arrays(*arrays)]
    chosen, *spread = np.broadcast_arrays(mask, *arrays)
    return [array[chosen] for array in spread]
