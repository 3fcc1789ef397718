"""Quantized tensors, whose integers stay visible until products of them have been found."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet.ir import dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Node, NoRule, Role, TensorType, Value
from trivet.ops.contract import Composite, check_dtype
from trivet.ops.conversions import convert, widened
from trivet.ops.views import broadcast


def fits_a_byte(dtype: DType) -> bool:
    """Whether a type is an integer one whose differences lie within 255 of 0."""
    return dtype.is_integer and dtype.bits <= 8


class Dequantize(Composite):
    """`(x - zero) * scale` as f32. Each parameter is a scalar, or a vector along `axis`.

    It is never folded, and no kernel sees it: the first pass leaves its decomposition.
    """

    role = Role.OPAQUE

    def __call__(self, x: Value, scale: Value, zero: Value, axis: int) -> Value:
        return emit(self, x, scale, zero, axis=axis)

    def infer(self, x: TensorType, scale: TensorType, zero: TensorType, *, axis: int) -> TensorType:
        if not fits_a_byte(x.dtype) and x.dtype is not dtypes.i32:
            raise InvalidNode(f"{self} takes i32 and integers of up to 8 bits, not {x.dtype}")
        check_dtype(self, dtypes.ANY, x, zero)
        for length in (*scale.shape, *zero.shape):
            current().require(length, "==", x.shape[axis], "the length of a scale or zero point")
        return TensorType(check_dtype(self, frozenset({dtypes.f32}), scale), x.shape)

    def evaluate(self, x: Array, scale: Array, zero: Array, *, axis: int) -> Array:
        scale, zero = (
            p.reshape(-1, *[1] * (x.ndim - 1 - axis)) if p.ndim else p for p in (scale, zero)
        )
        steps = np.subtract(widened(x), widened(zero), dtype=np.int32)
        return np.asarray(steps.astype(scale.dtype) * scale)

    def decompose(self, x: Value, scale: Value, zero: Value, *, axis: int) -> Value:
        return convert(self.steps(x, zero, axis), dtypes.f32) * _spread(scale, x, axis)

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        if any(mapped[1:]):
            raise NoRule
        x, scale, zero = node.inputs
        return self(x, scale, zero, node["axis"] + 1)

    def steps(self, x: Value, zero: Value, axis: int) -> Value:
        """`x - zero`: as f32 for bytes, which is what integer contractions take, or else as i32."""
        dtype = dtypes.f32 if fits_a_byte(x.dtype) else x.dtype
        x, zero = convert(x, dtype), convert(zero, dtype)
        return x if zero.array is not None and not zero.array.any() else x - _spread(zero, x, axis)


dequantize = Dequantize("dequantize")


def _spread(parameter: Value, like: Value, axis: int) -> Value:
    return broadcast(parameter, like.shape, [axis] * parameter.rank)
