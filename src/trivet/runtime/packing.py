"""Where the rows of a batch lie in a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray


class RowAxis(NamedTuple):
    """The axis of an output that holds the rows, perhaps merged with other axes."""

    axis: int
    inner: int | None = None
    """The rows take turns along it, for this many positions each. None if each has one turn."""

    def split(self, packed: NDArray[Any], counts: Sequence[int]) -> list[NDArray[Any]]:
        """A copy for each caller, who brought this many rows."""
        before, after = packed.shape[: self.axis], packed.shape[self.axis + 1 :]
        rows = sum(counts)
        each = packed.shape[self.axis] // rows
        turns = (each // self.inner, rows, self.inner) if self.inner else (1, rows, each)
        opened, lead = packed.reshape(*before, *turns, *after), (slice(None),) * (self.axis + 1)
        parts = []
        for first, end in pairwise(accumulate(counts, initial=0)):
            part = opened[(*lead, slice(first, end))]
            parts.append(part.reshape(*before, (end - first) * each, *after).copy())
        return parts


class Packing(NamedTuple):
    """How several calls become one, for a graph whose rows cannot affect each other."""

    inputs: Mapping[str, int]
    """The batch axis of each input that has one."""
    shared: tuple[str, ...]
    """The other inputs that the graph reads, in which the calls must agree."""
    outputs: tuple[RowAxis | None, ...]
    """None for an output that is the same for every row."""
