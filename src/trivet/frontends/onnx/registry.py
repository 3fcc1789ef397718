"""The table of ONNX operators, and how a node's inputs and attributes reach their functions.

An operator's function takes inputs by position, None for an absent one, and attributes by name.
A parameter that was an attribute in one opset and an input in the next can take either. An
operator with no function here is built from its body in the standard, where it has one.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from trivet.frontends.onnx.values import Item

Function = Callable[..., Item | Sequence[Item | None]]
_F = TypeVar("_F", bound=Function)


class Takes(enum.Enum):
    NUMBERS = enum.auto()
    """Its inputs arrive as `Value`s. Strings do too, if its schema lets it move them."""
    ITEMS = enum.auto()
    """Its inputs arrive as they are: strings, sequences and maps included."""


@dataclass(frozen=True)
class Operator:
    since: int
    function: Function
    takes: Takes

    @cached_property
    def signature(self) -> inspect.Signature:
        """A parameter called `outputs` takes the number of outputs that the node has."""
        return inspect.signature(self.function)

    @cached_property
    def takes_any_attribute(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self.signature.parameters.values())

    def mismatch(self, inputs: Sequence[object], attributes: Mapping[str, object]) -> str | None:
        """What a node lacks or has too much of, going by the function's parameters."""
        try:
            given = self.signature.bind(*inputs, **attributes).arguments
        except TypeError as error:
            return str(error)
        for name, parameter in self.signature.parameters.items():
            if name in given and given[name] is None and "None" not in str(parameter.annotation):
                return f"{name!r} is left out"
        return None


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def operator(
    *names: str, since: int = 1, domain: str = "", takes: Takes = Takes.NUMBERS
) -> Callable[[_F], _F]:
    """Registers a function for these operators, from an opset until one that has its own."""

    def register(function: _F) -> _F:
        for name in names:
            versions = OPERATORS.setdefault((domain, name), [])
            assert all(version.since != since for version in versions), f"{name} is there already"
            versions.append(Operator(since, function, takes))
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get((domain, name), []) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
