"""A buffer's elements, which many lanes read and write at once, with every access checked."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trivet.ir.dtypes import Array
from trivet.kir import semantics
from trivet.kir.interpreter.cohort import Cohort, Mask, active, both
from trivet.kir.interpreter.races import Kind, Races
from trivet.kir.nodes import Access, Buffer


class Memory:
    """Scratch is a table, with a row for each element and a column for each owner."""

    def __init__(self, buffer: Buffer, array: Array, cohort: Cohort) -> None:
        self._buffer, self._array, self._cohort = buffer, array, cohort
        self._column = np.zeros((1, 1, 1), np.int64)
        if buffer.access is Access.SHARED:
            self._column = cohort.slot
        elif buffer.access is Access.LOCAL:
            self._column = cohort.lane * cohort.workgroups + cohort.slot
        self._length = array.size // self._column.size
        self._races = Races(buffer, self._length, cohort)
        self._filled = np.zeros(array.size if buffer.access is Access.LOCAL else 0, bool)

    def load(self, places: Array, mask: Mask) -> Array:
        """A lane that takes no part gets any value."""
        places = self._inside(places, mask)
        self._note(Kind.READ, places, mask)
        if self._buffer.access is Access.SHARED and places.shape[1:] == (1, 1):
            return self._array.reshape(self._length, -1, 1).take(places.ravel(), 0)
        return self._array.take(self._cells(places))

    def store(self, places: Array, values: Array, mask: Mask) -> None:
        self._note(Kind.WRITE, self._inside(places, mask), mask)
        if self._buffer.access is Access.SHARED and places.shape[1:] == (1, 1) and mask is None:
            self._array.reshape(self._length, -1, 1)[places.ravel()] = values
            return
        cells, values = active(mask, self._cells(places), values)
        self._array[cells] = values
        if self._buffer.access is Access.LOCAL:
            self._filled[cells] = True

    def atomic(self, op: str, places: Array, values: Array, mask: Mask) -> Array:
        """The lanes take their turns by workgroup, and then by number."""
        party = self._cohort.party
        self._note(Kind.ATOMIC, self._inside(places, mask), mask)
        numbers = np.arange(party.size).reshape(party.shape)
        cells, values, turns, numbers = active(mask, self._cells(places), values, party, numbers)
        order = np.lexsort((turns, cells))
        cells, values = cells[order], values[order]
        join = semantics.OPS[op].evaluate if op != "exchange" else lambda _, new: new
        before = self._array[cells]
        after = join(before, _running(join, cells, values))
        follows = cells[1:] == cells[:-1]
        before[1:][follows] = after[:-1][follows]
        last = np.append(~follows, True)
        self._array[cells[last]] = after[last]
        found = np.zeros(party.shape, self._array.dtype)
        found.flat[numbers[order]] = before
        return found

    def check_written(self) -> None:
        if self._buffer.access is not Access.WRITE:
            return
        if not (written := self._races.written(np.arange(self._length))).all():
            raise self._cohort.fault(
                "an uninitialized output",
                f"{self._buffer.name}[{written.argmin()}] is never written",
                "store every element, or give the buffer an access that keeps its contents",
            )

    def _cells(self, places: Array) -> Array:
        return places if self._column.size == 1 else places * self._column.size + self._column

    def _inside(self, places: Array, mask: Mask) -> Array:
        """With 0 for those that are outside and not used. Some lane must take part."""
        if places.view(np.uint64).max() < self._length:
            return places
        outside = places.view(np.uint64) >= self._length
        if (wrong := both(mask, outside)).any():
            party, (place,) = self._cohort.earliest(wrong, places)
            raise self._cohort.fault(
                "an out-of-bounds access",
                f"{self._buffer.name}[{place}] is out of bounds, as its length is {self._length}",
                "correct the index, or put the access under a condition that tests it",
                party,
            )
        return np.where(outside, 0, places)

    def _note(self, kind: Kind, places: Array, mask: Mask) -> None:
        access = self._buffer.access
        if kind is not Kind.WRITE and access is not Access.READ and access is not Access.UPDATE:
            local = access is Access.LOCAL
            filled = self._filled[self._cells(places)] if local else self._races.written(places)
            if not filled.all() and (wrong := both(mask, ~filled)).any():
                party, (place,) = self._cohort.earliest(wrong, places)
                if_shared = "" if local else ", and pass a barrier if another lane does"
                raise self._cohort.fault(
                    "an uninitialized read",
                    f"{self._buffer.name}[{place}] is read before it is written",
                    f"store to it first{if_shared}",
                    party,
                )
        if access is not Access.READ and access is not Access.LOCAL:
            self._races.note(kind, places, mask)


def _running(join: Callable[..., Array], cells: Array, values: Array) -> Array:
    """Each value, joined to those before it that have its cell. Equal cells lie side by side."""
    reach = 1
    while (same := cells[reach:] == cells[:-reach]).any():
        values[reach:] = np.where(same, join(values[:-reach], values[reach:]), values[reach:])
        reach *= 2
    return values
