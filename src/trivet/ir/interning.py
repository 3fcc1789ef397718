"""Makes equal things one object, so that comparing or hashing one never looks inside it."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

_T = TypeVar("_T")

_instances: WeakValueDictionary[tuple[type, Hashable], object] = WeakValueDictionary()
_adding = threading.RLock()


def _unlock() -> None:
    """A forked child lacks the thread that may have been adding."""
    global _adding
    _adding = threading.RLock()


os.register_at_fork(after_in_child=_unlock)


class Interned(type):
    """A class that has one instance for equal arguments, for as long as anything uses it.

    A class whose arguments have defaults defines `identity`, to fill them in. An instance must
    not refer to itself: its arguments would outlive it by a collection, and theirs by another.
    """

    def __call__(cls: type[_T], *arguments: Any, **named: Any) -> _T:
        key = cls, cast(Interned, cls).identity(*arguments, **named)
        if (found := _instances.get(key)) is None:
            made = type.__call__(cls, *arguments, **named)
            with _adding:
                found = _instances.setdefault(key, made)
        return cast(_T, found)

    @staticmethod
    def identity(*arguments: Hashable) -> Hashable:
        return arguments
