"""The ufuncs that take a float apart, put one together, or step to its neighbour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import UFUNCS, elementwise
from trivet.frontends.trace.operands import common_shape, traced
from trivet.ir import dtypes
from trivet.ir.graph import Value
from trivet.kir.elementary.floats import layout_of
from trivet.ops.formulas import copy_sign, is_infinite, sign_bit


def _exponent(x: Value) -> Value:
    """The i32 for which the magnitude is from a half to 1 times that power of 2, or else 0."""
    layout, size = layout_of(x.dtype), ops.absolute(x)
    small = ops.less(size, layout.smallest_normal)
    bits = ops.bitcast(ops.select(small, size * 2.0**layout.bits, size), layout.signed)
    field = ops.convert(ops.shift_right(bits, layout.fraction_bits), dtypes.i32)
    regular = ops.bit_and(ops.less(0, size), ops.less(size, math.inf))
    return ops.select(regular, ops.select(small, field - layout.bits, field) - (layout.bias - 1), 0)


def _scaled(x: Value, doublings: Value) -> Value:
    """In steps, since the factor may be out of range. With the largest last, it rounds once."""
    layout = layout_of(x.dtype)
    most = layout.bias - 1
    rest = ops.clamp(ops.convert(doublings, dtypes.i64), -3 * most, 3 * most)
    last = ops.clamp(rest, -most, most)
    second = ops.clamp(rest - last, -most, most)
    for step in (rest - last - second, second, last):
        field = ops.convert(step + layout.bias, layout.signed)
        x *= ops.bitcast(ops.shift_left(field, layout.fraction_bits), x.dtype)
    return x


def _neighbour(x: Value, away: Value) -> Value:
    """The next float away from zero, or toward it."""
    bits = ops.bitcast(x, dtypes.signed(x.dtype.bits))
    return ops.bitcast(ops.select(away, bits + 1, bits - 1), x.dtype)


def _nextafter(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> TracedArray:
    common_shape(*(arrays := list(map(traced, operands, loop))))
    x, goal = (array.value for array in arrays)
    start = ops.select(ops.equal(x, 0), copy_sign(x, goal), x)
    moved = _neighbour(start, ops.bit_xor(ops.less(x, goal), sign_bit(start)))
    unordered = ops.bit_or(ops.is_nan(x), ops.is_nan(goal))
    moved = ops.select(ops.equal(x, goal), ops.stop_gradient(goal), moved)
    return TracedArray(ops.select(unordered, math.nan, moved) - _nothing(x))


def _nothing(x: Value) -> Value:
    """+0, with the opposite of the derivative of `x`."""
    finite = ops.select(ops.less(ops.absolute(x), math.inf), x, 0)
    return ops.stop_gradient(finite) - finite


def _spacing(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> TracedArray:
    x = ops.stop_gradient(traced(operands[0], loop[0]).value) + 0.0
    away = ops.less_equal(0, x) if x.dtype is dtypes.f16 else ops.constant(True)  # as NumPy does
    return TracedArray(ops.select(is_infinite(x), math.nan, _neighbour(x, away) - x))


elementwise(np.ldexp, _scaled)
elementwise(np.frexp, lambda x: (_scaled(x, -_exponent(x)), _exponent(x)))
UFUNCS.update({np.nextafter: _nextafter, np.spacing: _spacing})
