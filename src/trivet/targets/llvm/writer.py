"""Writes the text of one LLVM function: names, types, constants, blocks and index arithmetic."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir.nodes import Type


@cache
def type_name(type: Type) -> str:
    dtype = type.dtype
    element = {dtypes.boolean: "i1", dtypes.f32: "float", dtypes.f64: "double"}.get(dtype)
    element = element or f"i{dtype.bits}"
    return element if type.width == 1 else f"<{type.width} x {element}>"


@cache
def suffix(type: Type) -> str:
    """How the name of an intrinsic spells a type."""
    element = type.dtype.name if type.dtype.is_float else type_name(Type(type.dtype))
    return element if type.width == 1 else f"v{type.width}{element}"


def literal(type: Type, value: object) -> str:
    numbers, spell = np.asarray(value).tolist(), _float if type.dtype.is_float else _integer
    if type.width == 1:
        return spell(numbers)
    element = type_name(Type(type.dtype))
    if not isinstance(numbers, list):
        return f"splat ({element} {spell(numbers)})"
    return f"<{', '.join([f'{element} {spell(number)}' for number in numbers])}>"


def _float(number: float) -> str:
    """LLVM spells both float types as the bits of a double."""
    return "0x" + struct.pack(">d", number).hex()


def _integer(number: float) -> str:
    return str(int(number))


@dataclass
class Scope:
    """A block of the kernel, and what is already computed in it."""

    repeats: bool
    lines: list[str] = field(default_factory=list)
    indices: dict[Dim, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    """Values by the text of their instructions."""


class Writer:
    def __init__(self, globals: dict[str, str], index_bits: int = 64) -> None:
        self.globals = globals
        """The text of what the module's functions share, by name."""
        self._bits, self.index_type = index_bits, f"i{index_bits}"
        self._numbers = itertools.count()
        self._scopes = [Scope(repeats=False)]
        self._symbols: dict[Symbol, tuple[str, int]] = {}
        self._read: set[Symbol] = set()
        self.label = "entry"

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    @property
    def depth(self) -> int:
        """How many scopes enclose the open one."""
        return len(self._scopes) - 1

    def definition(self, head: str, result: str, attributes: str = "#0 align 64") -> str:
        """The whole function, which ends by returning `result`."""
        body = "\n".join(self.lines)
        return f"define {head} {attributes} {{\nentry:\n{body}\n  ret {result}\n}}"

    def name(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def value(self, instruction: str, depth: int = -1) -> str:
        name = f"%v{next(self._numbers)}"
        self._scopes[depth].lines.append(f"  {name} = {instruction}")
        return name

    def shared(self, instruction: str) -> str:
        """Like `value`, for an instruction that need not be repeated within a block."""
        known = self._scopes[-1].shared
        if instruction not in known:
            known[instruction] = self.value(instruction)
        return known[instruction]

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        """Calls an intrinsic with (type, value) arguments."""
        if intrinsic not in self.globals:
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
        self.label = label
        yield self.lines
        self._scopes.pop()

    def define(self, atom: Symbol | Operation, value: str) -> None:
        if isinstance(atom, Symbol):
            self._symbols[atom] = value, self.depth
        else:
            self._scopes[-1].indices[atom] = value

    def was_read(self, symbol: Symbol) -> bool:
        return symbol in self._read

    def index(self, index: Dim) -> str:
        """An index's value, with each part computed outside every loop that it can be."""
        if isinstance(index, int):
            return str(index if self._bits == 64 else (index + 2**31) % 2**32 - 2**31)
        if isinstance(index, Symbol):
            self._read.add(index)
            return self._symbols[index][0]
        if index in self._scopes[-1].indices:
            return self._scopes[-1].indices[index]
        scopes, depth = self._scopes, self.depth_of(index)
        while depth + 1 < len(scopes) and index not in scopes[depth].indices:
            if scopes[depth + 1].repeats:
                break
            depth += 1
        if index not in scopes[depth].indices:
            self._scopes = scopes[: depth + 1]
            scopes[depth].indices[index] = self._compute(index)
            self._scopes = scopes
        return scopes[depth].indices[index]

    def to_i64(self, index: str) -> str:
        return index if self._bits == 64 else self.value(f"sext {self.index_type} {index} to i64")

    def from_i64(self, value: str) -> str:
        return value if self._bits == 64 else self.value(f"trunc i64 {value} to {self.index_type}")

    def depth_of(self, index: Dim) -> int:
        """That of the outermost scope in which an index is known."""
        if isinstance(index, Symbol):
            return self._symbols[index][1]
        return max([self._symbols[symbol][1] for symbol in dims.symbols(index)], default=0)

    def _compute(self, index: dims.Polynomial) -> str:
        if isinstance(index, Operation):
            return self._operation(index)
        if len(index.terms) > 1:
            last = index.terms[-1]
            if last[0]:  # a constant stays last, where it becomes the displacement of an address
                last = max(reversed(index.terms), key=lambda term: max(map(self.depth_of, term[0])))
            part = dims.from_terms([last])
            return self.value(
                f"add {self.index_type} {self.index(index - part)}, {self.index(part)}"
            )
        ((monomial, coefficient),) = index.terms
        *others, innermost = sorted(monomial, key=self.depth_of)
        factor = self.index(coefficient * dims.product(others))
        return self.value(f"mul {self.index_type} {self.index(innermost)}, {factor}")

    def _operation(self, operation: Operation) -> str:
        a, type = self.index(operation.left), self.index_type
        if operation.name in ("min", "max"):
            b = self.index(operation.right)
            return self.call(type, f"s{operation.name}.{type}", (type, a), (type, b))
        # Bounds hold only where an index is used, and this may be computed before that is known.
        right = operation.right
        b = self.index(right if isinstance(right, int) else Operation("max", right, 1))
        if dims.bounds(operation.left)[0] >= 0:
            return self.value(f"{'udiv' if operation.name == '//' else 'urem'} {type} {a}, {b}")
        sign = self.value(f"ashr {type} {a}, {self._bits - 1}")
        magnitude = self.value(f"udiv {type} {self.value(f'xor {type} {a}, {sign}')}, {b}")
        quotient = self.value(f"xor {type} {magnitude}, {sign}")
        if operation.name == "//":
            return quotient
        return self.value(f"sub {type} {a}, {self.value(f'mul {type} {quotient}, {b}')}")
