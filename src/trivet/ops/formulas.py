"""Real functions that a few elementwise ops compute, and that have a derivative of their own.

A formula scales and selects to keep its range and its edges, which would spoil a derivative that
was taken through it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from trivet.ir import dtypes
from trivet.ir.builder import emit
from trivet.ir.dtypes import Array
from trivet.ir.graph import Node, Role, Tangents, TensorType, Value
from trivet.kir import semantics
from trivet.kir.elementary import tables
from trivet.ops.contract import Composite, check_dtype, check_shape
from trivet.ops.conversions import bitcast
from trivet.ops.elementwise import (
    absolute,
    atan,
    bit_and,
    bit_or,
    bit_xor,
    equal,
    exp,
    fma,
    less,
    log,
    select,
    sqrt,
)
from trivet.ops.pointwise import aligned
from trivet.ops.views import full

_T = TypeVar("_T")


class Formula(Composite):
    """`slopes` gives one for each operand, from the operands, the result and the attributes."""

    role = Role.ELEMENTWISE

    def __init__(
        self,
        name: str,
        evaluate: Callable[..., Any],
        formula: Callable[..., Value],
        slopes: Callable[..., Sequence[Value]],
    ) -> None:
        super().__init__(name)
        self._evaluate, self._formula, self._slopes = evaluate, formula, slopes

    def __call__(self, *operands: Value, **attributes: Any) -> Value:
        return emit(self, *aligned(*operands), **attributes)

    def infer(self, *operands: TensorType, **attributes: Any) -> TensorType:
        for operand in operands[1:]:
            check_shape(operand.shape, operands[0].shape, "an operand")
        return TensorType(check_dtype(self, semantics.FLOAT, *operands), operands[0].shape)

    def evaluate(self, *operands: Array, **attributes: Any) -> Array:
        return np.asarray(self._evaluate(*operands, **attributes))

    def decompose(self, *operands: Value, **attributes: Any) -> Value:
        return self._formula(*operands, **attributes)

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        slopes = self._slopes(*node.inputs, node.output, **node.attributes)
        first, *rest = (d * slope for d, slope in zip(tangents, slopes, strict=True) if d)
        return sum(rest, first)


def like(x: Value, number: float) -> Value:
    return full(x.shape, number, x.dtype)


def sign_bit(x: Value) -> Value:
    return less(bitcast(x, dtypes.signed(x.dtype.bits)), 0)


def copy_sign(x: Value, sign: Value) -> Value:
    return select(bit_xor(sign_bit(x), sign_bit(sign)), -x, x)


def is_infinite(x: Value) -> Value:
    return equal(absolute(x), math.inf)


def by_magnitude(a: Value, b: Value) -> tuple[Value, Value]:
    """The smaller absolute value, and the larger."""
    a, b = absolute(a), absolute(b)
    return select(less(a, b), a, b), select(less(a, b), b, a)


def whole_power(x: _T, exponent: int) -> _T:
    """By repeated squaring, for an exponent above 0."""
    squares = [x]
    while exponent >> len(squares):
        squares.append(operator.mul(squares[-1], squares[-1]))
    return functools.reduce(operator.mul, [y for n, y in enumerate(squares) if exponent >> n & 1])


def _fixed_power(x: Value, *, exponent: float) -> Value:
    whole, half = divmod(abs(exponent), 1)
    factors = [whole_power(x, int(whole))] if whole else []
    factors += [absolute(sqrt(x))] if half else []
    product = functools.reduce(operator.mul, factors or [like(x, 1)])
    return 1 / product if exponent < 0 else product


def _power_slope(x: Value, y: Value, *, exponent: float) -> list[Value]:
    return [exponent * fixed_power(x, exponent=exponent - 1) if exponent else like(x, 0)]


def _hypot(a: Value, b: Value) -> Value:
    small, large = by_magnitude(a, b)
    range_ = np.finfo(a.dtype.numpy).maxexp
    edge, step = 2.0 ** (range_ * 3 // 8), 2.0 ** (range_ * 3 // 4)

    def scale(of_large: float) -> Value:
        of_others = select(less(large, 1 / edge), 1 / of_large, like(a, 1))
        return select(less(edge, large), of_large, of_others)

    low, high = small * scale(1 / step), large * scale(1 / step)
    length = sqrt(fma(high, high, low * low)) * scale(step)
    return select(bit_or(is_infinite(a), is_infinite(b)), math.inf, length)


def _hypot_slopes(a: Value, b: Value, length: Value) -> list[Value]:
    divisor = select(equal(length, 0), 1, length)
    return [a / divisor, b / divisor]


def _atan2(y: Value, x: Value) -> Value:
    rise, run = absolute(y), absolute(x)
    both_zero = bit_and(equal(rise, 0), equal(run, 0))
    angle = atan(select(both_zero, 0, select(equal(rise, run), 1, rise / run)))
    return copy_sign(select(sign_bit(x), math.pi - angle, angle), y)


def _atan2_slopes(y: Value, x: Value, angle: Value) -> list[Value]:
    inverse = 1 / hypot(x, y)
    return [x * inverse * inverse, -y * inverse * inverse]


def _cbrt(x: Value) -> Value:
    """One step of Newton's method makes up for the error of the logarithm."""
    size = absolute(x)
    guess = exp(log(size) * (1 / 3))
    root = guess - (guess - size / (guess * guess)) * (1 / 3)
    return select(bit_or(equal(x, 0), is_infinite(x)), x, copy_sign(root, x))


def _erfc(x: Value) -> Value:
    limit = tables.ERFC_LIMIT[x.dtype]
    size = select(less(limit, absolute(x)), limit, absolute(x))
    t, series = size / (size + tables.ERFC_PIVOT), like(x, 0)
    for coefficient in reversed((1, *tables.ERFC[x.dtype])):
        series = fma(series, t, coefficient)
    square = size * size
    ratio = series / (1 + 2 * size)
    tail = fma(ratio, fma(-size, size, square), ratio) * exp(-square)
    return select(less(x, 0), 2 - tail, tail)


fixed_power: Formula = Formula(
    "fixed_power", lambda x, exponent: x**exponent, _fixed_power, _power_slope
)
"""For an `exponent` that is a multiple of a half. Each product is rounded."""
hypot: Formula = Formula("hypot", np.hypot, _hypot, _hypot_slopes)
atan2 = Formula("atan2", np.arctan2, _atan2, _atan2_slopes)
cbrt = Formula("cbrt", np.cbrt, _cbrt, lambda x, y: [1 / (3 * y * y)])
erfc = Formula(
    "erfc",
    lambda x: np.vectorize(math.erfc, [x.dtype])(x),
    _erfc,
    lambda x, y: [exp(-x * x) * (-2 / math.sqrt(math.pi))],
)
