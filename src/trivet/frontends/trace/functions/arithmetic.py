"""The ufuncs for arithmetic, rounding and bits."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.dispatch import elementwise
from trivet.frontends.trace.places import invalid
from trivet.ir import constants, dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import Value
from trivet.ops import complexes
from trivet.ops.complexes import Complex, choose
from trivet.ops.formulas import (
    copy_sign,
    fixed_power,
    hypot,
    is_infinite,
    like,
    sign_bit,
    whole_power,
)

_MOST_FACTORS = 16
"""Of a float's power that is multiplied out. Each may add half a unit in the last place."""
_MOST_COMPLEX_FACTORS = 100
"""As in NumPy."""


def _same(x: Any) -> Any:
    return x


def _known(x: Value) -> Any:
    """The number, if this is one constant."""
    return x.array.item() if x.array is not None and x.array.size == 1 else None


def _rounded_down(a: Value, b: Value, quotient: Value) -> Value:
    """A quotient that was rounded toward zero."""
    rest = ops.remainder(a, b)
    differ = ops.bit_xor(ops.less(rest, 0), ops.less(b, 0))
    return ops.select(ops.bit_and(ops.not_equal(rest, 0), differ), quotient - 1, quotient)


def _floor_divide_integers(a: Value, b: Value) -> Value:
    if a.literal is not None and b.literal is not None and not a.rank + b.rank:
        top, bottom = a.literal.item(), b.literal.item()
        if a.dtype is dtypes.i64 and current().decide(1, bottom, usually=True):
            return constants.of_dims(dims.floor_div(top, bottom))
    return _rounded_down(a, b, a / b) if a.dtype.is_signed else a / b


def _floor_divide(a: Value, b: Value) -> Value:
    """NumPy's steps, which agree with `%` where `floor(a / b)` would not."""
    near = _rounded_down(a, b, (a - ops.remainder(a, b)) / b)
    whole = ops.select(ops.less(0.5, near - ops.floor(near)), ops.ceil(near), ops.floor(near))
    return ops.select(ops.equal(b, 0), ops.floor(a / b), copy_sign(whole, a / b))


def _power(x: Value, exponent: Value) -> Value:
    known = _known(exponent)
    if known is None or 2 * known % 1 != 0 or abs(known) > _MOST_FACTORS:
        return ops.power(x, exponent)
    return ops.sqrt(x) if known == 0.5 else fixed_power(x, exponent=known)


def _integer_power(x: Value, exponent: Value) -> Value:
    if exponent.array is not None and (exponent.array < 0).any():
        raise invalid("an integer is raised to a negative power", "make the base a float.")
    known = _known(exponent)
    return whole_power(x, known) if known else ops.integer_power(x, exponent)


def _complex_power(z: Complex, exponent: Complex) -> Complex:
    one = Complex(like(z.x, 1), like(z.x, 0))
    known = _known(exponent.x) if _known(exponent.y) == 0 else None
    if known == 0.5:
        return complexes.sqrt(z)
    if known is not None and known % 1 == 0 and abs(known) < _MOST_COMPLEX_FACTORS:
        product = whole_power(z, abs(int(known))) if known else one
        return product.inverse() if known < 0 else product
    power = complexes.exp(complexes.log(choose(z.is_zero(), one, z)) * exponent)
    of_zero = ops.select(ops.less(0, exponent.x), 0, like(z.x, math.nan))
    vanishes = ops.bit_and(z.is_zero(), ops.bit_not(exponent.is_zero()))
    return choose(vanishes, Complex(of_zero, of_zero), power)


def _sign(x: Value) -> Value:
    sign = ops.convert(ops.less(0, x), x.dtype) - ops.convert(ops.less(x, 0), x.dtype)
    return ops.select(ops.is_nan(x), math.nan, sign) if x.dtype.is_float else sign


def _direction(z: Complex) -> Complex:
    length = ops.select(z.is_zero(), 1, hypot(*z))
    return Complex(z.x / length, z.y / length)


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ops.select(ops.equal(x, 0), at_zero, (_sign(x) + 1) * 0.5)


def _truncate(x: Value) -> Value:
    return ops.select(ops.less(x, 0), ops.ceil(x), ops.floor(x))


def _modf(x: Value) -> tuple[Value, Value]:
    size = ops.absolute(x)
    return copy_sign(ops.select(is_infinite(x), 0, size - ops.floor(size)), x), _truncate(x)


def _gcd(a: Value, b: Value) -> Value:
    def turn(a: Value, b: Value) -> list[Value]:
        after = ops.select(ops.equal(b, 0), a, b), ops.remainder(a, b)
        return [unfinished(after[1]), *after]

    def unfinished(b: Value) -> Value:
        return ops.reduce(ops.not_equal(b, 0), ops.MAX, range(b.rank))

    shape = ops.common_shape(a.shape, b.shape)
    a, b = ops.broadcast_to(a, shape), ops.broadcast_to(b, shape)
    return ops.absolute(ops.while_loop(unfinished(b), turn, a, b)[0])


def _count_bits(x: Value) -> Value:
    """Sums neighbouring fields, of twice the width each time."""
    total, width = ops.convert(ops.absolute(x), dtypes.unsigned(x.dtype.bits)), 1
    while width < x.dtype.bits:
        mask = ((1 << x.dtype.bits) - 1) // ((1 << width) + 1)
        total = ops.bit_and(total, mask) + ops.bit_and(ops.shift_right(total, width), mask)
        width *= 2
    return ops.convert(total, dtypes.u8)


elementwise(np.add, ops.add, boolean=ops.bit_or, complex=operator.add)
elementwise(np.subtract, ops.subtract, complex=operator.sub)
elementwise(np.multiply, ops.multiply, boolean=ops.bit_and, complex=operator.mul)
elementwise(np.divide, ops.divide, complex=operator.truediv)
elementwise(np.negative, ops.negate, complex=operator.neg)
elementwise(np.positive, _same, complex=_same)
elementwise(np.conjugate, _same, complex=Complex.conjugate)
elementwise(np.square, lambda x: x * x, complex=lambda z: z * z)
elementwise(np.reciprocal, lambda x: 1 / x, complex=Complex.inverse)
elementwise(np.power, _power, integer=_integer_power, complex=_complex_power)
elementwise(np.float_power, _power, complex=_complex_power)
elementwise(np.floor_divide, _floor_divide, integer=_floor_divide_integers)
elementwise(np.remainder, ops.modulo)
elementwise(np.fmod, ops.remainder)
elementwise(
    np.divmod,
    lambda a, b: (_floor_divide(a, b), ops.modulo(a, b)),
    integer=lambda a, b: (_floor_divide_integers(a, b), ops.modulo(a, b)),
)
elementwise(np.gcd, _gcd)
elementwise(np.lcm, lambda a, b: ops.absolute(a) / _gcd(a, b) * ops.absolute(b))

elementwise(np.absolute, ops.absolute, boolean=_same, complex=lambda z: hypot(*z))
elementwise(np.fabs, ops.absolute)
elementwise(np.sign, _sign, complex=_direction)
elementwise(np.signbit, sign_bit)
elementwise(np.copysign, copy_sign)
elementwise(np.heaviside, _heaviside)

elementwise(np.rint, ops.round_even, complex=lambda z: Complex(*map(ops.round_even, z)))
elementwise(np.floor, ops.floor, boolean=_same, integer=_same)
elementwise(np.ceil, ops.ceil, boolean=_same, integer=_same)
elementwise(np.trunc, _truncate, boolean=_same, integer=_same)
elementwise(np.modf, _modf)

elementwise(np.bitwise_and, ops.bit_and)
elementwise(np.bitwise_or, ops.bit_or)
elementwise(np.bitwise_xor, ops.bit_xor)
elementwise(np.invert, ops.bit_not)
elementwise(np.left_shift, ops.shift_left)
elementwise(np.right_shift, ops.shift_right)
elementwise(np.bitwise_count, _count_bits)
