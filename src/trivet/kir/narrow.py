"""Converts narrow floats, which a kernel stores as unsigned bits and computes on as f32.

Any format laid out as IEEE 754's are will do: it must have infinities, NaNs and subnormals.
"""

from __future__ import annotations

import math

from trivet.ir.dtypes import DType, f32, f64, i32, u32
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary.floats import Layout, at_least, at_most, layout_of, with_sign_of
from trivet.kir.nodes import Expr

_F32 = layout_of(f32)


def widen(k: KernelBuilder, bits: Expr, dtype: DType) -> Expr:
    """The f32 that the stored `bits` of a `dtype` stand for."""
    layout = layout_of(dtype)
    word = bits.cast(u32)
    aligned = word << (_F32.bits - layout.bits)
    if _is_short_f32(layout):
        return aligned.bitcast(f32)
    fields = word & (layout.sign_mask - 1)
    shifted = fields << _extra_bits(layout)
    large = k.select(
        fields < layout.exponent_mask, shifted + _rebias(layout), shifted | _F32.exponent_mask
    )
    subnormal = fields.bitcast(i32).cast(f32) * _smallest_subnormal(layout)
    magnitude = k.select(fields <= layout.fraction_mask, subnormal, large.bitcast(f32))
    return with_sign_of(magnitude, aligned.bitcast(f32))


def narrow(k: KernelBuilder, value: Expr, dtype: DType) -> Expr:
    """The stored bits of the `dtype` nearest to `value`."""
    layout = layout_of(dtype)
    nearest = rounded(k, value, dtype)
    top = nearest.bitcast(u32) >> (_F32.bits - layout.bits)
    if _is_short_f32(layout):
        return top.cast(dtype.stored)
    magnitude = abs(nearest)
    normal = (magnitude.bitcast(u32) - _rebias(layout)) >> _extra_bits(layout)
    # The addend's last place is worth one subnormal, so the sum's fraction counts them.
    counted = magnitude + _smallest_subnormal(layout) * 2.0**_F32.fraction_bits
    subnormal = counted.bitcast(u32) & _F32.fraction_mask
    fields = k.select(magnitude < layout.smallest_normal, subnormal, normal)
    fields = k.select(magnitude < math.inf, fields, layout.exponent_mask)
    fields = k.select(magnitude.differs(magnitude), layout.sign_mask - 1, fields)
    return (top & layout.sign_mask | fields).cast(dtype.stored)


def rounded(k: KernelBuilder, value: Expr, dtype: DType) -> Expr:
    """The `dtype` nearest to a float, an integer or a bool, as an f32. Ties go to even."""
    layout = layout_of(dtype)
    x, extra = _to_odd_f32(k, value), _extra_bits(layout)
    if _is_short_f32(layout):
        bits = x.bitcast(u32)
        carried = bits + (bits >> extra & 1) + ((1 << (extra - 1)) - 1)
        nearest = (carried & ((1 << _F32.bits) - (1 << extra))).bitcast(f32)
        return k.select(x.differs(x), math.nan, nearest)
    overflow = 2.0 ** (layout.bias + 1)
    binade = (x.bitcast(u32) & _F32.exponent_mask).bitcast(f32)
    # This number's last place is that of the narrow result, so adding it rounds.
    rounder = at_most(k, at_least(k, binade, layout.smallest_normal), overflow) * 2.0**extra
    magnitude = abs(x) + rounder - rounder
    return with_sign_of(k.select(magnitude >= overflow, math.inf, magnitude), x)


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
