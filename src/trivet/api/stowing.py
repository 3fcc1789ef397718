"""Trades a model that was given in memory for a copy in the cache, to hold its weights once."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from trivet.errors import ModelError
from trivet.frontends.contents import Contents, File, Held, can_keep_open
from trivet.runtime.cache import upkeep, writing
from trivet.runtime.cache.folder import Folder


def stowed(held: Held, folder: Folder, key: str) -> Contents:
    """The same bytes in a file, or as they are if there can be no such file."""
    if not can_keep_open():  # clearing the cache would lose the model
        return held
    name = f"{key}.source"
    if (copy := _opened(folder, name, held.digest)) is None:
        with suppress(OSError):
            writing.check_fits(folder, 3 * held.size)  # with room to spare for its packed weights
            with writing.Draft(folder) as draft:
                draft.write(held.data)
                draft.name(name)
            copy = _opened(folder, name, held.digest)
            upkeep.trim(folder)
    return copy or held


def _opened(folder: Folder, name: str, digest: str) -> File | None:
    with suppress(ModelError):
        if (file := File(Path(folder.file(name)), folder)).digest == digest:
            return file
    return None
