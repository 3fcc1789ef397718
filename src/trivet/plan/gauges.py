"""Makes a plan report the greatest value that each size which depends on data comes to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.plan import steps
from trivet.plan.plan import Layout


class Gauges:
    """For the last layout that it was given, whose calls must all have the same inputs."""

    def __init__(self) -> None:
        self._marks: dict[Symbol, Symbol] = {}
        """Each is one more than the most that one step has given its symbol, or else 0."""
        self._clock = np.zeros(1, np.int64)
        self._books: list[NDArray[np.int64]] = []

    def instrument(self, layout: Layout) -> Layout:
        self._marks = {}
        marked = list(self._marked(layout.schedule.steps))
        self._books.append(book := np.zeros((len(self._marks), 4), np.int64))
        marked += (
            steps.Tally(self._clock.ctypes.data, entry.ctypes.data, mark, 0)
            for entry, mark in zip(book, self._marks, strict=True)
        )
        return replace(layout, schedule=replace(layout.schedule, steps=marked))

    def read(self) -> dict[Symbol, int]:
        """Those that the calls gave a value."""
        most: dict[Symbol, int] = {}
        entries = self._books[-1].tolist()
        for symbol, (_, calls, total, _) in zip(self._marks.values(), entries, strict=True):
            if total:
                most[symbol] = max(most.get(symbol, 0), total // calls - 1)
        return most

    def _marked(self, sequence: Sequence[steps.Step]) -> Iterator[steps.Step]:
        for step in sequence:
            yield steps.with_blocks(step, [list(self._marked(x)) for x in steps.nested(step)])
            match step:
                case steps.ReadSize(symbol):
                    yield self._mark(symbol)
                case steps.SetSizes(values):
                    yield from map(self._mark, values)

    def _mark(self, symbol: Symbol) -> steps.SetSizes:
        mark = Symbol(f"mark{len(self._marks)}")
        self._marks[mark] = symbol
        return steps.SetSizes({mark: dims.maximum(mark, symbol + 1)})
