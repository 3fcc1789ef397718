"""The table of ONNX operators, and how a node's inputs and attributes reach their functions.

An operator's function takes inputs by position, None for an absent one, and attributes by name.
A parameter that was an attribute in one opset and an input in the next can take either.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from onnx import defs

from trivet.errors import UnsupportedError
from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value

Function = Callable[..., Value | Sequence[Value]]
Ints = Value | Sequence[int]
_F = TypeVar("_F", bound=Function)

OLDEST_OPSET = 7


@dataclass(frozen=True)
class Operator:
    since: int
    function: Function

    @cached_property
    def parameters(self) -> frozenset[str]:
        """`outputs`, if it is among them, takes the number of outputs that the node has."""
        return frozenset(inspect.signature(self.function).parameters)


OPERATORS: dict[tuple[str, str], list[Operator]] = {}


def operator(*names: str, since: int = 1, domain: str = "") -> Callable[[_F], _F]:
    """Registers a function for these operators, from an opset until one that has its own."""

    def register(function: _F) -> _F:
        for name in names:
            OPERATORS.setdefault((domain, name), []).append(Operator(since, function))
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [version for version in OPERATORS.get((domain, name), []) if version.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)


@cache
def schema(domain: str, name: str, opset: int) -> Any:
    """The standard's definition of an operator, or None if it has none."""
    try:
        return defs.get_schema(name, min(opset, 2**31 - 1), domain)
    except defs.SchemaError:
        return None


def sizes(given: Ints, subject: str) -> list[Dim]:
    """The elements of an attribute, or of an input that follows from constants and shapes."""
    if not isinstance(given, Value):
        return list(given)
    if given.dtype not in dtypes.INTEGER or given.rank > 1:
        raise InvalidNode(f"its {subject} is {given.type}, but must be a list of integers")
    if given.literal is None:
        raise UnsupportedError(f"{subject} that depends on data")
    return list(given.literal.reshape(-1).tolist())


def ints(given: Ints, subject: str) -> list[int]:
    """Like `sizes`, for numbers that decide the structure of the graph."""
    found = sizes(given, subject)
    plain = [number for number in found if isinstance(number, int)]
    if len(plain) < len(found):
        raise UnsupportedError(f"{subject} that depends on a free axis")
    return plain
