"""The bit layout of floats, and the small steps that the functions on them share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes

from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr


@dataclass(frozen=True)
class Layout:
    """A format like IEEE 754's: a sign bit, an exponent field, and a fraction field."""

    exponent_bits: int
    fraction_bits: int
    bias: int

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def unsigned(self) -> DType:
        return dtypes.unsigned(self.bits)

    @property
    def signed(self) -> DType:
        return dtypes.signed(self.bits)

    @property
    def sign_mask(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def exponent_mask(self) -> int:
        """Also the bits of infinity."""
        return self.sign_mask - 1 - self.fraction_mask

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


def layout_of(dtype: DType) -> Layout:
    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call, unused-ignore]
    return Layout(int(info.nexp), int(info.nmant), 1 - int(info.minexp))


def significand(x: Expr) -> Expr:
    """A normal number's fraction field under its leading 1, as an unsigned integer."""
    layout = layout_of(x.dtype)
    return x.bitcast(layout.unsigned) & layout.fraction_mask | (1 << layout.fraction_bits)


def with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    """`magnitude`, which must not be negative, with the sign bit of `x`."""
    layout = layout_of(x.dtype)
    sign = x.bitcast(layout.unsigned) & layout.sign_mask
    return (magnitude.bitcast(layout.unsigned) | sign).bitcast(x.dtype)


def at_least(k: KernelBuilder, x: Expr, low: float) -> Expr:
    """Keeps NaN, as `max` does, in one x86 instruction."""
    return k.select(x < low, low, x)


def at_most(k: KernelBuilder, x: Expr, high: float) -> Expr:
    return k.select(x > high, high, x)


def polynomial(k: KernelBuilder, x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The lowest coefficient comes first."""
    total = k.typed(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = k.fma(total, x, coefficient)
    return total
