"""A TOSA graph as its file has it. Nothing here has been validated."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

SHAPE = "shape"
"""The type of a shape value, which we hold as a vector of its elements."""

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlist = 200, 32


def brief(said: object) -> str:
    """A name or a list from a file, for a message: on one line, and short however long it is."""
    return _BRIEF.repr(said)


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]
    data: memoryview
    variable: str | None = None
    """The variable that it stands for, if any."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{brief(self.name)} ({self.type}{brief(list(self.shape[:64]))})"


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    place: str
    """Where it stands, in words."""
    location: str = ""
    """Where its maker says that it came from."""

    @property
    def label(self) -> str:
        """Operators have no names of their own, so each goes by its first output."""
        return self.outputs[0] if self.outputs else self.place

    def __str__(self) -> str:
        made = f" for {brief(self.label)}" if self.outputs else ""
        source = f", from {brief(self.location)}" if self.location else ""
        return f"{self.name}{made} ({self.place}{source})"


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    operators: tuple[Operator, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def ends(self) -> Mapping[str, list[Tensor]]:
        """Its `inputs` and `outputs`, without any that it does not declare."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        return {
            side: [self.tensors[name] for name in names if name in self.tensors]
            for side, names in sides.items()
        }


@dataclass(frozen=True, eq=False)
class TosaGraph:
    version: str
    main: Block
    blocks: Mapping[str, Block]
    """By each name that an operator may call one."""
