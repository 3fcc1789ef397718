"""What a comparison finds, whatever the model's format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from trivet.cli.differences import Difference

Agrees = Callable[[Difference], bool]


@dataclass(frozen=True)
class Parting:
    node: str
    op: str
    inputs: dict[str, Difference]
    """Those that other nodes computed. They all agree, since this is the first node."""
    outputs: dict[str, Difference]
    own: bool | None
    """Whether the engines part here when their inputs are equal. None if it could not be tried."""
    alone: Difference | None = None
    """The difference when both were given the peer's inputs, if that was needed to tell."""

    @property
    def inputs_equal(self) -> bool:
        return not any(found.largest for found in self.inputs.values())


class Comparison(NamedTuple):
    ours: dict[str, Any]
    theirs: dict[str, Any]
    """The model's outputs, less any that the peer cannot give."""
    compared: int
    """How many values, up to the parting."""
    parting: Parting | None
