"""Evaluates indices for many lanes at once, in the 64 bits that machine code has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from trivet.ir.dims import Dim, Operation, Symbol
from trivet.ir.dtypes import Array

Number: TypeAlias = "int | Array"
"""An int, if it is the same in every lane."""

_HALF = 1 << 63


class Indices:
    def __init__(self, scalars: Mapping[Symbol, int]) -> None:
        self.known: dict[Dim, Number] = dict(scalars.items())
        """The symbols in scope, and what has been worked out from them, the newest last."""

    def forget(self, count: int) -> None:
        """All but the oldest `count` of what is known."""
        for _ in range(len(self.known) - count):
            self.known.popitem()

    def __getitem__(self, index: Dim) -> Number:
        if isinstance(index, int):
            return _wrapped(index)
        if isinstance(index, Symbol) or index in self.known:
            return self.known[index]
        if isinstance(index, Operation):
            self.known[index] = _operation(index.name, self[index.left], self[index.right])
            return self.known[index]
        constant, parts = 0, []
        for monomial, scale in index.terms:
            product = None
            for atom in monomial:
                if isinstance(factor := self[atom], int):
                    scale *= factor
                else:
                    product = factor if product is None else product * factor
            if product is None:
                constant += scale
            else:
                parts.append(product if scale == 1 else product * _wrapped(scale))
        # The small arrays meet first.
        return sum(sorted(parts, key=np.size), _wrapped(constant))


def as_array(number: Number) -> Array:
    return np.array(number, np.int64, ndmin=3) if isinstance(number, int) else number


def as_number(array: Array) -> Number:
    return int(array.item()) if array.size == 1 else array


def _wrapped(number: int) -> int:
    return (number + _HALF) % (2 * _HALF) - _HALF


def _operation(name: str, left: Number, right: Number) -> Number:
    if name in ("min", "max"):
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right) if name == "min" else max(left, right)
        return np.asarray(np.minimum(left, right) if name == "min" else np.maximum(left, right))
    divisor = _operation("max", right, 1)
    quotient = left // divisor  # NumPy is far quicker at this than at a remainder
    return quotient if name == "//" else left - quotient * divisor
