"""The registers and scratch of one call at a time, which are kept for the next while it pays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.runtime.executable import Segment
from trivet.runtime.native import address_of
from trivet.runtime.pool import ThreadPool
from trivet.runtime.table import SEGMENT_CAPACITY, SEGMENT_WANTED

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SLACK = 64 << 10
"""Bytes too few to be worth giving back."""


class Frame:
    _segments: Sequence[int] = ()
    """What `__del__` finds if there was no memory to finish `__init__`."""

    def __init__(
        self, first: NDArray[np.int64], segments: Sequence[Segment], pool: ThreadPool
    ) -> None:
        self.words = first.copy()
        self.registers: Any = self.words.data
        """The same words, through a view that is quicker to index."""
        self.sized_for: object = None
        """The call whose sizes the registers hold, if any."""
        self._address, self._release = address_of(self.words), pool.release
        self._segments = [segment.address for segment in segments]

    @property
    def held(self) -> int:
        return sum(self.registers[segment + SEGMENT_CAPACITY] for segment in self._segments)

    def trim(self) -> None:
        """Frees each segment of which no call since the last trim wanted as much as half."""
        registers = self.registers
        for segment in self._segments:
            wanted, registers[segment + SEGMENT_WANTED] = registers[segment + SEGMENT_WANTED], 0
            if registers[segment + SEGMENT_CAPACITY] > 2 * wanted + _SLACK:
                self._release(self._address, segment)

    def release(self) -> None:
        for segment in self._segments:
            self._release(self._address, segment)

    __del__ = release
