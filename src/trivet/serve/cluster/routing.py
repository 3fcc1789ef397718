"""Chooses a request's replica, by how busy each is and how much of the prompt it has seen."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Protocol, TypeVar

from trivet.ops.paged import PAGE

_COMPANY = 64
"""What it costs to share steps with one more request, in tokens of a prompt."""
_LEAD = 8
"""The most requests by which a prefix may put one replica ahead. Then another learns it too."""


def page_keys(tokens: Sequence[int]) -> list[int]:
    """For each full page, a hash of all up to its end. A collision costs time, and no more."""
    keys, key = [], 0
    for start in range(0, len(tokens) - PAGE + 1, PAGE):
        keys.append(key := hash((key, *tokens[start : start + PAGE])))
    return keys


class Prefixes:
    """A guess at a replica's prefix cache, from what it was sent."""

    def __init__(self, pages: int) -> None:
        self._pages = pages
        self._keys: OrderedDict[int, None] = OrderedDict()

    def add(self, keys: Sequence[int]) -> None:
        for key in reversed(keys):  # so that a text is forgotten from its end
            self._keys[key] = None
            self._keys.move_to_end(key)
        while len(self._keys) > self._pages:
            self._keys.popitem(last=False)

    def tokens(self, keys: Sequence[int]) -> int:
        """How many of a text's first tokens it has."""
        return PAGE * next((n for n, key in enumerate(keys) if key not in self._keys), len(keys))


class Candidate(Protocol):
    @property
    def load(self) -> int: ...

    @property
    def prefixes(self) -> Prefixes: ...


_C = TypeVar("_C", bound=Candidate)


def choose(candidates: Sequence[_C], keys: Sequence[int]) -> _C:
    """The first of those that cost least."""
    most = min(each.load for each in candidates) + _LEAD
    near = [each for each in candidates if each.load < most]
    return min(near, key=lambda each: _COMPANY * each.load - each.prefixes.tokens(keys))
