"""What each operator and function on values builds: kernel IR, or for indices a dim."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Polynomial
from trivet.ir.dtypes import DType
from trivet.kir import elementary, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr

_SMALL = 2**31
"""Dims are exact, and the machine wraps. Within this they agree on every target."""
_MOST_NESTED, _MOST_TERMS, _MOST_FACTORS = 4, 16, 4


class Operation(NamedTuple):
    accepts: frozenset[DType]
    build: Callable[..., Expr]


def _primitive(op: str, accepts: frozenset[DType] | None = None) -> Operation:
    return Operation(accepts or semantics.OPS[op].accepts, lambda k, *xs: k.apply(op, *xs))


def _floor_divide(k: KernelBuilder, a: Expr, b: Expr) -> Expr:
    if a.dtype.is_float:
        whole = k.apply("round", (a - elementary.modulo(k, a, b)) / b)
        return k.select(b.equals(0), a / b, whole)
    if not a.dtype.is_signed:
        return a / b
    quotient, rest = a / b, k.apply("rem", a, b)
    return k.select(rest.differs(0) & ((rest < 0) ^ (b < 0)), quotient - 1, quotient)


def _power(k: KernelBuilder, a: Expr, b: Expr) -> Expr:
    return (elementary.power if a.dtype.is_float else elementary.integer_power)(k, a, b)


_ELEMENTARY = """exp expm1 log log1p log2 log10 logistic erf
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
_PRIMITIVES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "negation": "neg",
    "<<": "shl",
    ">>": "shr",
    "&": "and",
    "|": "or",
    "^": "xor",
    "~": "not",
    "minimum": "min",
    "maximum": "max",
    "<": "lt",
    "<=": "le",
    "==": "eq",
    "!=": "ne",
    **{op: op for op in ("abs", "fma", "sqrt", "floor", "ceil", "trunc", "round")},
}
OPERATIONS = {
    **{name: _primitive(op) for name, op in _PRIMITIVES.items()},
    **{name: Operation(semantics.FLOAT, getattr(elementary, name)) for name in _ELEMENTARY.split()},
    "/": _primitive("div", semantics.FLOAT),
    "//": Operation(semantics.NUMBER, _floor_divide),
    "%": Operation(semantics.NUMBER, elementary.modulo),
    "**": Operation(semantics.NUMBER, _power),
}


def _dividing(divide: Callable[[Dim, Dim], Dim], a: Dim, b: Dim) -> Dim | None:
    return divide(a, b) if dims.at_most(1, b) else None


def _shifting(scale: Callable[[Dim, Dim], Dim], a: Dim, count: Dim) -> Dim | None:
    return scale(a, 1 << count) if isinstance(count, int) and 0 <= count < 31 else None


def _masked(a: Dim, mask: Dim) -> Dim | None:
    low_bits = isinstance(mask, int) and mask >= 0 and not mask & (mask + 1)
    return dims.modulo(a, mask + 1) if low_bits else None


def _at_most(a: Dim, b: Dim) -> bool | None:
    return True if dims.at_most(a, b) else False if dims.at_most(b + 1, a) else None


_ON_DIMS: dict[str, Callable[..., Dim | None]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negation": operator.neg,
    "//": partial(_dividing, dims.floor_div),
    "%": partial(_dividing, dims.modulo),
    "<<": partial(_shifting, operator.mul),
    ">>": partial(_shifting, dims.floor_div),
    "&": _masked,
    "minimum": dims.minimum,
    "maximum": dims.maximum,
    "<=": _at_most,
    "<": lambda a, b: _at_most(a + 1, b),
}


def on_indices(k: KernelBuilder, name: str, operands: Sequence[Any]) -> Dim | Expr | None:
    """A dim, or a comparison that is proved. None where only the machine can work it out."""
    if name not in _ON_DIMS or not all(map(is_small, operands)):
        return None
    result = _ON_DIMS[name](*operands)
    if isinstance(result, bool):
        return k.constant(result, dtypes.boolean)
    if result is None or not is_small(result):
        return None
    terms = dims.terms(result)
    long = len(terms) > _MOST_TERMS or len(terms[0][0]) > _MOST_FACTORS
    if long or dims.depth(result) > _MOST_NESTED:  # proofs would take ever longer
        return k.bind(k.index(result), "n", *map(int, dims.bounds(result)))
    return result


def is_small(operand: object) -> bool:
    if isinstance(operand, bool) or not isinstance(operand, int | Polynomial):
        return False
    low, high = dims.bounds(operand)
    return low > -_SMALL and high < _SMALL


def bound(k: KernelBuilder, integer: Expr) -> Dim:
    """A symbol for it, which may be anything that its dtype can hold."""
    wide = k.cast(integer, dtypes.i64)
    if integer.dtype.bits == 64:
        return k.bind(wide, "n", None)
    return k.bind(wide, "n", *map(int, integer.dtype.finite_range))
