"""Logarithms and powers, from x = 2^n (1 + f) and log(1 + f) = 2 atanh(s), with s = f / (2 + f)."""

from __future__ import annotations

import math
from decimal import Context, Decimal

import numpy as np

from trivet.ir import dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary import tables
from trivet.kir.elementary.exponential import exp_of_pair
from trivet.kir.elementary.floats import layout_of, polynomial
from trivet.kir.elementary.pairs import Pair, ordered_two_sum, pair_product, two_product
from trivet.kir.nodes import Expr, Operand


def log(k: KernelBuilder, x: Expr) -> Expr:
    return _with_edges(k, x, _log_plus(k, x, 0))


def log1p(k: KernelBuilder, x: Expr) -> Expr:
    # This is exact for a large x too, until the 1 is too small to matter.
    total, lost = ordered_two_sum(1, x)
    result = _with_edges(k, total, _log_plus(k, total, lost / total))
    return k.select(x.equals(0), x, result)


def log2(k: KernelBuilder, x: Expr) -> Expr:
    return _log_to_base(k, x, 2)


def log10(k: KernelBuilder, x: Expr) -> Expr:
    return _log_to_base(k, x, 10)


def _log_to_base(k: KernelBuilder, x: Expr, base: int) -> Expr:
    """Close enough before its last rounding that a power of the base gives a whole number."""
    exact = Context(prec=40)
    factor = exact.divide(1, exact.ln(base))
    leading = float(x.dtype.numpy.type(float(factor)))
    rest = float(exact.subtract(factor, Decimal.from_float(leading)))
    high, low = pair_product(k, _log_as_pair(k, x), (leading, rest))
    return _with_edges(k, x, high + low)


def power(k: KernelBuilder, x: Expr, y: Expr) -> Expr:
    """C99's pow. The logarithm is a pair, because exp magnifies its error hundreds of times."""
    base = abs(x)
    log_high, log_low = _log_as_pair(k, base)
    high, low = two_product(k, _with_edges(k, base, log_high), y)
    magnitude = exp_of_pair(k, Pair(high, k.fma(log_low, y, low)))

    whole = _is_whole(k, y)
    odd = whole & ~_is_whole(k, y * 0.5)
    negative = x.bitcast(layout_of(x.dtype).signed) < 0
    result = k.select(negative & odd, -magnitude, magnitude)
    result = k.select((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return k.select(is_one, 1, result)


def _is_whole(k: KernelBuilder, x: Expr) -> Expr:
    return k.apply("round", x).equals(x)


def _split(k: KernelBuilder, x: Expr) -> tuple[Expr, Expr]:
    """n and f, with 1 + f between sqrt(1/2) and sqrt(2), for a positive finite x."""
    layout = layout_of(x.dtype)
    subnormal = x < layout.smallest_normal
    bits = k.select(subnormal, x * 2.0**layout.fraction_bits, x).bitcast(layout.signed)
    start = int(np.array(math.sqrt(0.5), x.dtype.numpy).view(layout.signed.numpy))
    exponent = (bits - start) >> layout.fraction_bits
    f = (bits - (exponent << layout.fraction_bits)).bitcast(x.dtype) - 1
    n = exponent.cast(dtypes.i32).cast(x.dtype)
    return k.select(subnormal, n - layout.fraction_bits, n), f


def _log_plus(k: KernelBuilder, x: Expr, correction: Operand) -> Expr:
    """log(x) plus a term of the size of a rounding error."""
    n, f = _split(k, x)
    s = f / (f + 2)
    square = s * s
    series = polynomial(k, square, (tables.TWO_THIRDS[x.dtype][0], *tables.ATANH[x.dtype]))
    ln2_high, ln2_low = tables.LN2[x.dtype]
    # 2s = f - sf. So the exact f leads, and the rounding of s touches only a smaller term.
    tail = k.fma(s, k.fma(square, series, -f), k.fma(n, ln2_low, correction))
    return k.fma(n, ln2_high, f + tail)


def _log_as_pair(k: KernelBuilder, x: Expr) -> Pair:
    """log(x), with about ten more bits than its type holds."""
    n, f = _split(k, x)
    divisor = ordered_two_sum(2, f)
    quotient = f / divisor.high
    remainder = k.fma(-quotient, divisor.low, k.fma(-quotient, divisor.high, f))
    s = Pair(quotient, remainder / divisor.high)
    square = pair_product(k, s, s)

    two_thirds, two_thirds_low = tables.TWO_THIRDS[x.dtype]
    higher = k.fma(square.high, polynomial(k, square.high, tables.ATANH[x.dtype]), two_thirds_low)
    cubic = pair_product(k, pair_product(k, square, s), ordered_two_sum(two_thirds, higher))

    ln2_high, ln2_low = tables.LN2[x.dtype]
    high, low = two_product(k, n, ln2_high)
    low = k.fma(n, ln2_low, low)
    for term in (Pair(2 * s.high, 2 * s.low), cubic):
        high, lost = ordered_two_sum(high, term.high)
        low += lost + term.low
    return ordered_two_sum(high, low)


def _with_edges(k: KernelBuilder, x: Expr, logarithm: Expr) -> Expr:
    """`logarithm` where x is positive and finite, and log(x) elsewhere."""
    edge = k.select(x.equals(0), -math.inf, k.select(x < 0, math.nan, x))
    return k.select((x > 0) & (x < math.inf), logarithm, edge)
