"""Remainders and whole powers, which are exact, and loop until every lane is done."""

from __future__ import annotations

import math

from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary.floats import layout_of, with_sign_of
from trivet.kir.nodes import Expr


def remainder(k: KernelBuilder, x: Expr, y: Expr) -> Expr:
    """What division toward zero leaves, as C's `%` and fmod."""
    if not x.dtype.is_float:
        return k.apply("rem", x, y)
    layout, divisor = layout_of(x.dtype), abs(y)
    normal = k.select(divisor < 1, divisor * 2.0**layout.fraction_bits, divisor)
    one = layout.bias << layout.fraction_bits
    significand = (normal.bitcast(layout.unsigned) & layout.fraction_mask | one).bitcast(x.dtype)
    defined = (abs(x) < math.inf) & (divisor > 0)
    rest = k.variable(k.select(defined, abs(x), math.nan))
    running = k.variable(k.any(rest.value >= divisor))
    with k.repeat(running):
        # The divisor is doubled until the quotient fits a significand. What is left is then exact.
        before = rest.value
        binade = (before.bitcast(layout.unsigned) & layout.exponent_mask).bitcast(x.dtype)
        scaled = significand * binade * 2.0 ** (2 - layout.fraction_bits)
        step = k.select(scaled > divisor, scaled, divisor)
        after = k.fma(-k.apply("floor", before / step), step, before)
        rest.value = k.select(before >= divisor, k.select(after < 0, after + step, after), before)
        running.value = k.any(rest.value >= divisor)
    return with_sign_of(rest.value, x)


def modulo(k: KernelBuilder, x: Expr, y: Expr) -> Expr:
    """What division toward minus infinity leaves, as Python's `%`."""
    rest = remainder(k, x, y)
    moved = k.select((rest < 0) ^ (y < 0), rest + y, rest)
    return k.select(rest.equals(0), with_sign_of(abs(rest), y) if x.dtype.is_float else 0, moved)


def integer_power(k: KernelBuilder, x: Expr, y: Expr) -> Expr:
    """Wraps on overflow. A negative power is truncated, so it is 0 unless `x` is 1 or -1."""
    width = max(x.width, y.width)
    square, result = k.variable(k.broadcast(x, width)), k.variable(k.constant(1, x.dtype, width))
    bits = k.variable(k.select(y < 0, y & 1, y))
    running = k.variable(k.any(bits.value > 0))
    with k.repeat(running):
        result.value *= k.select((bits.value & 1).equals(1), square.value, 1)
        square.value *= square.value
        bits.value >>= 1
        running.value = k.any(bits.value > 0)
    return k.select((y < 0) & abs(x).differs(1), 0, result.value)
