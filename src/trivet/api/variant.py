"""A variant: a model as compiled for the shapes that pass one set of guards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import TensorSpec
from trivet.runtime.report import Plan
from trivet.runtime.runner import Call


class Engine(Protocol):
    def prepare(self, shapes: Shapes) -> Call | None:
        """None for shapes that need another variant. Raises `InputError` for invalid ones."""

    def run(self, call: Call, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...


@dataclass(frozen=True)
class Variant:
    engine: Engine
    plan: Plan
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    states: frozenset[str]
    """The inputs that a call updates in place."""
    fingerprint: str
