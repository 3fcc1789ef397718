"""A hash of trivet's own source, so that code is only run by the trivet that would make it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from blake3 import blake3

_ROOT = __file__.rsplit(os.sep, 3)[0]


def edition() -> str | None:
    """Equal for equal source, wherever it is installed. None if the source cannot be read."""
    hasher = blake3()
    try:
        if __file__ not in (paths := sorted(_modules(_ROOT))):  # it is frozen into a program
            return None
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                hasher.update(os.fsencode(path[len(_ROOT) :]) + b"\0")
                while piece := os.read(descriptor, 1 << 16):
                    hasher.update(piece)
            finally:
                os.close(descriptor)
    except OSError:
        return None
    return hasher.hexdigest()


def _modules(folder: str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "__pycache__"))]
    for entry in entries:
        if entry.is_dir():
            yield from _modules(entry.path)
        elif entry.name.endswith((".py", ".pyc")):
            yield entry.path


IMPORTED = edition()
"""That of the source as this process found it, which an upgrade may change while it runs."""
