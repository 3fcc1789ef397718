"""Linear quantization, and products of quantized tensors, whose sums are exact in i32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.operators.arithmetic import cast_saturating
from trivet.frontends.onnx.operators.convolutions import convolved
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value
from trivet.ops import quantized
from trivet.ops.contract import check_shape, replaced
from trivet.ops.contractions import integer_matmul
from trivet.ops.convolutions import integer_conv


def widened(x: Value) -> Value:
    """Quantized elements in a type that holds their differences."""
    return ops.convert(x, dtypes.f32 if x.dtype.is_float else dtypes.i32)


def along(parameter: Value, like: Value, axis: int) -> Value:
    """A scale or zero point in a shape that broadcasts to `like`. A vector lies along `axis`."""
    if parameter.type.count == 1:
        return ops.reshape(parameter, ())
    if parameter.rank == 1:
        axis = ops.check_axis(axis, like.rank)
        if not current().is_one(length := parameter.shape[0]):
            current().require(
                length, "==", like.shape[axis], "the length of a scale or zero point", length - 1
            )
        parameter = ops.reshape(parameter, (length, *[1] * (like.rank - 1 - axis)))
    return ops.broadcast_to(parameter, like.shape)


def centred(x: Value, zero: Value | None, axis: int = -1) -> Value:
    """Integers less their zero point, as an integer contraction takes them."""
    if not quantized.fits_a_byte(x.dtype):
        raise InvalidNode(f"an operand is {x.dtype}, but must be integers of up to 8 bits")
    steps = ops.convert(x, dtypes.f32)
    if zero is None:
        return steps
    _check_zero_point(zero, x.dtype)
    return steps - along(ops.convert(zero, dtypes.f32), x, axis)


def scaled(sums: Value, factor: Value, axis: int = -1) -> Value:
    """Integer sums times a scale, as f32."""
    return ops.convert(sums, dtypes.f32) * along(ops.convert(factor, dtypes.f32), sums, axis)


def saturated(steps: Value, zero: Value) -> Value:
    """The integers of the zero point's type that are nearest to `steps` away from it."""
    return _saturated(steps, ops.convert(ops.reshape(zero, ()), steps.dtype), zero.dtype)


def unpacked(x: Value, bits: int, run: int = 1) -> Value:
    """The fields of the bytes along the last axis, lowest first, for each run of bytes in turn."""
    if x.dtype is not dtypes.u8 or bits not in (1, 2, 4, 8):
        raise InvalidNode(f"fields of {bits} bits cannot be packed in {x.dtype}")
    *rows, length = x.shape
    runs = ops.reshape(x, (*rows, length // run, run))
    fields = [ops.bit_and(ops.shift_right(runs, low), 2**bits - 1) for low in range(0, 8, bits)]
    return ops.reshape(ops.concat(fields, -1), (*rows, length * (8 // bits)))


def by_blocks(
    compute: Callable[..., Value], x: Value, *parameters: Value, axis: int, block_size: int
) -> Value:
    """Calls `compute` on elements and their parameters: per tensor, per axis, or per block."""
    if block_size < 0:
        raise InvalidNode(f"block_size is {block_size}, but must not be negative")
    if not block_size or not any(parameter.rank for parameter in parameters):
        if any(parameter.rank > 1 and parameter.type.count != 1 for parameter in parameters):
            raise InvalidNode("its scale has several axes, so it needs a block_size")
        return compute(x, *(along(parameter, x, axis) for parameter in parameters))
    axis = ops.check_axis(axis, x.rank)
    length, nothing = x.shape[axis], (0,) * x.rank
    if isinstance(length, int):
        block_size = max(min(block_size, length), 1)
    count = dims.ceil_div(length, block_size)
    whole = ops.pad(x, nothing, replaced(nothing, axis, count * block_size - length))
    blocks = ops.reshape(whole, replaced(x.shape, axis, count, block_size))

    def spread(parameter: Value) -> Value:
        if parameter.type.count == 1:
            return ops.reshape(parameter, ())
        check_shape(parameter.shape, replaced(x.shape, axis, count), "the scale or zero point")
        return ops.broadcast(
            parameter, blocks.shape, [*range(axis + 1), *range(axis + 2, x.rank + 1)]
        )

    y = compute(blocks, *map(spread, parameters))
    return ops.narrow(ops.reshape(y, whole.shape), axis, 0, length)


@operator("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else dtypes.u8 if zero is None else zero.dtype
    if dtype.bits > 16 or dtype in (dtypes.boolean, dtypes.f16, dtypes.bf16):
        raise InvalidNode(f"nothing can be quantized to {dtype}")
    if zero is not None:
        _check_zero_point(zero, dtype)
    dividing = dtype_of(precision) if precision else _arithmetic_type(scale.dtype)
    if context().opset < 23:  # which first says that a narrow scale makes a narrow division
        dividing = dividing.computed

    def compute(x: Value, scale: Value, zero: Value) -> Value:
        steps = ops.convert(x / scale, dividing.computed)
        if not dtype.is_float:
            return _saturated(steps, zero, dtype)
        steps = ops.select(ops.equal(zero, 0), steps, steps + zero)  # -0 stays so
        return (cast_saturating if saturate else ops.convert)(steps, dtype)

    zero = ops.convert(ops.constant(0) if zero is None else zero, dividing.computed)
    operands = ops.convert(x, dividing), ops.convert(scale, dividing), zero
    return by_blocks(compute, *operands, axis=axis, block_size=block_size)


@operator("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    def compute(x: Value, scale: Value, zero: Value | None = None) -> Value:
        return ops.convert(x if zero is None else x - zero, dtypes.f32) * scale

    factor, zeros = ops.convert(scale, dtypes.f32), [] if zero is None else [zero]
    if zero is not None:
        _check_zero_point(zero, x.dtype)
    y = None if block_size else _kept_visible(x, factor, zero, axis)
    if y is None:
        operands = widened(x), factor, *map(widened, zeros)
        y = by_blocks(compute, *operands, axis=axis, block_size=block_size)
    return ops.convert(y, dtype_of(output_dtype) if output_dtype else _arithmetic_type(scale.dtype))


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Value) -> list[Value]:
    """The standard's body would divide by 0 where every element is 0."""
    low = ops.minimum(ops.reduce(x, ops.MIN, range(x.rank)), 0)
    high = ops.maximum(ops.reduce(x, ops.MAX, range(x.rank)), 0)
    scale = ops.select(ops.equal(low, high), 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, dtypes.u8)
    return [quantize(x, scale, zero), scale, zero]


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return integer_matmul(centred(a, a_zero, -2), centred(b, b_zero, -1))


@operator("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **sliding: Any
) -> Value:
    if x_zero is not None:
        current().require(x_zero.type.count, "==", 1, "the number of the input's zero points")
    sums = convolved(integer_conv, centred(x, x_zero), centred(w, w_zero, 0), **sliding)
    return ops.move_axis(sums, -1, 1)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sums = matmul_integer(a, b, a_zero, b_zero)
    if a_scale.rank == 1 and a_scale.shape != (1,):
        a_scale = ops.reshape(a_scale, (*a_scale.shape, 1))
    return saturated(scaled(sums, rescaling(a_scale, b_scale, y_scale)), y_zero)


@operator("QLinearConv")
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **sliding: Any,
) -> Value:
    sums = conv_integer(x, w, x_zero, w_zero, **sliding)
    sums = sums if bias is None else sums + along(bias, sums, 1)
    factor = rescaling(ops.reshape(x_scale, ()), w_scale, y_scale)
    return saturated(scaled(sums, factor, 1), y_zero)


def rescaling(left: Value, right: Value, result: Value) -> Value:
    """How many steps of a product's scale one step of each operand's scale makes."""
    left, right, result = (ops.convert(scale, dtypes.f32) for scale in (left, right, result))
    return left * right / ops.reshape(result, ())


def _kept_visible(x: Value, scale: Value, zero: Value | None, axis: int) -> Value | None:
    """The dequantized tensor as one node, if it could be an integer product's operand or bias."""
    if not quantized.fits_a_byte(x.dtype) and x.dtype is not dtypes.i32:
        return None
    given = scale, ops.constant(0, x.dtype) if zero is None else zero
    if any(p.type.count != 1 and (p.rank != 1 or not p.type.is_static) for p in given):
        return None
    scale, zero = (ops.reshape(p, ()) if p.type.count == 1 else p for p in given)
    axis = ops.check_axis(axis, x.rank) if scale.rank or zero.rank else 0
    return quantized.dequantize(x, scale, zero, axis)


def _saturated(steps: Value, zero: Value | float, dtype: DType) -> Value:
    if dtype.is_float:
        raise InvalidNode(f"its zero point is {dtype}, but must be an integer")
    whole = ops.clamp(ops.round_even(steps) + zero, dtype.lowest, dtype.highest)
    return ops.convert(whole, dtype)


def _arithmetic_type(scale: DType) -> DType:
    return scale if scale.is_float and scale.bits >= 16 else dtypes.f32


def _check_zero_point(zero: Value, dtype: DType) -> None:
    if zero.dtype is not dtype:
        raise InvalidNode(f"its zero point is {zero.dtype}, but the quantized type is {dtype}")
