"""What each arithmetic op of a kernel means, as exact NumPy. Every emitter must agree with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trivet.ir import dtypes
from trivet.ir.dtypes import BOOL, INTEGER, Array, DType

FLOAT = frozenset({dtypes.f32, dtypes.f64})
NUMBER = INTEGER | FLOAT
ANY = NUMBER | BOOL


@dataclass(frozen=True)
class Op:
    """An op whose operands all have one type. So has its result, unless it `compares`."""

    arity: int
    accepts: frozenset[DType]
    evaluate: Callable[..., Array]
    compares: bool = False


@dataclass(frozen=True)
class Dot:
    """Opens i32 words `a` and `b` into smaller integers, and adds their products to a third."""

    left: DType
    right: DType
    saturates: bool = False
    """Whether the sum of each two neighbouring products is first clamped to i16."""

    def __call__(self, a: Array, b: Array, total: Array) -> Array:
        left, right = a.view(self.left.numpy), b.view(self.right.numpy)
        products = left.astype(np.int64) * right
        pairs = products.reshape(*products.shape[:-1], total.shape[-1], -1, 2).sum(-1)
        pairs = pairs.clip(-(2**15), 2**15 - 1) if self.saturates else pairs
        return np.asarray((total + pairs.sum(-1)).astype(np.int32))


DOTS = {
    "dot_u8": Dot(dtypes.u8, dtypes.i8),
    "dot_u8_saturating": Dot(dtypes.u8, dtypes.i8, saturates=True),
    "dot_i8": Dot(dtypes.i8, dtypes.i8),
    "dot_i16": Dot(dtypes.i16, dtypes.i16),
}


def divide(a: Array, b: Array) -> Array:
    """Integers round toward zero, wrap on overflow, and give 0 for a zero divisor."""
    if a.dtype.kind not in "iu":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def minimum(a: Array, b: Array) -> Array:
    """NaN wins, and -0 is below +0."""
    if a.dtype.kind in "iub":
        return np.asarray(np.minimum(a, b))
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


def maximum(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(a, b) if a.dtype.kind in "iub" else -minimum(-a, -b))


def shift_left(a: Array, count: Array) -> Array:
    """The count is read as unsigned, and one past the width shifts everything out."""
    inside = (count >= 0) & (count < 8 * a.itemsize)
    return np.where(inside, a << np.where(inside, count, 0), 0).astype(a.dtype)


def shift_right(a: Array, count: Array) -> Array:
    last = 8 * a.itemsize - 1
    inside = (count >= 0) & (count <= last)
    shifted = a >> np.where(inside, count, last).astype(a.dtype)
    return np.asarray(shifted if a.dtype.kind == "i" else np.where(inside, shifted, 0), a.dtype)


def leading_zeros(a: Array) -> Array:
    bits = a.view(f"u{a.itemsize}")
    for count in (1, 2, 4, 8, 16, 32)[: 2 + a.itemsize.bit_length()]:
        bits = bits | bits >> count
    return np.asarray(np.bitwise_count(~bits), a.dtype)


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """`a*b + c` with one rounding."""
    if a.dtype == np.float64:
        return _wide_fma(*np.broadcast_arrays(a, b, c))
    # The product is exact in f64, so rounding twice goes wrong only from halfway between two f32.
    product = a.astype(np.float64) * b.astype(np.float64)
    total = np.asarray(product + c.astype(np.float64))
    result = total.astype(np.float32)
    doubtful = total.view(np.uint64).astype(np.uint32) << 4 == 0
    if doubtful.any() and (doubtful := doubtful & (result != total)).any():
        terms = (np.broadcast_to(x, total.shape)[doubtful] for x in (product, c))
        result[doubtful] = round_to_odd(*_two_sum(*terms))
    return result


def _wide_fma(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, and fractions where a part of it could leave the range."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, rest = _two_sum(c, product)
    plain = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b)
    result = np.where(plain, product + c, total + round_to_odd(*_two_sum(rest, error)))
    extreme = ~np.isfinite(c)
    for x, reach in ((a, 400), (b, 400), (c, 800)):
        extreme |= abs(np.frexp(x)[1]) > reach
    extreme &= ~plain
    result[extreme] = np.frompyfunc(_rational_fma, 3, 1)(a[extreme], b[extreme], c[extreme])
    return result


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what rounding took from it."""
    total = np.asarray(a + b)
    part = total - a
    return total, (a - (total - part)) + (b - part)


def round_to_odd(rounded: Array, error: Array) -> Array:
    """Of the two floats around `rounded + error`, the one whose last bit is set."""
    moves = (rounded.view(f"u{rounded.itemsize}") & 1 == 0) & ((error < 0) | (error > 0))
    toward = np.where(error > 0, np.inf, -np.inf).astype(rounded.dtype)
    return np.where(moves, np.nextafter(rounded, toward), rounded)


def _rational_fma(a: float, b: float, c: float) -> float:
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def cast(a: Array, dtype: DType) -> Array:
    """Integers wrap. A float becomes an integer by truncating and saturating, and NaN gives 0."""
    if a.dtype.kind != "f" or not dtype.is_integer:
        return a.astype(dtype.numpy)
    wide = a.astype(np.float64)
    above, below = wide >= float(dtype.highest + 1), wide <= float(dtype.lowest)
    inside = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype.numpy)
    highest, lowest = dtype.numpy.type(dtype.highest), dtype.numpy.type(dtype.lowest)
    return np.where(above, highest, np.where(below, lowest, inside))


OPS = {
    "add": Op(2, NUMBER, np.add),
    "sub": Op(2, NUMBER, np.subtract),
    "mul": Op(2, NUMBER, np.multiply),
    "div": Op(2, NUMBER, divide),
    "rem": Op(2, INTEGER, np.fmod),
    "neg": Op(1, NUMBER, np.negative),
    "abs": Op(1, NUMBER, np.abs),
    "min": Op(2, ANY, minimum),
    "max": Op(2, ANY, maximum),
    "fma": Op(3, FLOAT, fused_multiply_add),
    "sqrt": Op(1, FLOAT, np.sqrt),
    "floor": Op(1, FLOAT, np.floor),
    "ceil": Op(1, FLOAT, np.ceil),
    "trunc": Op(1, FLOAT, np.trunc),
    "round": Op(1, FLOAT, np.rint),
    "and": Op(2, INTEGER | BOOL, np.bitwise_and),
    "or": Op(2, INTEGER | BOOL, np.bitwise_or),
    "xor": Op(2, INTEGER | BOOL, np.bitwise_xor),
    "not": Op(1, INTEGER | BOOL, np.invert),
    "shl": Op(2, INTEGER, shift_left),
    "shr": Op(2, INTEGER, shift_right),
    "clz": Op(1, INTEGER, leading_zeros),
    "eq": Op(2, ANY, np.equal, compares=True),
    "ne": Op(2, ANY, np.not_equal, compares=True),
    "lt": Op(2, ANY, np.less, compares=True),
    "le": Op(2, ANY, np.less_equal, compares=True),
    **{name: Op(3, frozenset({dtypes.i32}), dot) for name, dot in DOTS.items()},
}
"""A `Let` may also be a `select`, `cast`, `bitcast`, `widen_half` or `any`, which mix types."""


def evaluate(op: str, operands: list[Array], dtype: DType) -> Array:
    """The result of a `Let`, whose element type is `dtype`. Vectors lie along the last axis."""
    with np.errstate(all="ignore"):
        if op == "select":
            return np.where(operands[0], operands[1], operands[2])
        if op == "any":
            return np.asarray(operands[0].any(-1, keepdims=True))
        if op == "cast":
            return cast(operands[0], dtype)
        if op == "widen_half":
            return operands[0].view(np.float16).astype(np.float32)
        if op == "bitcast":
            return operands[0].view(dtype.numpy)
        return np.asarray(OPS[op].evaluate(*operands))
