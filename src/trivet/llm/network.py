"""A compiled decoder with its KV cache. One call computes the tokens of many jobs."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trivet.api.holding import Holder
from trivet.errors import ResourceError
from trivet.llm.pages import pages_for

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.api.model import Model
    from trivet.llm.scheduler import Work

_PLACES = "tokens", "positions", "owners", "tables", "wanted"
_WIDTH_STEP = 8
"""A table's width is a multiple of this, so that the shapes of calls repeat."""


class Load(NamedTuple):
    """The sizes of one call."""

    tokens: int
    requests: int
    length: int
    """Of the longest request."""
    rows: int


class Network:
    def __init__(self, model: Model, vocabulary: int, context: int) -> None:
        self.model, self.vocabulary, self.context = model, vocabulary, context
        self._states = [
            (spec.name, tuple(map(int, (spec.shape or ())[1:])), spec.dtype)
            for spec in model.inputs[len(_PLACES) :]
        ]
        self.page_bytes = sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in self._states)

    def shapes(self, load: Load, pages: int) -> dict[str, tuple[int, ...]]:
        sizes = [(load.tokens,)] * 3 + [(load.requests, _width(load.length)), (load.rows,)]
        states = {name: (pages, *shape) for name, shape, _ in self._states}
        return dict(zip(_PLACES, sizes, strict=True)) | states

    def allocate(self, pages: int) -> None:
        states = {name: _untouched((pages, *shape), dtype) for name, shape, dtype in self._states}
        self._pages, self._holder = pages, Holder(self.model, states)

    def __getstate__(self) -> tuple[Model, int, int, int]:
        """The copy has an empty cache."""
        return self.model, self.vocabulary, self.context, self._pages

    def __setstate__(self, state: tuple[Model, int, int, int]) -> None:
        Network.__init__(self, *state[:3])
        self.allocate(state[3])

    def run(self, shares: Sequence[Work]) -> NDArray[np.float32]:
        """The logits that each share wants, one share after another."""
        tokens: list[int] = []
        positions: list[int] = []
        owners: list[int] = []
        wanted: list[int] = []
        for owner, work in enumerate(shares):
            tokens += work.tokens
            tokens += work.guesses
            count = len(tokens) - len(owners)
            positions += range(work.start, work.start + count)
            owners += [owner] * count
            wanted += range(len(tokens) - work.rows - len(work.guesses), len(tokens))
        width = _width(max(positions) + 1)
        tables = np.zeros((len(shares), width), np.int32)
        for owner, work in enumerate(shares):
            pages = work.job.pages[:width]
            tables[owner, : len(pages)] = pages
        place = np.array((tokens, positions, owners), np.int32)
        rows = np.array(wanted or [0], np.int32)  # no axis may be empty
        return self._holder.run(place[0], place[1], place[2], tables, rows)[0]


def _width(length: int) -> int:
    return -(-pages_for(length) // _WIDTH_STEP) * _WIDTH_STEP


def _untouched(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeros that take memory only where they are written. A huge page would take far more."""
    size = math.prod(shape) * dtype.itemsize
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise ResourceError(
            f"{size:,} bytes of the KV cache could not be reserved: {error.strerror}.\n"
            f"Fix: give a lower memory_limit."
        ) from None
    with suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(block, dtype).reshape(shape)
