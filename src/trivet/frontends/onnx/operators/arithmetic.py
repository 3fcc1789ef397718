"""Operators on single elements: arithmetic, logic, casts and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value

_DIRECT: dict[str, Callable[..., Value]] = {
    "Abs": ops.absolute,
    "Add": ops.add,
    "And": ops.bit_and,
    "Atan": ops.atan,
    "BitwiseAnd": ops.bit_and,
    "BitwiseNot": ops.bit_not,
    "BitwiseOr": ops.bit_or,
    "BitwiseXor": ops.bit_xor,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Div": ops.divide,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Greater": lambda a, b: ops.less(b, a),
    "GreaterOrEqual": lambda a, b: ops.less_equal(b, a),
    "IsNaN": ops.is_nan,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Max": lambda *operands: reduce(ops.maximum, operands),
    "Min": lambda *operands: reduce(ops.minimum, operands),
    "Mul": ops.multiply,
    "Neg": ops.negate,
    "Not": ops.bit_not,
    "Or": ops.bit_or,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: ops.maximum(x, 0),
    "Round": ops.round_even,
    "Sigmoid": ops.logistic,
    "Sin": ops.sin,
    "Sqrt": ops.sqrt,
    "Sub": ops.subtract,
    "Sum": lambda *operands: reduce(ops.add, operands),
    "Tanh": ops.tanh,
    "Where": ops.select,
    "Xor": ops.bit_xor,
}
for _name, _function in _DIRECT.items():
    operator(_name)(_function)


def widely(compute: Callable[[Value], Value], x: Value) -> Value:
    """An operator of several steps on floats, which rounds a narrow one once, at the end."""
    if not x.dtype.is_float:
        raise InvalidNode(f"its input is {x.dtype}, but must be a float")
    return ops.convert(compute(ops.convert(x, x.dtype.computed)), x.dtype)


@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.convert(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.convert(x, like.dtype)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if not x.dtype.is_float:
        raise UnsupportedError("an integer base")
    # f32 holds few large integers, and an odd one must keep a negative base's sign.
    known = exponent.array is not None and abs(exponent.array.astype(float)).max(initial=0) < 2**24
    exact = exponent.dtype.computed is dtypes.f32 or (known and exponent.dtype.is_integer)
    dtype = x.dtype.computed if exact else dtypes.f64
    return ops.convert(ops.power(ops.convert(x, dtype), ops.convert(exponent, dtype)), x.dtype)


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return widely(lambda x: ops.select(ops.less(x, 0), x * alpha, x), x)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return ops.select(ops.less(x, 0), x * ops.broadcast_to(slope, x.shape), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return widely(lambda x: ops.clamp(alpha * x + beta, 0, 1), x)


@operator("HardSwish")
def hard_swish(x: Value) -> Value:
    return widely(lambda x: x * hard_sigmoid(x, alpha=1 / 6), x)


@operator("Softplus")
def softplus(x: Value) -> Value:
    return widely(lambda x: ops.maximum(x, 0) + ops.log1p(ops.exp(-ops.absolute(x))), x)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise InvalidNode(f"approximate is {approximate!r}, but must be 'none' or 'tanh'")
    return ops.gelu(x) if approximate == "none" else widely(_tanh_gelu, x)


def _tanh_gelu(x: Value) -> Value:
    return (x * 0.5) * (ops.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
