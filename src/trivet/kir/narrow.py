"""Converts narrow types, which a kernel stores as unsigned bits and computes on as wider ones.

Widening and then narrowing gives every bit back, a NaN's included.
"""

from __future__ import annotations

import math

from trivet.ir.dtypes import DType, Specials, f8e8m0, f32, f64, i32, u8, u32
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary.floats import Layout, at_least, at_most, layout_of, with_sign_of
from trivet.kir.nodes import Expr

_F32 = layout_of(f32)


def widen(k: KernelBuilder, bits: Expr, dtype: DType) -> Expr:
    """The value, in its `computed` type, that the stored `bits` of a `dtype` stand for."""
    if dtype.is_integer:
        return _wrapped(bits, dtype)
    layout, word = layout_of(dtype), bits.cast(u32)
    if dtype is f8e8m0:
        power = at_least(k, (word << _F32.fraction_bits).bitcast(f32), dtype.lowest)
        return k.select(power > dtype.highest, math.nan, power)
    aligned = word << (_F32.bits - layout.bits)
    if _is_short_f32(layout):
        return aligned.bitcast(f32)
    fields = word & (layout.sign_mask - 1)
    shifted = fields << _extra_bits(layout)
    large = shifted + _rebias(layout)
    if dtype.specials is Specials.IEEE:
        large = k.select(fields < layout.exponent_mask, large, shifted | _F32.exponent_mask)
    subnormal = fields.bitcast(i32).cast(f32) * _smallest_subnormal(layout)
    magnitude = k.select(fields <= layout.fraction_mask, subnormal, large.bitcast(f32))
    if dtype.specials is Specials.ALL_ONES:
        magnitude = k.select(fields.equals(layout.sign_mask - 1), math.nan, magnitude)
    elif dtype.specials is Specials.NEGATIVE_ZERO:
        magnitude = k.select(word.equals(layout.sign_mask), math.nan, magnitude)
    return with_sign_of(magnitude, aligned.bitcast(f32))


def narrow(k: KernelBuilder, value: Expr, dtype: DType) -> Expr:
    """The stored bits of `rounded(value)`."""
    nearest = rounded(k, value, dtype)
    if dtype.is_integer:
        return nearest.bitcast(u8) & ((1 << dtype.bits) - 1)
    if dtype is f8e8m0:
        return (nearest.bitcast(u32) >> _F32.fraction_bits).cast(u8)
    layout = layout_of(dtype)
    bits = nearest.bitcast(u32) >> (_F32.bits - layout.bits)
    if not _is_short_f32(layout):
        bits = bits & layout.sign_mask | _fields(k, abs(nearest), dtype)
    if dtype.specials is not Specials.NONE:
        bits = k.select(nearest.differs(nearest), _nan_bits(k, value.cast(f32), dtype), bits)
    return bits.cast(dtype.stored)


def rounded(k: KernelBuilder, value: Expr, dtype: DType) -> Expr:
    """A float, an integer or a bool as a `dtype`, in its `computed` type.

    Integers wrap, and floats round to nearest even. What overflows becomes infinity, or NaN in a
    format without that, or the largest number in a format with neither, where NaN becomes 0.
    """
    if dtype.is_integer:
        return _wrapped((value.cast(i32) if value.dtype.is_float else value).cast(u8), dtype)
    x = _to_odd_f32(k, value)
    if dtype is f8e8m0:
        return _nearest_power_of_two(k, x)
    layout = layout_of(dtype)
    extra, largest = _extra_bits(layout), dtype.finite_range[1]
    if _is_short_f32(layout):
        bits = x.bitcast(u32)
        carried = bits + (bits >> extra & 1) + ((1 << (extra - 1)) - 1)
        nearest = (carried & ((1 << _F32.bits) - (1 << extra))).bitcast(f32)
        return k.select(x.differs(x), math.nan, nearest)
    binade = (x.bitcast(u32) & _F32.exponent_mask).bitcast(f32)
    beyond = 2.0 ** math.frexp(largest)[1]
    # This number's last place is that of the narrow result, so adding it rounds.
    rounder = at_most(k, at_least(k, binade, layout.smallest_normal), beyond) * 2.0**extra
    magnitude = abs(x) + rounder - rounder
    overflow = {Specials.IEEE: math.inf, Specials.NONE: largest}.get(dtype.specials, math.nan)
    nearest = with_sign_of(k.select(magnitude > largest, overflow, magnitude), x)
    if dtype.specials is Specials.NEGATIVE_ZERO:
        return k.select(nearest.equals(0), 0, nearest)
    return k.select(x.differs(x), 0, nearest) if dtype.specials is Specials.NONE else nearest


def _wrapped(byte: Expr, dtype: DType) -> Expr:
    low = byte & ((1 << dtype.bits) - 1)
    sign = -int(dtype.lowest)
    return ((low ^ sign) - sign).bitcast(dtype.computed) if sign else low


def _nearest_power_of_two(k: KernelBuilder, x: Expr) -> Expr:
    """Ties go up. NaN stands for what is too large or is not positive."""
    carried = x.bitcast(u32) + (1 << (_F32.fraction_bits - 1))
    power = (carried & _F32.exponent_mask).bitcast(f32)
    power = k.select(x < 1.5 * f8e8m0.lowest, f8e8m0.lowest, power)
    return k.select((x > 0) & (x < 1.5 * f8e8m0.highest), power, math.nan)


def _fields(k: KernelBuilder, magnitude: Expr, dtype: DType) -> Expr:
    """The exponent and the fraction of a number that `dtype` holds."""
    layout = layout_of(dtype)
    normal = (magnitude.bitcast(u32) - _rebias(layout)) >> _extra_bits(layout)
    # The addend's last place is worth one subnormal, so the sum's fraction counts them.
    counted = magnitude + _smallest_subnormal(layout) * 2.0**_F32.fraction_bits
    subnormal = counted.bitcast(u32) & _F32.fraction_mask
    fields = k.select(magnitude < layout.smallest_normal, subnormal, normal)
    if dtype.specials is Specials.IEEE:
        return k.select(magnitude < math.inf, fields, layout.exponent_mask)
    return fields


def _nan_bits(k: KernelBuilder, x: Expr, dtype: DType) -> Expr:
    """A NaN with as much of the sign and the payload of `x` as the format has room for."""
    layout, word = layout_of(dtype), x.bitcast(u32)
    if dtype.specials is Specials.NEGATIVE_ZERO:
        return k.constant(layout.sign_mask, u32)
    sign = word >> (_F32.bits - layout.bits) & layout.sign_mask
    if dtype.specials is Specials.ALL_ONES:
        return sign | (layout.sign_mask - 1)
    payload = word >> _extra_bits(layout) & layout.fraction_mask
    return sign | layout.exponent_mask | k.select(payload.equals(0), layout.fraction_mask, payload)


def _to_odd_f32(k: KernelBuilder, value: Expr) -> Expr:
    """Truncates, and sets the last bit if that is inexact. A second rounding is then safe."""
    if value.dtype is f32 or value.dtype.bits <= _F32.fraction_bits:
        return value.cast(f32)
    wide = _to_odd_f64(k, value)
    nearest = wide.cast(f32)
    back = nearest.cast(f64)
    truncated = nearest.bitcast(u32) - (abs(back) > abs(wide)).cast(u32)
    return (truncated | back.differs(wide).cast(u32)).bitcast(f32)


def _to_odd_f64(k: KernelBuilder, value: Expr) -> Expr:
    wide = value.cast(f64)
    if value.dtype.is_float or value.dtype.bits < 64:
        return wide
    # Folding the last 11 bits into the one above them leaves the 53 that an f64 holds.
    low_bits = (1 << 11) - 1
    sticky = value | ((value & low_bits) + low_bits)
    return k.select(abs(wide) < 2.0**53, wide, (sticky >> 11 << 11).cast(f64))


def _is_short_f32(layout: Layout) -> bool:
    """Whether the format is the top bits of an f32, as bf16 is."""
    return layout.exponent_bits == _F32.exponent_bits


def _extra_bits(layout: Layout) -> int:
    return _F32.fraction_bits - layout.fraction_bits


def _rebias(layout: Layout) -> int:
    """What turns the format's exponent field into f32's, once it is in place."""
    return (_F32.bias - layout.bias) << _F32.fraction_bits


def _smallest_subnormal(layout: Layout) -> float:
    return layout.smallest_normal * 2.0**-layout.fraction_bits
