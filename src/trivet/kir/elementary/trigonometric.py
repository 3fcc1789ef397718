"""Sine, cosine, tangent and their inverses, accurate for every finite argument."""

from __future__ import annotations

import itertools
import math

from trivet.ir import dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary import tables
from trivet.kir.elementary.floats import layout_of, polynomial, significand, with_sign_of
from trivet.kir.elementary.pairs import (
    Pair,
    full_product,
    ordered_two_sum,
    pair_product,
    two_product,
    two_sum,
)
from trivet.kir.nodes import Expr

# The significand uses up one word, and cancellation near a multiple of pi/2 another.
_WINDOW_WORDS = 3
_NEAR = {dtypes.f32: 2.0**15, dtypes.f64: 2.0**30}
"""Below this, three floats hold enough of pi/2."""


def sin(k: KernelBuilder, x: Expr) -> Expr:
    layout = layout_of(x.dtype)
    sign = x.bitcast(layout.unsigned) >> (layout.bits - 1)
    return _shifted_sine(k, abs(x), quarter_turns=sign << 1)


def cos(k: KernelBuilder, x: Expr) -> Expr:
    return _shifted_sine(k, abs(x), quarter_turns=1)


def tan(k: KernelBuilder, x: Expr) -> Expr:
    quadrant, sine, cosine = _in_quadrant(k, abs(x))
    even = (quadrant & 1).equals(0)
    ratio = k.select(even, sine, -cosine) / k.select(even, cosine, sine)
    negative = x.bitcast(layout_of(x.dtype).signed) < 0
    return k.select(abs(x) < math.inf, k.select(negative, -ratio, ratio), math.nan)


def asin(k: KernelBuilder, x: Expr) -> Expr:
    return atan(k, x / k.apply("sqrt", k.fma(-x, x, 1)))


def acos(k: KernelBuilder, x: Expr) -> Expr:
    return atan(k, k.apply("sqrt", (1 - x) / (1 + x))) * 2


def atan(k: KernelBuilder, x: Expr) -> Expr:
    magnitude = abs(x)
    steep = magnitude > 1
    r = k.select(steep, 1 / magnitude, magnitude)
    square = r * r
    angle = k.fma(r * square, polynomial(k, square, tables.ATAN[x.dtype]), r)
    high, low = tables.HALF_PI[x.dtype]
    return with_sign_of(k.select(steep, high - (angle - low), angle), x)


def _shifted_sine(k: KernelBuilder, x: Expr, quarter_turns: Expr | int) -> Expr:
    """sin(x + quarter_turns pi/2), for an x that is not negative."""
    quadrant, sine, cosine = _in_quadrant(k, x)
    quadrant += quarter_turns
    result = k.select((quadrant & 1).equals(0), sine, cosine)
    result = k.select((quadrant & 2).equals(0), result, -result)
    return k.select(x < math.inf, result, math.nan)


def _in_quadrant(k: KernelBuilder, x: Expr) -> tuple[Expr, Expr, Expr]:
    """q, sin(r) and cos(r) for x = q pi/2 + r, which must not be negative."""
    turns, near = _reduce_near(k, x)
    found = [k.variable(part) for part in (turns, *near)]
    far = x >= _NEAR[x.dtype]
    with k.when(k.any(far)):
        turns, angle = _reduce_far(k, x)
        for cell, part in zip(found, (turns, *angle), strict=True):
            cell.value = k.select(far, part, cell.value)
    quadrant, r, r_low = (cell.value for cell in found)
    square = r * r
    sine = r + k.fma(r * square, polynomial(k, square, tables.SIN[x.dtype]), r_low)
    cosine = 1 + k.fma(square, polynomial(k, square, tables.COS[x.dtype]), -r * r_low)
    return quadrant, sine, cosine


def _reduce_near(k: KernelBuilder, x: Expr) -> tuple[Expr, Pair]:
    """A quadrant q and an angle r with x = q pi/2 + r modulo 2 pi (Cody and Waite)."""
    layout, (first, second) = layout_of(x.dtype), tables.HALF_PI[x.dtype]
    rounder = 1.5 * 2.0**layout.fraction_bits
    shifted = k.fma(x, 2 / math.pi, rounder)
    back = rounder - shifted
    product = two_product(k, back, second)
    high, lost = two_sum(k.fma(back, first, x), product.high)  # that multiply-add is exact
    low = k.fma(back, tables.HALF_PI_REST[x.dtype], lost + product.low)
    return shifted.bitcast(layout.unsigned), Pair(high, low)


def _reduce_far(k: KernelBuilder, x: Expr) -> tuple[Expr, Pair]:
    """The same for any x from 1 up (Payne and Hanek)."""
    layout = layout_of(x.dtype)
    turn = _fraction_of_turn(k, x)
    quadrant = (turn.high + (1 << (layout.bits - 3))) >> (layout.bits - 2)
    rest = (turn.high - (quadrant << (layout.bits - 2))).bitcast(layout.signed)

    # Half a word converts to a float exactly. The first half has the sign.
    half = layout.bits // 2
    mask = (1 << half) - 1
    digits = (rest >> half, rest & mask, turn.low >> half, turn.low & mask)
    first, *others = (
        digit.bitcast(layout.signed).cast(x.dtype) * 2.0 ** (2 - half * place)
        for place, digit in enumerate(digits, start=1)
    )
    high, low = ordered_two_sum(first, others[0])
    for term in others[1:]:
        high, lost = ordered_two_sum(high, term)
        low += lost
    return quadrant, pair_product(k, Pair(high, low), tables.HALF_PI[x.dtype])


def _fraction_of_turn(k: KernelBuilder, x: Expr) -> Pair:
    """The first two words after the binary point of x / (2 pi)."""
    factor = significand(x)
    first, second, third = _inverse_tau_window(k, x)
    middle = full_product(factor, second)
    low = middle.low + full_product(factor, third).high
    carry = (low < middle.low).cast(low.dtype)
    return Pair(factor * first + middle.high + carry, low)


def _inverse_tau_window(k: KernelBuilder, x: Expr) -> list[Expr]:
    """The first words after the binary point of ulp(x) / (2 pi). The rest is whole turns."""
    layout = layout_of(x.dtype)
    exponent = (x.bitcast(layout.unsigned) >> layout.fraction_bits) - layout.bias
    starts = (layout.bias + 1) // layout.bits
    point = tables.INVERSE_TAU_BITS + layout.fraction_bits
    words = [
        k.constant(
            (tables.INVERSE_TAU >> (point - layout.bits * place)) % (1 << layout.bits),
            layout.unsigned,
        )
        for place in range(1, starts + _WINDOW_WORDS + 1)
    ]
    # A barrel shifter stands in for a table look-up: by whole words first, and then by bits.
    while starts > 1:
        starts //= 2
        skips = (exponent & (starts * layout.bits)).differs(0)
        words = [
            k.select(skips, far, near) for near, far in zip(words, words[starts:], strict=False)
        ]
    left = exponent & (layout.bits - 1)
    right = layout.bits - left
    return [word << left | following >> right for word, following in itertools.pairwise(words)]
