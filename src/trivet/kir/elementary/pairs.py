"""Exact sums and products, each given as a high word and a low word."""

from __future__ import annotations

from typing import NamedTuple

from trivet.ir import dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr, Operand


class Pair(NamedTuple):
    """Two floats that stand for their sum, or the halves of an unsigned integer."""

    high: Expr
    low: Expr


def two_sum(a: Expr, b: Expr) -> Pair:
    total = a + b
    part = total - a
    return Pair(total, (a - (total - part)) + (b - part))


def ordered_two_sum(large: Operand, small: Expr) -> Pair:
    """A cheaper `two_sum`, where `large` is zero or has no lower an exponent than `small`."""
    total = large + small
    return Pair(total, small - (total - large))


def two_product(k: KernelBuilder, a: Expr, b: Operand) -> Pair:
    product = a * b
    return Pair(product, k.fma(a, b, -product))


def pair_product(k: KernelBuilder, a: Pair, b: tuple[Operand, Operand]) -> Pair:
    """The product of two pairs of floats, less that of their low words."""
    b_high, b_low = b
    high, low = two_product(k, a.high, b_high)
    return Pair(high, k.fma(a.high, b_low, k.fma(a.low, b_high, low)))


def full_product(a: Expr, b: Expr) -> Pair:
    """All the bits of the product of two u32 or two u64."""
    if a.dtype is dtypes.u32:
        product = a.cast(dtypes.u64) * b.cast(dtypes.u64)
        return Pair((product >> 32).cast(dtypes.u32), product.cast(dtypes.u32))
    mask = (1 << 32) - 1
    a_high, a_low, b_high, b_low = a >> 32, a & mask, b >> 32, b & mask
    bottom = a_low * b_low
    first = a_high * b_low + (bottom >> 32)
    second = a_low * b_high + (first & mask)
    return Pair(a_high * b_high + (first >> 32) + (second >> 32), second << 32 | bottom & mask)
