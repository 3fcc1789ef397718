"""Lays a plan's constants out in memory, as its kernels want them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trivet.ir import dims
from trivet.ir.dtypes import Array
from trivet.plan.arena import ALIGNMENT
from trivet.plan.steps import Storage
from trivet.runtime import native

Piece = tuple[int, Callable[[], Array]]
"""The bytes that a tensor is to have, padding included, and a function that gives its elements."""
Keeper = Callable[[Sequence[Piece]], list[Array]]
"""Finds the pieces a home, and gives the bytes of each there."""


def pack(constants: Mapping[int, Storage], keeper: Keeper) -> dict[int, Array]:
    pieces = []
    for storage in constants.values():
        assert storage.contents is not None
        pieces.append((dims.evaluate(dims.round_up(storage.size, ALIGNMENT), {}), storage.contents))
    return dict(zip(constants, keeper(pieces), strict=True))


def in_memory(pieces: Sequence[Piece], shared: Sequence[Array] = ()) -> list[Array]:
    """Puts them in one block in order, except those that equal one of the `shared` arrays."""
    twins: dict[int, list[Array]] = {}
    for array in shared:
        twins.setdefault(array.nbytes + -array.nbytes % ALIGNMENT, []).append(array)
    found = [_twin(contents, twins.get(room, ())) for room, contents in pieces]
    pairs = list(zip(pieces, found, strict=True))
    block, kept = native.allocate(sum(room for (room, _), twin in pairs if twin is None)), []
    for (room, contents), home in pairs:
        if home is None:
            elements = contents()
            home, block = block[: elements.nbytes], block[room:]
            home.view(elements.dtype).reshape(elements.shape)[...] = elements
        kept.append(home)
    return kept


def _twin(contents: Callable[[], Array], alike: Sequence[Array]) -> Array | None:
    if not alike:
        return None
    data = np.ascontiguousarray(contents()).reshape(-1).view(np.uint8)
    starts = (array for array in alike if np.array_equal(array[:256], data[:256]))
    return next((array for array in starts if np.array_equal(array, data)), None)
