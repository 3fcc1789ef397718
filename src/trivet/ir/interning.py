"""Makes equal things one object, so that comparing or hashing one never looks inside it."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

_T = TypeVar("_T")

_instances: WeakValueDictionary[Hashable, object] = WeakValueDictionary()
_adding = threading.RLock()
os.register_at_fork(
    before=_adding.acquire, after_in_parent=_adding.release, after_in_child=_adding.release
)


class Interned(type):
    """A class that has one instance for equal arguments, for as long as anything uses it.

    A class whose arguments have defaults defines `identity`, to fill them in.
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
