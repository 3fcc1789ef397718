"""Operators on single elements: arithmetic, logic and elementary functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from trivet import ops
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_dtype


def _only(accepted: frozenset[DType], function: Callable[..., Value]) -> Callable[..., Value]:
    """An operator that takes fewer types than the op that computes it."""

    def checked(*operands: Value) -> Value:
        if (dtype := operands[0].dtype) not in accepted:
            raise InvalidNode(f"it takes {', '.join(dtypes.names(accepted))}, not {dtype}")
        return function(*operands)

    return checked


_DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": ops.absolute,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Add": ops.add,
    "And": _only(dtypes.BOOL, ops.bit_and),
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "BitwiseAnd": _only(dtypes.INTEGER, ops.bit_and),
    "BitwiseNot": _only(dtypes.INTEGER, ops.bit_not),
    "BitwiseOr": _only(dtypes.INTEGER, ops.bit_or),
    "BitwiseXor": _only(dtypes.INTEGER, ops.bit_xor),
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Greater": lambda a, b: ops.less(b, a),
    "GreaterOrEqual": lambda a, b: ops.less_equal(b, a),
    "IsNaN": ops.is_nan,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Max": lambda *operands: reduce(ops.maximum, operands),
    "Min": lambda *operands: reduce(ops.minimum, operands),
    "Mul": ops.multiply,
    "Neg": ops.negate,
    "Not": _only(dtypes.BOOL, ops.bit_not),
    "Or": _only(dtypes.BOOL, ops.bit_or),
    "Reciprocal": lambda x: 1 / x,
    "Round": ops.round_even,
    "Sigmoid": ops.logistic,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "Where": ops.select,
    "Xor": _only(dtypes.BOOL, ops.bit_xor),
}
for _name, _function in _DIRECT.items():
    operator(_name)(_function)


def widely(compute: Callable[[Value], Value], x: Value) -> Value:
    """An operator of several steps on floats, which rounds a narrow one once, at the end."""
    if x.dtype not in dtypes.FLOAT:
        raise InvalidNode(f"its input is {x.dtype}, but must be a float of 16 bits or more")
    return ops.convert(compute(ops.convert(x, x.dtype.computed)), x.dtype)


def cast_saturating(x: Value, dtype: DType) -> Value:
    """The finite `dtype` nearest to `x`. Ties go to even, and NaN stays where `dtype` has it."""
    low, high = dtype.finite_range
    x = ops.convert(x, x.dtype.computed)
    if dtype.is_float:
        wide = x.dtype if x.dtype is dtype.computed else dtypes.f64
        return ops.convert(ops.clamp(ops.convert(x, wide), low, high), dtype)
    if x.dtype.is_float:
        x = ops.convert(ops.round_even(x), dtype.computed)
    x = ops.maximum(x, low) if low > x.dtype.lowest else x
    return ops.convert(ops.minimum(x, high) if high < x.dtype.highest else x, dtype)


@operator("Sum")
def total(*operands: Value) -> Value:
    return ops.convert(_wide_total(operands), operands[0].dtype)


@operator("Mean")
def mean(*operands: Value) -> Value:
    return ops.convert(_wide_total(operands) / len(operands), operands[0].dtype)


def _wide_total(operands: Sequence[Value]) -> Value:
    dtype = check_dtype(ops.add, dtypes.NUMBER, *(x.type for x in operands))
    return reduce(ops.add, (ops.convert(x, dtype.computed) for x in operands))


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if fmod not in (0, 1):
        raise InvalidNode(f"fmod is {fmod}, but must be 0 or 1")
    return ops.remainder(a, b) if fmod else ops.modulo(a, b)


@operator("BitShift")
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidNode(f"direction is {direction!r}, but must be 'LEFT' or 'RIGHT'")
    return ops.shift_left(x, count) if direction == "LEFT" else ops.shift_right(x, count)


@operator("Sign")
def sign(x: Value) -> Value:
    if x.dtype in dtypes.INTEGER:
        return ops.clamp(x, max(x.dtype.lowest, -1), 1)
    return ops.select(ops.less(0, x), 1, ops.select(ops.less(x, 0), -1, ops.absolute(x)))


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if not x.dtype.is_float:
        raise InvalidNode(f"its input is {x.dtype}, but must be a float")
    wide = ops.convert(x, x.dtype.computed)
    if detect_negative and detect_positive:
        return ops.equal(ops.absolute(wide), math.inf)
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return ops.equal(wide, wanted)


@operator("Erf")
def erf(x: Value) -> Value:
    if x.dtype in dtypes.INTEGER:  # as opsets before 13 allow
        return ops.convert(ops.erf(ops.convert(x, dtypes.f64)), x.dtype)
    return ops.erf(x)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if refused := {x.dtype, exponent.dtype} - dtypes.NUMBER:
        raise InvalidNode(f"it takes {', '.join(dtypes.names(dtypes.NUMBER))}, not {refused.pop()}")
    if x.dtype.is_integer and exponent.dtype.is_integer:
        dtype = x.dtype if x.dtype is exponent.dtype else dtypes.i64
        result = ops.integer_power(ops.convert(x, dtype), ops.convert(exponent, dtype))
        return ops.convert(result, x.dtype)
    # f32 holds few large integers, and an odd one must keep a negative base's sign.
    known = exponent.array is not None and abs(exponent.array.astype(float)).max(initial=0) < 2**24
    exact = exponent.dtype.computed is dtypes.f32 or (known and exponent.dtype.is_integer)
    dtype = x.dtype.computed if exact and x.dtype.is_float else dtypes.f64
    return ops.convert(ops.power(ops.convert(x, dtype), ops.convert(exponent, dtype)), x.dtype)
