"""A variant: a model as compiled for the calls that pass one set of guards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Signature
from trivet.runtime.packing import Packing
from trivet.runtime.report import Plan
from trivet.runtime.runner import Call, Context

Arrays = Mapping[str, NDArray[Any]]


class Engine(Protocol):
    @property
    def constants(self) -> Sequence[NDArray[Any]]:
        """Packed weights, which other variants of the model may share."""

    def prepare(self, shapes: Shapes) -> Call | None:
        """None for shapes that need another variant. Raises `InputError` for invalid ones."""

    def run(
        self, call: Call, inputs: Sequence[NDArray[Any]], context: Context
    ) -> list[NDArray[Any]]: ...


@dataclass(frozen=True, eq=False)
class Variant:
    engine: Engine
    plan: Plan
    signature: Signature
    fingerprint: str
    ranks: tuple[tuple[str, int], ...]
    """The inputs that it takes, in order."""
    pinned: Arrays
    """The inputs that decided its structure, and the elements that they must have."""
    texts: Mapping[str, int] | None
    """The graph's own strings, if a call needs a table for strings and containers at all."""
    packing: Packing | None
    """How callers share one call, if they may."""

    def prepare(self, shapes: Shapes, arrays: Arrays) -> Call | None:
        ranks = tuple((name, len(shape)) for name, shape in shapes.items())
        return self.engine.prepare(shapes) if ranks == self.ranks and self.holds(arrays) else None

    def holds(self, arrays: Arrays) -> bool:
        for name, wanted in self.pinned.items():
            found = arrays.get(name)
            if found is None or found.shape != wanted.shape or found.tobytes() != wanted.tobytes():
                return False
        return True
