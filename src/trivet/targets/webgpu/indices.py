"""Writes indices in 32 bits wherever their ranges allow, since a GPU divides 64 slowly."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from trivet.ir import dims
from trivet.ir.dims import Atom, Dim, Operation
from trivet.ir.dtypes import DType, i32, i64
from trivet.targets.webgpu.arithmetic import literal
from trivet.targets.webgpu.ranges import Ranges


class Number(NamedTuple):
    """An i64: its low word as an i32, and the whole of it."""

    low: str
    whole: str

    @staticmethod
    def of(text: str, dtype: DType) -> Number:
        if dtype is i32:
            return Number(text, f"cast_i32_i64({text})")
        return Number(f"i32({text}.x)", text)


class Indices:
    def __init__(self, ranges: Ranges, let: Callable[[str], str]) -> None:
        self._ranges, self._let = ranges, let
        self.known: ChainMap[Atom, Number] = ChainMap()
        """One map for each open block."""
        self.assumed: set[Dim] = set()
        """What the text takes to fit an i32."""

    def type_for(self, *some: Dim) -> DType:
        """The narrower of i32 and i64 that holds them all."""
        if not all(map(self._ranges.fits, some)):
            return i64
        self.assumed.update(dim for dim in some if not isinstance(dim, int))
        return i32

    def value(self, dim: Dim, dtype: DType) -> str:
        """As an i32 it wraps, so a sum that fits is right whatever its terms are."""
        terms = []
        for monomial, coefficient in dims.terms(dim):
            numbers = map(self._atom, monomial)
            factors = [number.low if dtype is i32 else number.whole for number in numbers]
            if coefficient != 1 or not factors:
                wrapped = (coefficient - dtype.lowest) % 2**dtype.bits + dtype.lowest
                factors.append(literal(wrapped, dtype))
            terms.append(factors)
        if dtype is i32:
            return " + ".join(map(" * ".join, terms))
        products = [reduce("mul_i64({}, {})".format, factors) for factors in terms]
        return reduce("add_i64({}, {})".format, products)

    def _atom(self, atom: Atom) -> Number:
        if atom not in self.known:
            assert isinstance(atom, Operation)
            dtype = self.type_for(atom.left, atom.right)
            self.known[atom] = Number.of(self._let(self._operation(atom, dtype)), dtype)
        return self.known[atom]

    def _operation(self, atom: Operation, dtype: DType) -> str:
        a, b = self.value(atom.left, dtype), self.value(atom.right, dtype)
        if atom.name in ("min", "max"):
            return f"{atom.name}{'' if dtype is i32 else '_i64'}({a}, {b})"
        if dims.bounds(atom.right)[0] < 1:
            b = f"max_{dtype}({b}, {literal(1, dtype)})"
        if dtype is i32 and dims.bounds(atom.left)[0] >= 0:
            return f"i32(u32({a}) {atom.name[0]} u32({b}))"
        # Below zero, rounding down is ~(~a / b).
        a, b = self._let(a), self._let(b)
        sign = self._let(f"shr_{dtype}({a}, {literal(dtype.bits, dtype)})")
        quotient = f"div_{dtype}({a} ^ {sign}, {b}) ^ {sign}"
        return quotient if atom.name == "//" else f"sub_{dtype}({a}, mul_{dtype}({quotient}, {b}))"
