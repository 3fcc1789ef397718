"""Strings and containers, which machine code knows only by number.

A string is its number in a table of the call's own, so kernels move and compare tensors of strings
as integers. A sequence or a map is a handle, which only host steps can open.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.errors import ResourceError

_OVERHEAD = 128
"""The bytes that Python spends on an object, roughly."""


class Objects:
    """The strings and containers of one call. The model's own strings have the first numbers."""

    def __init__(self, texts: Mapping[str, int], limit: int) -> None:
        self._given, self._numbers = texts, dict[str, int]()
        self._texts: list[str] | None = None
        self._items: list[Any] = []
        self._limit, self._held = limit, 0

    def numbers(self, texts: Iterable[str], shape: Sequence[int]) -> NDArray[np.int64]:
        return np.array([self._number(text) for text in texts], np.int64).reshape(shape)

    def texts(self, numbers: NDArray[np.int64]) -> NDArray[np.object_]:
        if self._texts is None:
            self._texts = [*self._given, *self._numbers]
        return np.array([self._texts[n] for n in numbers.flat], object).reshape(numbers.shape)

    def keep(self, item: Any, size: int = 0) -> NDArray[np.int64]:
        """A handle for `item`, which holds `size` bytes that no other item does."""
        self.charge(size)
        self._items.append(item)
        return np.array(len(self._items) - 1, np.int64)

    def __getitem__(self, handle: NDArray[np.int64]) -> Any:
        return self._items[handle.item()]

    def charge(self, size: int) -> None:
        self._held += size + _OVERHEAD
        if self._held > self._limit:
            raise ResourceError(
                f"this call's strings and sequences need more than the {self._limit:,} bytes that "
                f"it may use.\nFix: raise memory_limit, or pass less data."
            )

    def _number(self, text: str) -> int:
        number = self._given.get(text, self._numbers.get(text))
        if number is None:
            self.charge(len(text))
            number = self._numbers[text] = len(self._given) + len(self._numbers)
            if self._texts is not None:
                self._texts.append(text)
        return number


class Tensors:
    """A sequence that never changes. Appending shares the list, so a loop of appends is linear."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._length = items, len(items)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        return self._items[position]

    def copy(self) -> list[Any]:
        return self._items[: self._length]

    def appended(self, item: Any) -> Tensors:
        items = self._items if len(self._items) == self._length else self.copy()
        items.append(item)
        return Tensors(items)
