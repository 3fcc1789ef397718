"""What holds for the whole process while one of its threads compiles."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

from trivet.runtime.native import trim_heap

_P = ParamSpec("_P")
_T = TypeVar("_T")
_REMEMBERED = 1 << 15

# A child that was forked during a compile would inherit LLVM's locks, held. This is the only lock
# that a fork waits for: with two, it could take them in the opposite order to the compiler.
_lock = threading.RLock()
_open = False
_forgetters: list[Callable[[], None]] = []
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def remembered(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps a pure function's latest results, until a compile ends."""
    cached = lru_cache(_REMEMBERED)(function)
    _forgetters.append(cached.cache_clear)
    return cast("Callable[_P, _T]", cached)


@contextmanager
def compiling() -> Iterator[None]:
    """Other compiles, forks and the cycle collector wait until the block ends. Blocks may nest.

    The collector would walk the growing graph again and again. As it is, all that the block made
    is still young at the end, so one quick collection frees what it dropped.
    """
    global _open
    with _lock:
        if _open:
            yield
            return
        collects = gc.isenabled()
        try:
            _open = True
            gc.disable()
            yield
        finally:
            _open = False
            for forget in _forgetters:
                forget()
            if collects:
                gc.enable()
            gc.collect(0)
            trim_heap()
