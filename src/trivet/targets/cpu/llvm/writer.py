"""Writes the text of one LLVM function: names, types, constants, blocks and index arithmetic."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir.nodes import Type


def type_name(type: Type) -> str:
    dtype = type.dtype
    element = {dtypes.boolean: "i1", dtypes.f32: "float", dtypes.f64: "double"}.get(dtype)
    element = element or f"i{dtype.bits}"
    return element if type.width == 1 else f"<{type.width} x {element}>"


def suffix(type: Type) -> str:
    """How the name of an intrinsic spells a type."""
    element = type.dtype.name if type.dtype.is_float else type_name(Type(type.dtype))
    return element if type.width == 1 else f"v{type.width}{element}"


def literal(type: Type, value: object) -> str:
    if type.width > 1:
        element = Type(type.dtype)
        if not np.ndim(value):  # type: ignore[arg-type]
            return f"splat ({type_name(element)} {literal(element, value)})"
        items = (f"{type_name(element)} {literal(element, x)}" for x in np.asarray(value))
        return f"<{', '.join(items)}>"
    number = np.asarray(value).item()
    if type.dtype.is_float:  # LLVM spells both float types as the bits of a double
        return "0x" + struct.pack(">d", number).hex()
    return str(int(number))


@dataclass
class Scope:
    """A block of the kernel, and the indices that are already computed in it."""

    repeats: bool
    lines: list[str] = field(default_factory=list)
    indices: dict[Dim, str] = field(default_factory=dict)


class Writer:
    def __init__(self, globals: dict[str, str]) -> None:
        self.globals = globals
        """The text of what the module's functions share, by name."""
        self._numbers = itertools.count()
        self._scopes = [Scope(repeats=False)]
        self._symbols: dict[Symbol, tuple[str, int]] = {}
        self.label = "entry"
        self._innermost = 1

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    def definition(self, head: str, result: str) -> str:
        """The whole function, which ends by returning `result`."""
        body = "\n".join(self.lines)
        return f"define {head} #0 align 64 {{\nentry:\n{body}\n  ret {result}\n}}"

    def name(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def value(self, instruction: str, depth: int = -1) -> str:
        name = self.name()
        self._scopes[depth].lines.append(f"  {name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        """Calls an intrinsic with (type, value) arguments."""
        types = ", ".join(type.split(" align")[0] for type, _ in arguments)
        self.globals[intrinsic] = f"declare {result} @llvm.{intrinsic}({types})"
        call = f"call {result} @llvm.{intrinsic}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.value(call)
        self.do(call)
        return ""

    @contextmanager
    def scope(self, label: str, *, repeats: bool) -> Iterator[list[str]]:
        """Collects a block's lines apart, so that indices can still be put before it."""
        self._scopes.append(Scope(repeats))
        self._innermost = len(self._scopes)
        self.label = label
        yield self.lines
        self._scopes.pop()
        self._innermost = len(self._scopes)

    def define(self, symbol: Symbol, value: str) -> None:
        self._symbols[symbol] = value, len(self._scopes) - 1

    def index(self, index: Dim) -> str:
        """An i64 for an index, with each part computed outside every loop that it can be."""
        if isinstance(index, int):
            return str(index)
        if isinstance(index, Symbol):
            return self._symbols[index][0]
        for scope in self._scopes:
            if index in scope.indices:
                return scope.indices[index]
        later = range(self._depth(index) + 1, len(self._scopes))
        depth = next((d - 1 for d in later if self._scopes[d].repeats), len(self._scopes) - 1)
        inner, self._scopes = self._scopes[depth + 1 :], self._scopes[: depth + 1]
        result = self._compute(index)
        if len(self._scopes) < self._innermost:
            # Seeing through to the outer loops doubles LLVM's time, all in strength reduction.
            result = self.value(f"freeze i64 {result}")
        self._scopes[depth].indices[index] = result
        self._scopes += inner
        return result

    def _depth(self, index: Dim) -> int:
        return max((self._symbols[symbol][1] for symbol in dims.symbols(index)), default=0)

    def _compute(self, index: dims.Polynomial) -> str:
        if isinstance(index, Operation):
            return self._operation(index)
        if len(index.terms) > 1:
            *rest, last = index.terms
            if last[0]:  # a constant stays last, where it becomes the displacement of an address
                *rest, last = sorted(index.terms, key=lambda term: max(map(self._depth, term[0])))
            a, b = self.index(dims.from_terms(rest)), self.index(dims.from_terms([last]))
            return self.value(f"add i64 {a}, {b}")
        ((monomial, coefficient),) = index.terms
        *others, innermost = sorted(monomial, key=self._depth)
        factor = self.index(coefficient * dims.product(others))
        return self.value(f"mul i64 {self.index(innermost)}, {factor}")

    def _operation(self, operation: Operation) -> str:
        a = self.index(operation.left)
        if operation.name in ("min", "max"):
            b = self.index(operation.right)
            return self.call("i64", f"s{operation.name}.i64", ("i64", a), ("i64", b))
        # Bounds hold only where an index is used, and this may be computed before that is known.
        right = operation.right
        b = self.index(right if isinstance(right, int) else Operation("max", right, 1))
        if dims.bounds(operation.left)[0] >= 0:
            return self.value(f"{'udiv' if operation.name == '//' else 'urem'} i64 {a}, {b}")
        sign = self.value(f"ashr i64 {a}, 63")
        magnitude = self.value(f"udiv i64 {self.value(f'xor i64 {a}, {sign}')}, {b}")
        quotient = self.value(f"xor i64 {magnitude}, {sign}")
        if operation.name == "//":
            return quotient
        return self.value(f"sub i64 {a}, {self.value(f'mul i64 {quotient}, {b}')}")
