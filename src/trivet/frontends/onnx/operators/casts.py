"""Operators that change the type of a tensor's elements."""

from __future__ import annotations

import math

from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx.operators.arithmetic import cast_saturating
from trivet.frontends.onnx.operators.strings import cast_text
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.tensors import code_of, dtype_of
from trivet.frontends.onnx.values import Item, Strings, describe
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value

_FRACTION = (1 << 52) - 1
_CARRIES = {"up": _FRACTION, "nearest": 1 << 51, "down": 0}
"""What each `round_mode` adds to the bits of an f64, before its fraction is dropped."""


@operator("Cast", takes=Takes.ITEMS)
def cast(x: Item, *, to: int, saturate: int = 1, round_mode: str = "up") -> Item:
    if not isinstance(x, Value | Strings):
        raise InvalidNode(f"its input is {describe(x)}, but must be a tensor")
    if to == TensorProto.STRING:
        return cast_text(x, to)
    dtype = dtype_of(to)
    if isinstance(x, Strings):
        read = cast_text(x, TensorProto.DOUBLE if dtype.is_float else to)
        return cast(read, to=to, saturate=saturate, round_mode=round_mode)
    if dtype is dtypes.f8e8m0:
        return ops.convert(_power_of_two(x, bool(saturate), round_mode), dtype)
    if saturate and dtype in dtypes.FLOAT8:
        return cast_saturating(x, dtype)
    return ops.convert(x, dtype)


@operator("CastLike", takes=Takes.ITEMS)
def cast_like(x: Item, like: Item, *, saturate: int = 1, round_mode: str = "up") -> Item:
    if not isinstance(like, Value | Strings):
        raise InvalidNode(f"its second input is {describe(like)}, but must be a tensor")
    to = code_of(like.dtype) if isinstance(like, Value) else TensorProto.STRING
    return cast(x, to=to, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    if to == TensorProto.STRING:
        raise InvalidNode("a string has no fixed bits to take")
    return ops.bitcast(x, dtype_of(to))


def _power_of_two(x: Value, saturate: bool, round_mode: str) -> Value:
    """The magnitude of `x` as an f64 that f8e8m0 holds, or NaN."""
    if round_mode not in _CARRIES:
        raise InvalidNode(f"round_mode is {round_mode!r}, but must be 'up', 'down' or 'nearest'")
    magnitude = ops.absolute(ops.convert(x, dtypes.f64))
    inside = ops.clamp(magnitude, *dtypes.f8e8m0.finite_range)
    bits = ops.bit_and(ops.bitcast(inside, dtypes.i64) + _CARRIES[round_mode], ~_FRACTION)
    valid = ops.equal(inside, inside if saturate else magnitude)
    return ops.select(valid, ops.bitcast(bits, dtypes.f64), math.nan)
