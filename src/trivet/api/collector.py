"""Holds Python's cycle collector off while a model is compiled."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Saves walking the growing graph, and the rest of the process's heap, again and again.

    All that the block made is then still young, so one quick collection frees what it dropped.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(0)
