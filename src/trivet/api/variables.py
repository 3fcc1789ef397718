"""A model's variables, which it keeps from one run to the next."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.runtime.memory import Memory, check_memory
from trivet.runtime.runner import Call, Context, now, timed_out

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.api.variant import Engine
    from trivet.runtime.executable import Signature

_all: weakref.WeakSet[Variables] = weakref.WeakSet()


class Variables:
    """Code takes them after its inputs, and gives their next values after its outputs.

    Those replace the old ones at one stroke, and no array is ever written again. So a run that
    fails changes nothing, and a reader or a fork needs no turn to see the state between two runs.
    """

    def __init__(self, signature: Signature, memory_limit: int | None) -> None:
        self._declared, self._limit = signature.variables, memory_limit
        self.shapes = signature.variable_shapes
        self._bytes = sum(
            math.prod(self.shapes[x.port]) * x.spec.dtype.itemsize for x in self._declared
        )
        self._values: list[NDArray[Any]] | None = None
        """None while they are the initial ones."""
        self._turn = threading.Lock()
        _all.add(self)

    def reset(self) -> None:
        with self._turn:
            self._values = None

    def copies(self) -> dict[str, NDArray[Any]]:
        return {x.spec.name: y.copy() for x, y in zip(self._declared, self._now(), strict=True)}

    def restore(self, values: Mapping[str, NDArray[Any]]) -> None:
        self._values = [np.array(values[x.spec.name], order="C") for x in self._declared]

    def counted(self, memory: Memory) -> Memory:
        """Their values stay, as weights do, and their next ones are not the caller's outputs."""
        return replace(
            memory,
            weights=memory.weights + self._bytes,
            scratch=memory.scratch + self._bytes,
            outputs=memory.outputs - self._bytes,
        )

    def measure(self, engine: Engine, call: Call, inputs: list[NDArray[Any]]) -> Memory:
        return self.counted(engine.measure(call, inputs + self._now()))

    def run(
        self, engine: Engine, call: Call, inputs: list[NDArray[Any]], context: Context
    ) -> list[NDArray[Any]]:
        """Runs take turns, and the wait for one counts toward a timeout."""
        check_memory(self.counted(call.memory), self._limit)
        patience = max(context.deadline - now(), 0) / 1e9 if context.deadline else -1
        if not (turn := self._turn).acquire(timeout=patience):
            raise timed_out(context)
        try:
            results, count = engine.run(call, inputs + self._now(), context), len(self._declared)
            self._values = results[-count:]
        finally:
            turn.release()
        return results[:-count]

    def _now(self) -> list[NDArray[Any]]:
        if values := self._values:
            return values
        check_memory(Memory(self._bytes, 0, 0, exact=False), self._limit)
        return [
            np.zeros(self.shapes[x.port], x.spec.dtype) if x.initial is None else x.initial.copy()
            for x in self._declared
        ]


def _free_turns() -> None:
    """A child lacks the threads that held them."""
    for variables in _all:
        variables._turn = threading.Lock()


os.register_at_fork(after_in_child=_free_turns)
