"""Finds the accesses to a buffer that nothing puts in order, whichever happens to run first.

Two accesses to an element race if they are not both reads or both atomic, and come from two
workgroups, or from two lanes with no barrier between. For each element and kind of access it is
enough to keep three stamps: the latest, one of another workgroup, and one of another lane since the
last barrier. If any access races with a later one, then one of these does.
"""

from __future__ import annotations

import enum
from collections import defaultdict

import numpy as np

from trivet.ir.dtypes import Array
from trivet.kir.interpreter.cohort import Cohort, Mask, active
from trivet.kir.nodes import Access, Buffer


class Kind(enum.Enum):
    READ = "read"
    WRITE = "written"
    ATOMIC = "changed atomically"


class _Rank(enum.Enum):
    LATEST = enum.auto()
    OTHER_LANE = enum.auto()
    OTHER_WORKGROUP = enum.auto()


class Races:
    """The stamps of shared memory name no workgroup. One set of them serves the whole cohort for as
    long as its workgroups all do the same, and from then on each has a column of its own.
    """

    def __init__(self, buffer: Buffer, length: int, cohort: Cohort) -> None:
        self._buffer, self._cohort, self._columns = buffer, cohort, 1
        self._shared = buffer.access is Access.SHARED
        self._stamps: dict[tuple[Kind, _Rank], Array] = defaultdict(
            lambda: np.zeros(length * self._columns, np.int64)
        )

    def written(self, places: Array) -> Array:
        cells = places * self._columns + self._cohort.slot if self._columns > 1 else places
        return np.asarray(self._stamps[Kind.WRITE, _Rank.LATEST][cells] != 0)

    def note(self, kind: Kind, places: Array, mask: Mask) -> None:
        cohort = self._cohort
        differ = (x is not None and x.shape[1] > 1 for x in (places, mask, cohort.since))
        if self._shared and self._columns < cohort.workgroups and any(differ):
            self._columns = cohort.workgroups
            self._stamps.update({n: x.repeat(self._columns) for n, x in self._stamps.items()})
        if self._columns > 1:
            places = places * self._columns + cohort.slot
        stamps = cohort.moment() | (cohort.lane if self._shared else cohort.party)
        cells, stamps, since = active(mask, places, stamps, cohort.since)
        for (other, _), kept in self._stamps.items():
            if other is not kind or kind is Kind.WRITE:
                self._refuse(cells, (kind, stamps), (other, kept[cells]), since)
        latest = self._stamps[kind, _Rank.LATEST]
        before, latest[cells] = latest[cells], stamps
        winners = latest[cells]
        if kind is Kind.WRITE:
            self._refuse(cells, (kind, winners), (kind, stamps), since)
            return
        for losers in (before, stamps):
            for rank, apart in self._apart(losers, winners, since).items():
                self._stamps[kind, rank][cells[apart]] = losers[apart]

    def _apart(self, earlier: Array, later: Array, since: Array) -> dict[_Rank, Array]:
        """Where two accesses are in no order, by the reason. None of the masks is empty."""
        if not earlier.any():
            return {}
        differences = (earlier ^ later) & ((1 << self._cohort.party_bits) - 1)
        if not differences.any():
            return {}
        found = {_Rank.OTHER_LANE: (differences != 0) & (earlier >= since)}
        if not self._shared:
            strangers = differences >= 1 << self._cohort.lane_bits
            found[_Rank.OTHER_WORKGROUP] = strangers & (earlier != 0)
        return {rank: apart for rank, apart in found.items() if apart.any()}

    def _refuse(
        self, cells: Array, later: tuple[Kind, Array], earlier: tuple[Kind, Array], since: Array
    ) -> None:
        cohort = self._cohort
        for apart in self._apart(earlier[1], later[1], since).values():
            position = apart.argmax()
            place, slot = divmod(int(cells[position]), self._columns)
            one, other = (cohort.stamped(int(x[position])) for _, x in (later, earlier))
            if self._shared:
                one, other = (x._replace(workgroup=cohort.first + slot) for x in (one, other))
            if one.workgroup != other.workgroup:
                fix = (
                    "give each workgroup elements of its own, or use atomics: no barrier joins them"
                )
            elif one.statement is other.statement and later[0] is earlier[0]:
                fix = "give each lane elements of its own, or use atomics"
            else:
                fix = "put a barrier between the two"
            raise cohort.fault(
                "a data race",
                f"{self._buffer.name}[{place}] is in a race, as it is {later[0].value} there "
                f"and {earlier[0].value} by {cohort.cited(other)}",
                fix,
                one,
                other,
            )
