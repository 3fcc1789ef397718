"""Packs weights straight into a block on disk, but for those that the model's other blocks have.

A block is its tensors, and at its very end an index of them and the length of that index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from trivet.runtime.cache import blocks
from trivet.runtime.cache.blocks import HUGE_PAGE
from trivet.runtime.cache.folder import WEIGHTS, Folder
from trivet.runtime.cache.writing import Draft, check_fits

Bytes = NDArray[np.uint8]
Place = tuple[str, int, int]
"""A block's name, an offset in it, and a length."""

_ROW = np.dtype([("digest", "V32"), ("offset", "<u8")])


def keep(
    folder: Folder, key: str, pieces: Sequence[tuple[int, Callable[[], NDArray[Any]]]]
) -> tuple[list[Place], list[Bytes]]:
    """Takes each tensor's padded size and a function that gives it, and calls one at a time.

    Gives where each now is, and its bytes there.
    """
    check_fits(folder, sum(room for room, _ in pieces))
    opened: dict[str, Bytes] = {}
    known: dict[bytes, tuple[str, int]] = {}
    for name in folder.names(key):
        if name.endswith(WEIGHTS) and (block := blocks.open_block(folder, name)) is not None:
            opened[name] = block
            known |= {digest: (name, offset) for digest, offset in _index(block)}
    with Draft(folder) as draft:
        writer, rows, found = _Writer(draft), [], []
        for room, contents in pieces:
            data = np.ascontiguousarray(contents()).reshape(-1).view(np.uint8)
            digest = blake3(f"{room} {data.size} ".encode()).update(data.data).digest()
            found.append((*known.get(digest, ("", writer.size)), data.size))
            if digest not in known:
                rows.append((digest, writer.size))
                writer.add(data, room)
        new = blocks.block_name(key, writer.finish(np.array(rows, _ROW))) if rows else ""
        if rows:
            opened[new] = blocks.mapped(draft.descriptor)
            draft.name(new)
    places = [(name or new, offset, size) for name, offset, size in found]
    return places, [opened[name][offset : offset + size] for name, offset, size in places]


def _index(block: Bytes) -> list[tuple[bytes, int]]:
    length = int.from_bytes(block[-8:].tobytes(), "little")
    rows: list[tuple[bytes, int]] = block[-8 - length : -8].view(_ROW).tolist()
    return rows


class _Writer:
    """Writes whole huge pages at a time. Only then does the system keep the file on huge pages."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._hasher, self._page = draft, blake3(), np.empty(HUGE_PAGE, np.uint8)
        self.size = 0

    def add(self, data: Bytes, room: int = 0) -> None:
        for part in data, np.zeros(max(room - data.size, 0), np.uint8):
            while part.size:
                start = self.size % HUGE_PAGE
                taken, part = part[: HUGE_PAGE - start], part[HUGE_PAGE - start :]
                self._page[start : start + taken.size] = taken
                self.size += taken.size
                if self.size % HUGE_PAGE == 0:
                    self._flush(HUGE_PAGE)

    def finish(self, rows: NDArray[Any]) -> str:
        """Gives the block's hash."""
        index = np.frombuffer(rows.tobytes() + rows.nbytes.to_bytes(8, "little"), np.uint8)
        if self.size >= HUGE_PAGE:
            self.add(index[:0], -(self.size + index.size) % HUGE_PAGE)
        self.add(index)
        self._flush(self.size % HUGE_PAGE)
        return self._hasher.hexdigest()

    def _flush(self, length: int) -> None:
        self._hasher.update(self._page[:length].data)
        self._draft.write(self._page[:length].data)
