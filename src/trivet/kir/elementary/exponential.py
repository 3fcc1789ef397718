"""The exponential and the functions built on it, all from exp(x) = 2^n exp(r) with a small r."""

from __future__ import annotations

from trivet.ir.dtypes import DType, f64
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary import tables
from trivet.kir.elementary.floats import at_least, at_most, layout_of, polynomial, with_sign_of
from trivet.kir.elementary.pairs import Pair, ordered_two_sum, two_sum
from trivet.kir.nodes import Expr

_LN2 = tables.LN2[f64][0]


def exp(k: KernelBuilder, x: Expr) -> Expr:
    low, high = _exp_limits(x.dtype)
    x = at_most(k, at_least(k, x, low), high)
    n, field = _doublings(k, x, offset=layout_of(x.dtype).bias)
    return _scale_in_halves(_exp_near_zero(k, _remainder(k, x, n)), field)


def flushed_exp(k: KernelBuilder, x: Expr) -> Expr:
    """`exp` with +0 for subnormal results. `x` must not be positive."""
    bias = layout_of(x.dtype).bias
    # The stand-in makes the exponent field of 2^n zero, so that the product is +0.
    x = k.select(x < tables.LOG_SMALLEST_NORMAL[x.dtype], -bias * _LN2, x)
    n, field = _doublings(k, x)
    return _exp_near_zero(k, _remainder(k, x, n)) * _power_of_two(field, x.dtype)


def exp_of_pair(k: KernelBuilder, x: Pair) -> Expr:
    """`exp`, close enough before its last rounding that a representable result is exact."""
    dtype = x.high.dtype
    low, high = _exp_limits(dtype)
    clamped = at_most(k, at_least(k, x.high, low), high)
    rest = k.select(clamped.equals(x.high), x.low, 0)
    n, field = _doublings(k, clamped, offset=layout_of(dtype).bias)
    ln2_high, ln2_low = tables.LN2[dtype]
    r, r_low = two_sum(k.fma(n, -ln2_high, clamped), k.fma(n, -ln2_low, rest))
    head, head_low = ordered_two_sum(1, r)
    tail = k.fma(r * r, polynomial(k, r, tables.EXP[dtype]), k.fma(r_low, head, head_low))
    return _scale_in_halves(head + tail, field)


def expm1(k: KernelBuilder, x: Expr) -> Expr:
    clamped = at_most(k, at_least(k, x, -_negligible(x.dtype)), _exp_limits(x.dtype)[1])
    # Half of the result is computed, because 2^n can overflow where the result does not.
    n, field = _doublings(k, clamped, offset=-1)
    scale = _power_of_two(field, x.dtype)
    half = k.fma(scale, _expm1_near_zero(k, _remainder(k, clamped, n)), scale - 0.5)
    return k.select(abs(x) < 2 * layout_of(x.dtype).smallest_normal, x, half + half)


def tanh(k: KernelBuilder, x: Expr) -> Expr:
    """e / (e + 2) for e = expm1(2 |x|), which cannot exceed 1."""
    doubled = at_most(k, abs(x + x), _negligible(x.dtype))
    n, field = _doublings(k, doubled)
    scale = _power_of_two(field, x.dtype)
    # The low part of ln(2) would matter only for a large n, where tanh is flat.
    r = k.fma(n, -tables.LN2[x.dtype][0], doubled)
    e = k.fma(scale, _expm1_near_zero(k, r), scale - 1)
    return with_sign_of(e / (e + 2), x)


def logistic(k: KernelBuilder, x: Expr) -> Expr:
    """1 / (1 + e) or, below zero, e / (1 + e), for e = exp(-|x|)."""
    exponent = at_least(k, -abs(x), _exp_limits(x.dtype)[0])
    # Both sides of the division are scaled up, so that only its result can be subnormal.
    headroom = 64
    n, field = _doublings(k, exponent, offset=headroom)
    e = _exp_near_zero(k, _remainder(k, exponent, n)) * _power_of_two(field, x.dtype)
    one = 2.0**headroom
    return k.select(x < 0, e, one) / (e + one)


def _exp_limits(dtype: DType) -> tuple[float, float]:
    """An argument at which exp is already 0, and one at which it is already infinite."""
    layout = layout_of(dtype)
    return -(layout.bias + layout.fraction_bits + 1) * _LN2, (layout.bias + 1.25) * _LN2


def _negligible(dtype: DType) -> float:
    """An x for which exp(-x) vanishes beside 1."""
    return (layout_of(dtype).fraction_bits + 5) * _LN2


def _doublings(k: KernelBuilder, x: Expr, offset: int = 0) -> tuple[Expr, Expr]:
    """n = round(x / ln 2), and an integer that ends in the exponent field of 2^(n + offset)."""
    layout = layout_of(x.dtype)
    # Floats of this size are whole numbers, so adding it rounds, and leaves n in the low bits.
    rounder = 1.5 * 2.0**layout.fraction_bits + layout.bias + offset
    shifted = k.fma(x, 1 / _LN2, rounder)
    return shifted - rounder, shifted.bitcast(layout.unsigned)


def _remainder(k: KernelBuilder, x: Expr, n: Expr) -> Expr:
    high, low = tables.LN2[x.dtype]
    return k.fma(n, -low, k.fma(n, -high, x))


def _exp_near_zero(k: KernelBuilder, r: Expr) -> Expr:
    return polynomial(k, r, (1, 1, *tables.EXP[r.dtype]))


def _expm1_near_zero(k: KernelBuilder, r: Expr) -> Expr:
    return k.fma(r * polynomial(k, r, tables.EXP[r.dtype]), r, r)


def _power_of_two(field: Expr, dtype: DType) -> Expr:
    return (field << layout_of(dtype).fraction_bits).bitcast(dtype)


def _scale_in_halves(value: Expr, field: Expr) -> Expr:
    """`value` times 2^n, where 2^n itself may be out of range. `field` is n plus twice the bias."""
    half = field >> 1
    return value * _power_of_two(half, value.dtype) * _power_of_two(field - half, value.dtype)
