"""Keeps a cache folder within its size, and empties it. Only files with our names are touched."""

from __future__ import annotations

import fcntl
import os
import re
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from trivet.runtime.cache.folder import KEY_LENGTH, SPECIAL, WEIGHTS, Folder
from trivet.runtime.cache.writing import LOCK, PARTIAL

MOST_FILES = 4096
"""Each compile looks at them all."""
_OURS = re.compile(rf"(?P<key>[0-9a-f]{{{KEY_LENGTH}}})\.([a-z0-9]+\.)*(?P<kind>[a-z]+)")
_UNLOCKED_FOR = 60
"""The seconds that an empty draft is given to take its lock."""


class Item(NamedTuple):
    name: str
    key: str
    kind: str
    size: int
    used: float


def items(folder: Folder) -> list[Item]:
    found = []
    for name in folder.names():
        if parts := _OURS.fullmatch(name):
            with suppress(OSError):
                if stat.S_ISREG((status := os.lstat(folder.file(name))).st_mode):
                    key, kind = parts.group("key", "kind")
                    found.append(Item(name, key, kind, status.st_size, status.st_mtime))
    return found


def trim(folder: Folder) -> None:
    """Removes what killed writers left, and then the models that were used longest ago.

    A process that has mapped a removed file keeps it.
    """
    if not folder.is_writable():
        return
    kept = []
    for item in items(folder):
        if item.kind == PARTIAL:
            with suppress(OSError):
                _remove_abandoned(folder, item)
        elif item.name != LOCK:
            kept.append(item)
    size, count = sum(item.size for item in kept), len(kept)
    for item in () if folder.shipping else _least_needed_first(kept):
        if size <= folder.limit and count <= MOST_FILES:
            return
        with suppress(OSError):
            _remove(folder, item)
            size, count = size - item.size, count - 1


def _least_needed_first(kept: list[Item]) -> list[Item]:
    """A model's specialized variants and their constants must not push out what all calls need."""
    latest = {item.key: item.used for item in sorted(kept, key=lambda item: item.used)}
    blocks = sorted((item for item in kept if item.kind == WEIGHTS), key=lambda item: item.size)
    largest = {block.key: block for block in blocks}

    def need(item: Item) -> tuple[float, str, bool, float]:
        extra = item.kind in (SPECIAL, WEIGHTS) and item is not largest.get(item.key)
        return latest[item.key], item.key, not extra, item.used

    return sorted(kept, key=need)


def clear(folder: Folder) -> list[Item]:
    """Gives what it removed, which is all but the drafts that are being written."""
    removed = []
    for item in items(folder):
        if (_remove_abandoned if item.kind == PARTIAL else _remove)(folder, item):
            removed.append(item)
    return removed


def _remove(folder: Folder, item: Item) -> bool:
    with suppress(FileNotFoundError):
        os.unlink(folder.file(item.name))  # noqa: PTH108
    return True


def _remove_abandoned(folder: Folder, draft: Item) -> bool:
    if not draft.size and time.time() - draft.used < _UNLOCKED_FOR:
        return False
    try:
        with open(folder.file(draft.name), "rb") as file:  # noqa: PTH123
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return False
    return _remove(folder, draft)
