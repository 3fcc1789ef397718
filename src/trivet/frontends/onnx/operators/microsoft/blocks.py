"""Weights of a few bits, packed into bytes, with a scale and a zero point for each block."""

from __future__ import annotations

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.frontends.onnx.operators.microsoft.fused import plus
from trivet.frontends.onnx.operators.quantization import by_blocks, unpacked
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import replaced

_FP4 = 0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4
_NORMAL_QUANTILES = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_CODES = {0: (*_FP4, *(-x for x in _FP4)), 1: _NORMAL_QUANTILES}
"""What the nibbles of bitsandbytes stand for, by `quant_type`."""


@contributed("MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` allows rounding `a` to fewer bits, which is never done."""
    if weight_prepacked:
        raise UnsupportedError("weights that are packed for CUDA")
    if min(K, N, block_size) < 1:
        raise InvalidNode("K, N and block_size must be positive")
    if b.type.count == 0:
        return plus(ops.full((*a.shape[:-1], N), 0, a.dtype), bias)
    count = dims.ceil_div(K, block_size)
    steps = unpacked(ops.reshape(b, (N, count * block_size * bits // 8)), bits)
    scales = ops.reshape(scales, (N, count))
    if zeros is None:
        zeros = ops.constant(1 << (bits - 1))
    elif zeros.dtype is dtypes.u8:
        zeros = unpacked(ops.reshape(zeros, (N, dims.ceil_div(count * bits, 8))), bits)
        zeros = ops.narrow(zeros, 1, 0, count)
    else:
        zeros = ops.reshape(zeros, (N, count))
    if groups is not None:
        steps, groups, block_size = ops.narrow(steps, 1, 0, K), ops.narrow(groups, 0, 0, K), 1
        scales, zeros = (ops.take(x, groups, 1) if x.rank else x for x in (scales, zeros))
    weights = ops.narrow(_dequantized(steps, scales, zeros, 1, block_size), 1, 0, K)
    y = ops.dot(ops.convert(a, a.dtype.computed), ops.transpose(weights, (1, 0)))
    return ops.convert(plus(y, bias), a.dtype)


@contributed("MatMulBnb4")
def matmul_coded_nibbles(
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """Blocks run on from one row of the weights to the next. A byte's high nibble comes first."""
    if min(K, N, block_size) < 1 or quant_type not in _CODES or b.dtype is not dtypes.u8:
        raise InvalidNode("K, N and block_size must be positive, quant_type 0 or 1, and B bytes")
    swapped = ops.bit_or(ops.shift_left(b, 4), ops.shift_right(b, 4))
    codes = ops.narrow(unpacked(ops.reshape(swapped, (b.type.count,)), 4), 0, 0, N * K)
    steps = ops.take(ops.constant(_CODES[quant_type], dtypes.f32), ops.convert(codes, dtypes.i8), 0)
    scales = ops.convert(ops.reshape(scales, (scales.type.count,)), dtypes.f32)
    weights = by_blocks(ops.multiply, steps, scales, axis=0, block_size=block_size)
    weights = ops.transpose(ops.reshape(weights, (N, K)), (1, 0) if transB else (0, 1))
    return ops.convert(ops.dot(ops.convert(a, a.dtype.computed), weights), a.dtype)


@contributed("GatherBlockQuantized")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only what is picked is dequantized. An index that is out of range picks zeros."""
    axis, blocked = (ops.check_axis(axis, data.rank) for axis in (gather_axis, quantize_axis))
    is_packed = data.dtype is dtypes.u8 and bits != 8
    if is_packed and axis in (blocked, data.rank - 1):
        raise InvalidNode("packed data cannot be gathered along its last or its quantized axis")
    if scales.rank != data.rank:
        raise InvalidNode(f"its scales are {scales.type}, but must have {data.rank} axes")
    size, indices = current().dims(data.shape[axis]), ops.convert(indices, dtypes.i64)
    indices = ops.select(ops.less(indices, 0), indices + size, indices)
    rows = ops.clamp(indices, 0, size - 1)
    block_size = block_size or current().pin(data.shape[blocked], "the quantized axis")

    def picked(x: Value, rows: Value) -> Value:
        x = ops.take(x, rows, axis)
        return unpacked(x, bits) if is_packed else x

    steps, blocks = picked(data, rows), rows / block_size if axis == blocked else rows
    if data.dtype.is_float:
        scales = ops.broadcast_to(scales, replaced(data.shape, blocked, scales.shape[blocked]))
    factors = ops.take(scales, blocks, axis)
    if zeros is None:
        zeros = ops.constant(1 << (bits - 1) if data.dtype is dtypes.u8 else 0)
    else:
        zeros = picked(zeros, blocks)
        zeros = ops.narrow(zeros, zeros.rank - 1, 0, factors.shape[-1]) if is_packed else zeros
    if axis == blocked:
        y = _scaled(*(ops.convert(x, dtypes.f32) for x in (steps, factors, zeros)))
    else:
        moved = blocked + indices.rank - 1 if blocked > axis else blocked
        y = _dequantized(steps, factors, zeros, moved, block_size)
    inside = ops.broadcast(ops.equal(rows, indices), y.shape, range(axis, axis + indices.rank))
    return ops.convert(ops.select(inside, y, 0), scales.dtype)


def _scaled(steps: Value, scale: Value, zero: Value) -> Value:
    return (steps - zero) * scale


def _dequantized(steps: Value, scales: Value, zeros: Value, axis: int, block_size: int) -> Value:
    operands = (ops.convert(x, dtypes.f32) for x in (steps, scales, zeros))
    return by_blocks(_scaled, *operands, axis=axis, block_size=block_size)
