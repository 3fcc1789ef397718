"""Writes an export's files, each whole or not at all, and never over anything else."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trivet.errors import ResourceError


@contextmanager
def replacing(marks: Mapping[Path, bytes], flag: str = "-o") -> Iterator[list[Path]]:
    """Gives a path to write in place of each, in a private folder. All are moved at the end.

    A file that exists must begin with its mark, so a model or a source file is never lost.
    """
    current = next(iter(marks))
    try:
        with ExitStack() as folders:
            moves = {}
            for current, mark in marks.items():
                _check_replaceable(current, mark, flag)
                final = Path(os.path.realpath(current))
                folder = tempfile.TemporaryDirectory(prefix=".trivet-", dir=final.parent)
                moves[current] = Path(folders.enter_context(folder)) / current.name, final
            current = next(iter(marks))
            yield [draft for draft, _ in moves.values()]
            for draft, _ in moves.values():
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            for draft, final in moves.values():
                draft.replace(final)
    except OSError as error:
        raise ResourceError(
            f"{str(current)!r} cannot be written: {error.strerror}.\n"
            f"Fix: check that its folder exists and has room, or give {flag} another path."
        ) from None


def _check_replaceable(path: Path, mark: bytes, flag: str) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(mark)) in (b"", mark):
                return
    raise ResourceError(
        f"{str(path)!r} exists, and is not the kind of file that this export would write there.\n"
        f"Fix: give {flag} another file's name, or move that one away."
    )
