"""Fused multiply-add and rounding to whole numbers, for machines without those instructions."""

from __future__ import annotations

import math
from collections.abc import Callable

from trivet.ir.dtypes import f32, f64, i64, u64
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary.floats import layout_of, significand, with_sign_of
from trivet.kir.elementary.pairs import Pair, full_product, two_sum
from trivet.kir.nodes import Expr

_F64 = layout_of(f64)


def round_even(k: KernelBuilder, x: Expr) -> Expr:
    # From this size up, every float is a whole number.
    whole = 2.0 ** layout_of(x.dtype).fraction_bits
    magnitude = abs(x)
    return k.select(magnitude < whole, with_sign_of(magnitude + whole - whole, x), x)


def floor(k: KernelBuilder, x: Expr) -> Expr:
    nearest = round_even(k, x)
    return k.select(nearest > x, nearest - 1, nearest)


def ceil(k: KernelBuilder, x: Expr) -> Expr:
    return -floor(k, -x)


def trunc(k: KernelBuilder, x: Expr) -> Expr:
    return with_sign_of(floor(k, abs(x)), x)


def fma(k: KernelBuilder, a: Expr, b: Expr, c: Expr) -> Expr:
    return _fma_f32(k, a, b, c) if a.dtype is f32 else _fma_f64(k, a, b, c)


REPLACEMENTS: dict[str, Callable[..., Expr]] = {
    "fma": fma,
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
    "round": round_even,
}


def _fma_f32(k: KernelBuilder, a: Expr, b: Expr, c: Expr) -> Expr:
    """The product is exact in f64. Rounding the sum to odd makes the second rounding safe."""
    total, error = two_sum(a.cast(f64) * b.cast(f64), c.cast(f64))
    bits = total.bitcast(u64)
    toward_zero = bits - ((bits ^ error.bitcast(u64)) >> 63)
    return k.select(abs(error) > 0, (toward_zero | 1).bitcast(f64), total).cast(f32)


def _fma_f64(k: KernelBuilder, a: Expr, b: Expr, c: Expr) -> Expr:
    # Where an operand is zero or not finite, the machine's own operations round at most once.
    product = a * b
    result = k.select(c.equals(0), product, c)
    result = k.select(_is_regular(c), _regular_fma(k, a, b, c), result)
    return k.select(_is_regular(a) & _is_regular(b), result, product + c)


def _is_regular(x: Expr) -> Expr:
    magnitude = abs(x)
    return (magnitude > 0) & (magnitude < math.inf)


def _regular_fma(k: KernelBuilder, a: Expr, b: Expr, c: Expr) -> Expr:
    """Adds in 128-bit integers, for finite operands that are not zero."""
    (a_digits, a_exponent), (b_digits, b_exponent), (c_digits, c_exponent) = (
        _unpack(k, x) for x in (a, b, c)
    )
    # Both terms have 125 or 126 bits, of which the last 20 are zeros. So their sum leaves the
    # sign bit free, and aligning them drops bits only when they are too far apart to cancel.
    product, product_exponent = (
        full_product(a_digits << 10, b_digits << 10),
        a_exponent + b_exponent - 20,
    )
    addend, addend_exponent = Pair(c_digits << 9, k.constant(0, u64)), c_exponent - 73
    product_sign = (a.bitcast(u64) ^ b.bitcast(u64)) & _F64.sign_mask
    addend_sign = c.bitcast(u64) & _F64.sign_mask

    product_leads = product_exponent > addend_exponent
    leading = _select(k, product_leads, product, addend)
    trailing = _select(k, product_leads, addend, product)
    trailing = _shift_right_sticky(k, trailing, abs(product_exponent - addend_exponent).cast(u64))
    total = _add(leading, _negate_where(k, product_sign.differs(addend_sign), trailing))

    flip = total.high & _F64.sign_mask
    sign = k.select(product_leads, product_sign, addend_sign) ^ flip
    magnitude = _negate_where(k, flip.differs(0), total)
    bits = _pack(k, magnitude, k.apply("max", product_exponent, addend_exponent)) | sign
    return k.select((total.high | total.low).equals(0), 0, bits).bitcast(f64)


def _unpack(k: KernelBuilder, x: Expr) -> tuple[Expr, Expr]:
    """A 53-bit integer m and an exponent e, with |x| = m 2^e."""
    magnitude = abs(x)
    subnormal = magnitude < _F64.smallest_normal
    normal = k.select(subnormal, magnitude * 2.0**_F64.fraction_bits, magnitude)
    field = (normal.bitcast(u64) >> _F64.fraction_bits).cast(i64)
    exponent = field - (_F64.bias + _F64.fraction_bits)
    return significand(normal), k.select(subnormal, exponent - _F64.fraction_bits, exponent)


def _pack(k: KernelBuilder, value: Pair, exponent: Expr) -> Expr:
    """The bits of the f64 nearest to `value` 2^exponent. `value` must not be zero."""
    short = value.high.equals(0)
    high, low = k.select(short, value.low, value.high), k.select(short, 0, value.low)
    zeros = k.apply("clz", high)
    top = high << zeros | low >> (64 - zeros) | _any_bit(low << zeros)
    field = k.select(short, exponent, exponent + 64) - zeros.cast(i64) + (63 + _F64.bias)

    # Keep the significand, which a subnormal result cuts short, a rounding bit and a sticky bit.
    normal_field = k.apply("max", field, 1)
    dropped = (normal_field - field).cast(u64) + (64 - 53 - 2)
    kept = top >> dropped
    kept |= (kept << dropped).differs(top).cast(u64)
    digits = (kept + 1 + (kept >> 2 & 1)) >> 2
    # The leading 1, and any carry out of rounding, add to the exponent field.
    below = k.apply("min", normal_field - 1, 2 * _F64.bias).cast(u64) << _F64.fraction_bits
    return k.apply("min", below + digits, _F64.exponent_mask)


def _shift_right_sticky(k: KernelBuilder, value: Pair, count: Expr) -> Pair:
    """Shifts by any count, and sets the last bit if a set bit is lost."""
    count = k.apply("min", count, 127)
    far = count >= 64
    high = k.select(far, 0, value.high)
    low = k.select(far, value.high | _any_bit(value.low), value.low)
    right = count & 63
    left = 64 - right
    return Pair(high >> right, high << left | low >> right | _any_bit(low << left))


def _add(a: Pair, b: Pair) -> Pair:
    low = a.low + b.low
    return Pair(a.high + b.high + (low < a.low).cast(u64), low)


def _negate_where(k: KernelBuilder, condition: Expr, value: Pair) -> Pair:
    return _select(k, condition, Pair(-value.high - _any_bit(value.low), -value.low), value)


def _select(k: KernelBuilder, condition: Expr, then: Pair, otherwise: Pair) -> Pair:
    return Pair(
        k.select(condition, then.high, otherwise.high), k.select(condition, then.low, otherwise.low)
    )


def _any_bit(word: Expr) -> Expr:
    return word.differs(0).cast(u64)
