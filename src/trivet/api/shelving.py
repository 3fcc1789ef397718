"""Puts one compile's result into a cache folder."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from trivet.api.origin import Origin
from trivet.api.shelf import Shelf
from trivet.api.variant import Compiled
from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.plan.isa import Isa
from trivet.plan.weights import Keeper, Piece, in_memory
from trivet.runtime.cache import edition, upkeep, vault, writing
from trivet.runtime.cache.encoding import encode
from trivet.runtime.cache.folder import USUAL, Folder


def shelf_of(source: Origin, folder: Folder) -> Shelf:
    source.learn(folder)
    key = source.key()
    assert key is not None
    return Shelf(folder, key)


def shelve(
    source: Origin,
    shelf: Shelf,
    isa: Isa,
    compile: Callable[[Keeper], Compiled],
    spare: Keeper = in_memory,
    *,
    usual: bool,
) -> Compiled:
    """Compiles, with the weights going straight to disk. If it refuses them, `spare` has them."""
    folder = shelf.folder
    places: list[vault.Place] | None = []

    def keeper(pieces: Sequence[Piece]) -> list[Array]:
        nonlocal places
        try:
            places, arrays = vault.keep(folder, shelf.key, pieces)
        except OSError as error:
            places = None
            _give_up(folder, error)
            return spare(pieces)
        return arrays

    try:
        compiled = compile(keeper)
        source.confirm()
        if places is not None:
            name = shelf.name(isa, USUAL) if usual else shelf.special_name(isa, compiled.interface)
            write(folder, name, map(encode, _sections(compiled, places)))
    finally:
        upkeep.trim(folder)
    return compiled


def write(folder: Folder, name: str, sections: Iterable[bytes]) -> None:
    if edition.edition() != edition.IMPORTED:
        _give_up(folder, OSError("trivet's source has changed since this process imported it"))
        return
    try:
        writing.write(folder, name, *sections)
    except (OSError, ValueError) as error:  # the latter is from encoding
        _give_up(folder, error)


def _sections(compiled: Compiled, places: Sequence[vault.Place]) -> Sequence[object]:
    spans: dict[str, list[list[int]]] = {}
    if (executable := compiled.executable) is not None:
        for register, (block, *span) in zip(executable.constants, places, strict=True):
            spans.setdefault(block, []).append([register, *span])
        executable = executable._replace(constants={})
    return compiled.interface, (executable, spans), compiled.plan


def _give_up(folder: Folder, error: Exception) -> None:
    """Only a folder that is being shipped must have it all."""
    reason = getattr(error, "strerror", None) or str(error)
    if folder.shipping:
        raise ResourceError(
            f"the model cannot be written to {str(folder.path)!r}: {reason}.\n"
            f"Fix: name a folder that can be written, and has room."
        ) from None
    _warn_once(str(folder.path), reason)


@cache
def _warn_once(path: str, reason: str) -> None:
    logging.getLogger("trivet").warning(
        "trivet cannot keep compiled code in %r: %s. The next start will compile it again. "
        "Set TRIVET_CACHE to another folder, or to off.",
        path,
        reason,
    )
