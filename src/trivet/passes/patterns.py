"""Patterns over the nodes that lead to a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trivet import ops
from trivet.ir.dtypes import Array
from trivet.ir.graph import Contract, Node, Value

Captures = dict[str, Any]
_COMMUTATIVE = (ops.add, ops.multiply)


class Pattern:
    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        """`captures`, extended in each way that makes `value` fit."""
        raise NotImplementedError

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)


@dataclass(frozen=True)
class Capture(Pattern):
    """Any value, or one that fits `inner`. A name that is used twice means one value."""

    name: str
    inner: Pattern | None = None

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        if captures.get(self.name, value) is value:
            extended = captures | {self.name: value}
            yield from self.inner.matches(value, extended) if self.inner else [extended]


@dataclass(frozen=True)
class Number(Pattern):
    """A constant that is one number throughout: any, to capture, or one that rounds to `near`."""

    name: str | None = None
    near: float | None = None

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        found = uniform(value)
        if found is None:
            return
        number = float(found.item())
        if self.near is None or _rounds_alike(number, self.near):
            yield captures | {self.name: number} if self.name else captures


class Op(Pattern):
    """The result of an op whose operands fit. With no operand patterns, any operands do."""

    def __init__(
        self, op: Contract, *operands: Pattern, where: Callable[[Node], bool] = lambda node: True
    ) -> None:
        self.op, self._operands, self._where = op, operands, where

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        node = value.made_by(self.op)
        if node is not None and self._where(node):
            yield from _all(self._operands, node.inputs, captures)
            if self.op in _COMMUTATIVE:
                yield from _all(self._operands, node.inputs[::-1], captures)


@dataclass(frozen=True)
class Either(Pattern):
    first: Pattern
    second: Pattern

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        yield from self.first.matches(value, captures)
        yield from self.second.matches(value, captures)


def uniform(value: Value) -> Array | None:
    """The scalar that fills a constant, if there is one."""
    while node := value.made_by(ops.broadcast) or value.made_by(ops.reshape):
        value = node.inputs[0]
    array = value.array
    if array is None or array.size == 0:
        return None
    if array.ndim == 0:
        return array
    bits = array.view(f"u{array.itemsize}")
    first = bits.flat[0]
    if (bits.flat[:16] != first).any() or (bits != first).any():
        return None
    return np.asarray(array.flat[0])


def _rounds_alike(number: float, exact: float) -> bool:
    """Exporters write constants in f32, whatever the type that they are used in."""
    return number in (exact, float(np.float32(exact)))


def _all(
    patterns: Sequence[Pattern], values: Sequence[Value], captures: Captures
) -> Iterator[Captures]:
    if not patterns:
        yield captures
        return
    for extended in patterns[0].matches(values[0], captures):
        yield from _all(patterns[1:], values[1:], extended)
