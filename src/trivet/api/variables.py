"""A model's variables, which it keeps from one run to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.runtime.executable import Variable

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Variables:
    """Code takes them after its inputs, and gives their next values after its outputs.

    So a run that fails changes none of them. Runs take turns.
    """

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables, self._turn = variables, threading.Lock()
        self.shapes = {x.port: _shape(x) for x in variables}
        self._values: list[NDArray[Any]] | None = None

    def reset(self) -> None:
        with self._turn:
            self._values = None

    def copies(self) -> dict[str, NDArray[Any]]:
        with self._turn:
            return {
                x.spec.name: y.copy() for x, y in zip(self._variables, self._now(), strict=True)
            }

    def restore(self, values: Mapping[str, NDArray[Any]]) -> None:
        self._values = [np.array(values[x.spec.name], order="C") for x in self._variables]

    def through(self, run: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
        with self._turn:
            results, count = run(inputs + self._now()), len(self._variables)
            self._values = results[-count:]
        return results[:-count]

    def _now(self) -> list[NDArray[Any]]:
        return self._values or [
            np.zeros(_shape(x), x.spec.dtype) if x.initial is None else np.array(x.initial)
            for x in self._variables
        ]


def _shape(variable: Variable) -> tuple[int, ...]:
    return tuple(map(int, variable.spec.shape or ()))
