"""Lays a plan's constants out in memory, as its kernels want them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from trivet.ir import dims
from trivet.ir.dtypes import Array
from trivet.plan.arena import ALIGNMENT
from trivet.plan.steps import Storage
from trivet.runtime import native


def pack(constants: Mapping[int, Storage], shared: Sequence[Array]) -> dict[int, Array]:
    """Puts them in one block in order, except those that equal one of the `shared` arrays."""
    twins: dict[int, list[Array]] = {}
    for array in shared:
        twins.setdefault(array.nbytes, []).append(array)
    found = {key: _twin(storage, twins) for key, storage in constants.items()}
    sizes = {
        key: dims.evaluate(dims.round_up(constants[key].size, ALIGNMENT), {})
        for key, twin in found.items()
        if twin is None
    }
    block = native.allocate(sum(sizes.values()))
    packed = {key: twin for key, twin in found.items() if twin is not None}
    for key, size in sizes.items():
        contents = _contents(constants[key])
        packed[key], block = block[: contents.nbytes], block[size:]
        packed[key].view(contents.dtype).reshape(contents.shape)[...] = contents
    return packed


def _contents(storage: Storage) -> Array:
    assert storage.contents is not None
    return storage.contents()


def _twin(storage: Storage, twins: Mapping[int, Sequence[Array]]) -> Array | None:
    if not (alike := twins.get(dims.evaluate(storage.size, {}))):
        return None
    data = np.ascontiguousarray(_contents(storage)).reshape(-1).view(np.uint8)
    starts = (array for array in alike if np.array_equal(array[:256], data[:256]))
    return next((array for array in starts if np.array_equal(array, data)), None)
