"""Convolutions, pools, matrix products and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from trivet import ops
from trivet.frontends import fourier
from trivet.frontends.tosa.operators.scaling import scaled
from trivet.frontends.tosa.operators.step import (
    Step,
    extreme,
    long,
    lowers,
    saturated,
    single,
    wide,
)
from trivet.ir import dtypes
from trivet.ir.builder import emit
from trivet.ir.dtypes import DType
from trivet.ir.graph import Contract, Value
from trivet.ops.contract import replaced
from trivet.ops.contractions import integer_dot
from trivet.ops.convolutions import integer_conv
from trivet.ops.elementwise import leading_zeros

_Product = Callable[[Contract, Value, Value], Value]
_INTEGRAL: dict[Contract, Contract] = {ops.conv: integer_conv, ops.dot: integer_dot}


def _sums(
    step: Step, op: Contract, product: _Product, factors: Sequence[Value], zeros: Sequence[Value]
) -> tuple[Value, Callable[[], Value]]:
    """Sums of products in f32, i32 or i64, and a way to get integer ones without wrapping."""

    def centred(dtype: DType) -> list[Value]:
        return [
            ops.convert(x, dtype) - ops.convert(single(zero), dtype)
            if x.dtype is dtypes.i8
            else ops.convert(x, dtype)
            for x, zero in zip(factors, zeros, strict=True)
        ]

    def exact() -> Value:  # f64 holds every int48, and every product of int16
        return long(product(op, *centred(dtypes.f64)))

    if step.dtype is dtypes.i64:
        return exact(), exact
    return product(_INTEGRAL[op] if step.dtype.is_integer else op, *centred(dtypes.f32)), exact


def _convolved(
    step: Step, product: _Product, x: Value, w: Value, bias: Value, *zeros: Value
) -> Value:
    sums, exact = _sums(step, ops.conv, product, (x, w), zeros)
    bias = single(bias) if bias.shape == (1,) else bias
    step.expect_fits(exact)
    step.expect_fits(lambda: exact() + long(bias))
    return ops.convert(sums + ops.convert(bias, sums.dtype), step.dtype)


def _padded(x: Value, pad: Sequence[int], fill: float = 0) -> Value:
    return ops.pad(x, (0, *pad[::2], 0), (0, *pad[1::2], 0), fill)


@lowers("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def conv(step: Step, *operands: Value) -> Value:
    def product(op: Contract, x: Value, w: Value) -> Value:
        if step.use.operator.name == "DEPTHWISE_CONV2D":
            w, groups = ops.reshape(w, (*w.shape[:2], 1, step.shape[-1])), x.shape[-1]
        else:
            w, groups = ops.move_axis(w, 0, -1), 1
        sliding = {"strides": step["stride"], "dilations": step["dilation"]}
        return emit(op, _padded(x, step["pad"]), w, **sliding, groups=groups)

    return _convolved(step, product, *operands)


@lowers("TRANSPOSE_CONV2D")
def transposed_conv(step: Step, *operands: Value) -> Value:
    """A convolution with the kernel turned round, over pixels that have zeros between them."""

    def product(op: Contract, x: Value, w: Value) -> Value:
        taps, margins = w.shape[1:3], []
        for axis, (stride, count) in enumerate(zip(step["stride"], taps, strict=True), 1):
            size = x.shape[axis]
            if size != 1:
                x = ops.reshape(x, replaced(x.shape, axis, size, 1))
                x = ops.pad(x, [0] * x.rank, replaced((0,) * x.rank, axis + 1, stride - 1))
                x = ops.reshape(x, (*x.shape[:axis], size * stride, *x.shape[axis + 2 :]))
                x = ops.narrow(x, axis, 0, (size - 1) * stride + 1)
            margins += [count - 1 + pad for pad in step["out_pad"][2 * axis - 2 : 2 * axis]]
        turned = ops.slice(w, (0, taps[0] - 1, taps[1] - 1, 0), w.shape, (1, -1, -1, 1))
        pixels, weights = _padded(x, margins), ops.move_axis(turned, 0, -1)
        return emit(op, pixels, weights, strides=(1, 1), dilations=(1, 1), groups=1)

    return _convolved(step, product, *operands)


@lowers("MATMUL")
def matmul(step: Step, a: Value, b: Value, *zeros: Value) -> Value:
    sums, exact = _sums(step, ops.dot, emit, (a, b), zeros)
    step.expect_fits(exact)
    return ops.convert(sums, step.dtype)


def _pooled(step: Step, x: Value, by: ops.Monoid) -> Value:
    padded = _padded(x, step["pad"], by.identity(x.dtype))
    return ops.reduce_window(padded, by, (1, *step["kernel"], 1), (1, *step["stride"], 1), [1] * 4)


@lowers("MAX_POOL2D")
def max_pool(step: Step, x: Value) -> Value:
    return extreme(x, ops.MAX, step["nan_mode"], partial(_pooled, step))


@lowers("AVG_POOL2D")
def average_pool(step: Step, x: Value, input_zero: Value, output_zero: Value) -> Value:
    counts = _counts(step, 1) * _counts(step, 2)
    if x.dtype.is_float:
        return ops.convert(
            _pooled(step, wide(x), ops.SUM) / ops.convert(counts, dtypes.f32), x.dtype
        )
    y, before, after = (ops.convert(n, dtypes.i32) for n in (x, input_zero, output_zero))
    step.expect_fits(lambda: _pooled(step, long(y - single(before)), ops.SUM), "int32")
    bits = 64 - leading_zeros(counts - 1)
    multiplier = ops.convert(ops.shift_left(2**30 + 1, bits) / counts, dtypes.i32)
    mean = scaled(_pooled(step, y - single(before), ops.SUM), multiplier, 30 + bits)
    return saturated(ops.convert(mean, dtypes.i32) + single(after), x.dtype)


def _counts(step: Step, axis: int) -> Value:
    """How many taps along an axis fall on the image, for each place of the window."""
    taps, (before, after) = step["kernel"][axis - 1], step["pad"][2 * axis - 2 : 2 * axis]
    if not before and not after:
        return ops.constant(taps, dtypes.i64)
    start = ops.iota(step.shape[axis]) * step["stride"][axis - 1] - before
    counts = ops.minimum(start + taps, step.use.shape("input")[axis]) - ops.maximum(start, 0)
    return ops.reshape(counts, (step.shape[axis], *[1] * (3 - axis)))


@lowers("FFT2D", "RFFT2D")
def transform(step: Step, *parts: Value) -> list[Value]:
    shape, sign = step.use.shape("output_real"), 1 if len(parts) == 2 and step["inverse"] else -1
    batch, height, width = parts[0].shape
    signal = ops.concat([ops.reshape(part, (batch, height, 1, width)) for part in parts], 2)
    along = fourier.transform(signal, sign, shape[2])
    down = fourier.transform(ops.transpose(along, (0, 3, 2, 1)), sign, height)
    spectrum = ops.transpose(down, (2, 0, 3, 1))
    return [ops.reshape(ops.narrow(spectrum, 0, part, 1), shape) for part in range(2)]
