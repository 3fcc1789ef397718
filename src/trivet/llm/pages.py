"""Hands out the pages of the KV cache, and remembers which prefixes they hold."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeAlias

from trivet.ops.paged import PAGE

_Key: TypeAlias = tuple[int, tuple[int, ...]]
_ROOT = -1


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Pages:
    """A page is free, or held by requests, or idle: held by none, but known to hold a prefix.

    A full page is known by the page before it and by its own tokens, compared in full, so there is
    no hash to collide. Whoever holds a page holds those before it, and gives them back last. So a
    page is evicted only after all that follow it, and no key names a page that has been reused.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._touched = 0
        """Pages from this one on were never written, so they take no memory. They go last."""
        self._free: list[int] = []
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()
        """The least recently used comes first."""
        self._known: dict[_Key, int] = {}
        self._keys: dict[int, _Key] = {}

    @property
    def used(self) -> int:
        return len(self._holders)

    @property
    def idle(self) -> int:
        return len(self._idle)

    @property
    def available(self) -> int:
        return self.count - len(self._holders)

    def take(self) -> int:
        """A page to write to. One must be available."""
        if self._free:
            page = self._free.pop()
        elif self._touched < self.count:
            page, self._touched = self._touched, self._touched + 1
        else:
            page, _ = self._idle.popitem(last=False)
            del self._known[self._keys.pop(page)]
        self._holders[page] = 1
        return page

    def find(self, tokens: Sequence[int], most: int) -> list[int]:
        """The known pages that hold the longest start of `tokens`, of `most` tokens at most."""
        found: list[int] = []
        for number in range(most // PAGE):
            if (page := self._known.get(_key(found, tokens, number))) is None:
                break
            found.append(page)
        return found

    def held(self, pages: Sequence[int]) -> int:
        return sum(page in self._holders for page in pages)

    def share(self, pages: Sequence[int]) -> None:
        for page in pages:
            self._holders[page] = self._holders.get(page, 0) + 1
            self._idle.pop(page, None)

    def publish(self, table: list[int], tokens: Sequence[int], number: int) -> None:
        """Makes a table's next full page known. A twin has the same bits, and takes its place."""
        key, own = _key(table, tokens, number), table[number]
        table[number] = page = self._known.setdefault(key, own)
        self._keys[page] = key
        if page != own:
            self.share([page])
            self.give_back([own])

    def give_back(self, table: Sequence[int]) -> None:
        for page in reversed(table):
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._keys:
                    self._idle[page] = None
                else:
                    self._free.append(page)


def _key(table: Sequence[int], tokens: Sequence[int], number: int) -> _Key:
    before = table[number - 1] if number else _ROOT
    return before, tuple(tokens[number * PAGE : (number + 1) * PAGE])
