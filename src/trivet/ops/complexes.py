"""Complex numbers as pairs of real values: arithmetic, and the elementary functions.

The formulas are Kahan's, from "Branch cuts for complex elementary functions". So the sign of a zero
picks the side of a cut, as in C99 and NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trivet.ir.dtypes import Array
from trivet.ir.graph import Value
from trivet.ops import elementwise as real
from trivet.ops.elementwise import absolute, equal, less, select
from trivet.ops.formulas import Formula, atan2, by_magnitude, copy_sign, hypot, is_infinite, like


@dataclass(frozen=True)
class Complex:
    """A number that it meets is real."""

    x: Value
    y: Value

    def __iter__(self) -> Iterator[Value]:
        return iter((self.x, self.y))

    def __neg__(self) -> Complex:
        return Complex(-self.x, -self.y)

    def __add__(self, other: Complex | float) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.x + other.x, self.y + other.y)
        return Complex(self.x + other, self.y)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.x - other.x, self.y - other.y)

    def __mul__(self, other: Complex | Value | float) -> Complex:
        if isinstance(other, Complex):
            return Complex(self.x * other.x - self.y * other.y, self.x * other.y + self.y * other.x)
        return Complex(self.x * other, self.y * other)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares neither part of the divisor."""
        steep = less(absolute(other.x), absolute(other.y))
        top, bottom = (choose(steep, -z.turned(), z) for z in (self, other))
        ratio = bottom.y / select(equal(bottom.x, 0), 1, bottom.x)
        scale = 1 / (bottom.x + bottom.y * ratio)
        return Complex(top.x + top.y * ratio, top.y - top.x * ratio) * scale

    def inverse(self) -> Complex:
        return Complex(like(self.x, 1), like(self.x, 0)) / self

    def conjugate(self) -> Complex:
        return Complex(self.x, -self.y)

    def turned(self) -> Complex:
        """Times i."""
        return Complex(-self.y, self.x)

    def swapped(self) -> Complex:
        return Complex(self.y, self.x)

    def is_zero(self) -> Value:
        return real.bit_and(equal(self.x, 0), equal(self.y, 0))


def choose(condition: Value, a: Complex, b: Complex) -> Complex:
    return Complex(select(condition, a.x, b.x), select(condition, a.y, b.y))


def _sqrt(z: Complex) -> Complex:
    large = less(1, by_magnitude(*z)[1])
    x, y = z * select(large, 2.0**-2, like(z.x, 2.0**54))
    major = real.sqrt((absolute(x) + hypot(x, y)) * 0.5) * select(large, 2, like(x, 2.0**-27))
    minor = select(is_infinite(z.y), math.inf, absolute(z.y) / select(z.is_zero(), 1, 2 * major))
    root = choose(less(z.x, 0), Complex(minor, major), Complex(major, minor))
    return Complex(root.x, copy_sign(root.y, z.y))


def _in_halves(x: Value) -> tuple[Value, Value]:
    """Whether exp(x) is about to overflow, and if so half of x, whose exponential does not."""
    edge = math.log(np.finfo(x.dtype.numpy).max) - 1
    return less(edge, x), select(less(2 * edge, x), edge, x * 0.5)


def _exp(z: Complex) -> Complex:
    large, half = _in_halves(z.x)
    size = real.exp(select(large, half, z.x))
    return Complex(real.cos(z.y), real.sin(z.y)) * size * select(large, size, 1)


def _expm1(z: Complex) -> Complex:
    whole, sine = _exp(z), real.sin(z.y * 0.5)
    near_zero = real.expm1(z.x) * real.cos(z.y) - 2 * sine * sine
    return Complex(select(less(z.x, 1), near_zero, whole.x - 1), whole.y)


def _log(z: Complex) -> Complex:
    small, large = by_magnitude(*z)
    huge, tiny = less(2.0**60, large), less(large, 2.0**-60)
    doublings = select(huge, 60, select(tiny, -60, like(large, 0)))
    scale = select(huge, 2.0**-60, select(tiny, 2.0**60, like(large, 1)))
    far = real.log(hypot(*z * scale)) + doublings * math.log(2)
    near = real.log1p(real.fma(small, small, (large - 1) * (large + 1))) * 0.5
    return Complex(select(less(absolute(large - 1), 0.5), near, far), atan2(z.y, z.x))


def _log1p(z: Complex) -> Complex:
    far, near = _log(z + 1), real.log1p(z.x * (z.x + 2) + z.y * z.y) * 0.5
    return Complex(select(less(by_magnitude(*z)[1], 0.5), near, far.x), far.y)


def _hyperbolic(z: Complex) -> tuple[Complex, Complex]:
    """The sine and the cosine."""
    large, half = _in_halves(absolute(z.x))
    rest = select(large, real.exp(half), 1)
    sinh = select(large, copy_sign(rest * 0.5, z.x), real.sinh(z.x))
    cosh = select(large, rest * 0.5, real.cosh(z.x))
    sin, cos = real.sin(z.y), real.cos(z.y)
    return Complex(sinh * cos, cosh * sin) * rest, Complex(cosh * cos, sinh * sin) * rest


def _tanh(z: Complex) -> Complex:
    tan, sinh = real.tan(z.y), real.sinh(z.x)
    secant = 1 + tan * tan
    divisor = 1 + secant * sinh * sinh
    near = Complex(secant * real.sqrt(1 + sinh * sinh) * sinh / divisor, tan / divisor)
    far = Complex(real.tanh(z.x), 4 * tan / secant * real.exp(-2 * absolute(z.x)))
    return choose(less(20, absolute(z.x)), far, near)


def _asin(z: Complex) -> Complex:
    a, b = sqrt(-z + 1), sqrt(z + 1)
    return Complex(atan2(z.x, (a * b).x), real.asinh((a.conjugate() * b).y))


def _acos(z: Complex) -> Complex:
    a, b = sqrt(-z + 1), sqrt(z + 1)
    return Complex(2 * atan2(a.x, b.x), real.asinh((b.conjugate() * a).y))


def _acosh(z: Complex) -> Complex:
    a, b = sqrt(z + -1), sqrt(z + 1)
    return Complex(real.asinh((a.conjugate() * b).x), 2 * atan2(a.y, b.x))


def _atanh(z: Complex) -> Complex:
    x, y = absolute(z.x), z.y
    gap = hypot(1 - x, y)
    near_pole = real.log(hypot(1 + x, y)) - real.log(gap)
    twice = select(less(gap, 0.5), near_pole, real.log1p(x / gap * 4 / gap) * 0.5)
    return Complex(copy_sign(twice, z.x), atan2(y, ((1 - x) * (1 + x) - y * y) * 0.5)) * 0.5


_Function = Callable[[Complex], Complex]


def _holomorphic(
    name: str, formula: _Function, derivative: Callable[[Complex, Complex], Complex]
) -> _Function:
    """An op gives one `part` of the result. `derivative` takes the operand and the result."""

    def slopes(x: Value, y: Value, result: Value, *, part: int) -> tuple[Value, Value]:
        slope = derivative(Complex(x, y), apply(Complex(x, y)))
        return (slope.y, slope.x) if part else (slope.x, -slope.y)

    def apply(z: Complex) -> Complex:
        return Complex(op(*z, part=0), op(*z, part=1))

    def evaluate(x: Array, y: Array, *, part: int) -> Any:
        result = getattr(np, name)(np.stack([x, y], -1).copy().view(f"c{2 * x.itemsize}")[..., 0])
        return result.imag if part else result.real

    def decompose(x: Value, y: Value, *, part: int) -> Value:
        result = formula(Complex(x, y))
        return result.y if part else result.x

    op = Formula(f"complex_{name}", evaluate, decompose, slopes)
    return apply


def _mirrored(function: _Function) -> _Function:
    """An odd function of i z, over i."""
    return lambda z: function(z.swapped()).swapped()


sqrt: _Function = _holomorphic("sqrt", _sqrt, lambda z, w: w.inverse() * 0.5)
exp: _Function = _holomorphic("exp", _exp, lambda z, w: w)
expm1 = _holomorphic("expm1", _expm1, lambda z, w: exp(z))
log = _holomorphic("log", _log, lambda z, w: z.inverse())
log1p = _holomorphic("log1p", _log1p, lambda z, w: (z + 1).inverse())
sinh: _Function = _holomorphic("sinh", lambda z: _hyperbolic(z)[0], lambda z, w: cosh(z))
cosh: _Function = _holomorphic("cosh", lambda z: _hyperbolic(z)[1], lambda z, w: sinh(z))
tanh = _holomorphic("tanh", _tanh, lambda z, w: -(w * w) + 1)
asin = _holomorphic("asin", _asin, lambda z, w: (sqrt(-z + 1) * sqrt(z + 1)).inverse())
acos = _holomorphic("acos", _acos, lambda z, w: -(sqrt(-z + 1) * sqrt(z + 1)).inverse())
acosh = _holomorphic("acosh", _acosh, lambda z, w: (sqrt(z + -1) * sqrt(z + 1)).inverse())
atanh = _holomorphic("atanh", _atanh, lambda z, w: ((-z + 1) * (z + 1)).inverse())
sin, tan, asinh, atan = map(_mirrored, (sinh, tanh, asin, atanh))


def cos(z: Complex) -> Complex:
    return cosh(z.turned())
