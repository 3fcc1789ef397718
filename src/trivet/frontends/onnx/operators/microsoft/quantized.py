"""Operators on tensors of 8 bits. Products are exact, and all else goes by way of f32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trivet import ops
from trivet.frontends.onnx.operators.activations import leaky_relu
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.frontends.onnx.operators.microsoft.fused import plus
from trivet.frontends.onnx.operators.pools import average_pool
from trivet.frontends.onnx.operators.quantization import (
    dequantize,
    matmul_integer,
    quantize,
    quantize_dynamically,
    quantized_conv,
    rescaling,
    saturated,
    scaled,
)
from trivet.frontends.onnx.operators.shapes import flatten
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value

contributed("QuantizeLinear")(quantize)
contributed("DequantizeLinear")(dequantize)


@contributed("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    factor = ops.convert(a_scale, dtypes.f32) * ops.convert(b_scale, dtypes.f32)
    y = plus(scaled(matmul_integer(a, b, a_zero, b_zero), factor), bias)
    return ops.convert(y, a_scale.dtype)


@contributed("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = quantize_dynamically(a)
    return matmul_integer_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@contributed("QGemm")
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (ops.transpose(x, (1, 0) if flip else (0, 1)) for x, flip in ((a, transA), (b, transB)))
    sums = plus(matmul_integer(a, b, a_zero, b_zero), c)
    if y_scale is None:
        return scaled(sums, alpha * a_scale * b_scale)
    steps = scaled(sums, rescaling(alpha * a_scale, b_scale, y_scale))
    return saturated(steps, ops.constant(0, a.dtype) if y_zero is None else y_zero)


@contributed("QLinearConv")
def quantized_conv_in_any_layout(
    x: Value, *operands: Value, channels_last: int = 0, **sliding: Any
) -> Value:
    return _channels_first(lambda x: quantized_conv(x, *operands, **sliding), x, channels_last)


def _register_through_floats(name: str, arity: int, compute: Callable[..., Value]) -> None:
    @contributed(name)
    def through_floats(*operands: Value, **attributes: Any) -> Value:
        """Each tensor comes with its scale and zero point, and the result's two follow."""
        if len(operands) not in (3 * arity + 1, 3 * arity + 2):
            raise InvalidNode(f"it has {len(operands)} inputs, but {name} has {3 * arity + 2}")
        y = compute(*_dequantized(operands[: 3 * arity]), **attributes)
        return _quantized_like(operands[0], y, *operands[3 * arity :])


def _softmax(x: Value, *, axis: int = -1, opset: int) -> Value:
    if opset < 13:
        return ops.reshape(ops.softmax(flatten(x, axis=axis)), x.shape)
    return ops.move_axis(ops.softmax(ops.move_axis(x, axis, -1)), -1, axis)


def _average_pool(x: Value, *, channels_last: int = 0, **sliding: Any) -> Value:
    return _channels_first(lambda x: average_pool(x, **sliding), x, channels_last)


def _global_average_pool(x: Value, *, channels_last: int = 0) -> Value:
    return _channels_first(lambda x: ops.mean(x, range(2, x.rank), keep=True), x, channels_last)


_register_through_floats("QLinearAdd", 2, ops.add)
_register_through_floats("QLinearMul", 2, ops.multiply)
_register_through_floats("QLinearSigmoid", 1, ops.logistic)
_register_through_floats("QLinearLeakyRelu", 1, leaky_relu)
_register_through_floats("QLinearSoftmax", 1, _softmax)
_register_through_floats("QLinearAveragePool", 1, _average_pool)
_register_through_floats("QLinearGlobalAveragePool", 1, _global_average_pool)


@contributed("QLinearConcat")
def quantized_concat(scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    return quantize(ops.concat(_dequantized(parts), axis), scale, zero)


@contributed("QLinearWhere")
def quantized_where(condition: Value, *operands: Value) -> Value:
    first, second = _dequantized(operands[:6])
    return _quantized_like(operands[0], ops.select(condition, first, second), *operands[6:])


def _dequantized(triples: tuple[Value, ...]) -> list[Value]:
    if not triples or len(triples) % 3:
        raise InvalidNode("each of its tensors must be followed by a scale and a zero point")
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    return [dequantize(x, ops.reshape(scale, ()), zero) for x, scale, zero in parts]


def _quantized_like(like: Value, y: Value, scale: Value, zero: Value | None = None) -> Value:
    zero = ops.constant(0, like.dtype) if zero is None else zero
    return quantize(y, ops.reshape(scale, ()), zero)


def _channels_first(compute: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    return ops.move_axis(compute(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else compute(x)
