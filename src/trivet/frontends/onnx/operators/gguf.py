"""DequantizePacked: GGUF's block formats, each a function from rows of bytes to rows of f32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operators.quantization import by_blocks, unpacked
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_E8M0 = tuple(2.0 ** (code - 128) for code in range(256))
_HALVED_E4M3 = tuple(
    0.0 if code == 127 else math.ldexp(code % 8 + 8 * (power > 0), max(power, 1) - 11)
    for code in range(256)
    for power in [code // 8 % 16]
)


@dataclass(frozen=True)
class _Blocks:
    """Reads the same bytes of every block."""

    rows: Value

    def raw(self, start: int, end: int) -> Value:
        return ops.narrow(self.rows, 1, start, end - start)

    def signed(self, start: int, end: int) -> Value:
        return _real(ops.convert(self.raw(start, end), dtypes.i8))

    def fields(self, start: int, end: int, bits: int, run: int | None = None) -> Value:
        return _real(unpacked(self.raw(start, end), bits, run or end - start))

    def number(self, start: int, dtype: DType = dtypes.f16) -> Value:
        word = dtypes.unsigned(dtype.bits)
        parts = (ops.convert(self.raw(start + i, start + i + 1), word) for i in range(dtype.size))
        whole = sum((x * 256**i for i, x in enumerate(parts)), ops.constant(0, word))
        return _real(ops.bitcast(whole, dtype))


def _real(x: Value) -> Value:
    return ops.convert(x, dtypes.f32)


def _coded(table: Sequence[float], codes: Value) -> Value:
    return ops.take(ops.constant(np.array(table, np.float32)), ops.convert(codes, dtypes.i32), 0)


def _scaled(steps: Value, scales: Value, offsets: Value | None = None) -> Value:
    """Each block is cut into as many parts as it has scales."""
    size = dims.evaluate(steps.shape[1] // scales.shape[1], {})
    y = by_blocks(ops.multiply, steps, scales, axis=1, block_size=size)
    return y if offsets is None else by_blocks(ops.subtract, y, offsets, axis=1, block_size=size)


def _five_bits(b: _Blocks, start: int) -> Value:
    return b.fields(start + 4, start + 20, 4) + b.fields(start, start + 4, 1, run=1) * 16


def _q2_k(b: _Blocks) -> Value:
    scales, offsets = (ops.narrow(b.fields(0, 16, 4), 1, start, 16) for start in (0, 16))
    return _scaled(b.fields(16, 80, 2, run=32), b.number(80) * scales, b.number(82) * offsets)


def _q3_k(b: _Blocks) -> Value:
    scales = b.fields(96, 104, 4) + b.fields(104, 108, 2) * 16 - 32
    return _scaled(b.fields(32, 96, 2, run=32) + b.fields(0, 32, 1) * 4 - 4, b.number(108) * scales)


def _with_six_bit_scales(b: _Blocks, steps: Value) -> Value:
    """Four of each are in the low bits of a byte, whose high bits top the other four's nibbles."""

    def eight(start: int, nibbles: int) -> Value:
        own = b.raw(start, start + 4)
        rest = ops.narrow(b.fields(12, 16, 4), 1, nibbles, 4) + _real(ops.shift_right(own, 6)) * 16
        return ops.concat([_real(ops.bit_and(own, 63)), rest], 1)

    return _scaled(steps, b.number(0) * eight(4, 0), b.number(2) * eight(8, 4))


def _q5_k(b: _Blocks) -> Value:
    return _with_six_bit_scales(b, b.fields(48, 176, 4, run=32) + b.fields(16, 48, 1) * 16)


def _q6_k(b: _Blocks) -> Value:
    steps = b.fields(0, 128, 4, run=64) + b.fields(128, 192, 2, run=32) * 16 - 32
    return _scaled(steps, b.number(208) * b.signed(192, 208))


def _iq4_xs(b: _Blocks) -> Value:
    scales = b.fields(4, 8, 4, run=1) + b.fields(2, 4, 2, run=1) * 16 - 32
    return _scaled(_coded(_NONLINEAR, b.fields(8, 136, 4, run=16)), b.number(0) * scales)


def _tq1_0(b: _Blocks) -> Value:
    """A byte is a fraction of 256, and its leading digits in base 3 are the elements."""
    runs = (0, 32, 5), (32, 48, 5), (48, 52, 4)
    shifted = [b.raw(start, end) * 3**i for start, end, digits in runs for i in range(digits)]
    return b.number(52) * (ops.floor(_real(ops.concat(shifted, 1)) * (3 / 256)) - 1)


def _nvfp4(b: _Blocks) -> Value:
    steps = _coded(_DOUBLED_FP4, b.fields(4, 36, 4, run=8))
    return _scaled(steps, _coded(_HALVED_E4M3, b.raw(0, 4)))


class _Format(NamedTuple):
    elements: int
    size: int
    decode: Callable[[_Blocks], Value]


_FORMATS = {
    "q1_0": _Format(128, 18, lambda b: b.number(0) * (b.fields(2, 18, 1, run=1) * 2 - 1)),
    "q2_0": _Format(64, 18, lambda b: b.number(0) * (b.fields(2, 18, 2, run=1) - 1)),
    "q4_0": _Format(32, 18, lambda b: b.number(0) * (b.fields(2, 18, 4) - 8)),
    "q4_1": _Format(32, 20, lambda b: b.number(0) * b.fields(4, 20, 4) + b.number(2)),
    "q5_0": _Format(32, 22, lambda b: b.number(0) * (_five_bits(b, 2) - 16)),
    "q5_1": _Format(32, 24, lambda b: b.number(0) * _five_bits(b, 4) + b.number(2)),
    "q8_0": _Format(32, 34, lambda b: b.number(0) * b.signed(2, 34)),
    "q8_1": _Format(32, 36, lambda b: b.number(0) * b.signed(4, 36)),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda b: _with_six_bit_scales(b, b.fields(16, 144, 4, run=32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: b.number(0, dtypes.f32) * b.signed(4, 260)),
    "iq4_nl": _Format(32, 18, lambda b: b.number(0) * _coded(_NONLINEAR, b.fields(2, 18, 4))),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: b.number(64) * (b.fields(0, 64, 2, run=32) - 1)),
    "mxfp4": _Format(
        32,
        17,
        lambda b: _coded(_HALVED_E8M0, b.raw(0, 1)) * _coded(_DOUBLED_FP4, b.fields(1, 17, 4)),
    ),
    "nvfp4": _Format(64, 36, _nvfp4),
}


@operator("DequantizePacked", since=29)
def dequantize_packed(
    x: Value, *, format: str, output_dtype: int = TensorProto.FLOAT, shape: Sequence[int]
) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in _FORMATS:
        raise UnsupportedError(f"the format {format!r}")
    elements, size, decode = _FORMATS[name]
    if x.dtype is not dtypes.u8 or x.rank != 1:
        raise InvalidNode(f"its input is {x.type}, but must be a vector of bytes")
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidNode(f"its shape {list(shape)} does not end in whole blocks of {elements}")
    count = math.prod(shape) // elements
    current().require(x.shape[0], "==", count * size, "the number of bytes")
    y = decode(_Blocks(ops.reshape(x, (count, size))))
    return ops.convert(ops.reshape(y, shape), dtype_of(output_dtype))
