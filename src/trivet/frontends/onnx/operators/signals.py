"""Fourier transforms and the mel filter bank. The window functions use the standard's bodies."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from trivet import ops
from trivet.frontends import fourier
from trivet.frontends.onnx import operands
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape

_MEL_BREAK = 700
"""In hertz. A mel is proportional to `log(1 + frequency / 700)`."""


@operator("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    usual = 1 if context().opset < 20 else -2
    along = ops.check_axis(usual if axis is None else operands.number(axis, "an axis"), x.rank)
    if along == x.rank - 1:
        raise InvalidNode("its axis is the last, which holds the real and imaginary parts")
    signal = ops.move_axis(_widened(x), along, -1)
    if length is not None:
        n = operands.extent(length, "dft_length")
    else:
        n = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    n = _positive(n, "the length of the transform")
    if inverse and onesided:
        y = fourier.to_real(fourier.resized(signal, n // 2 + 1), n)
    else:
        bins = n // 2 + 1 if onesided else n
        y = fourier.transform(fourier.resized(signal, n), 1 if inverse else -1, bins)
    if inverse:
        y /= ops.convert(current().dims(n), y.dtype)
    return ops.convert(ops.move_axis(y, -1, along), x.dtype)


@operator("STFT")
def stft(
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if x.rank not in (2, 3):
        raise InvalidNode(f"its signal is {x.type}, but must be [batch, samples, 1 or 2]")
    signal = _widened(x if x.rank == 3 else ops.reshape(x, (*x.shape, 1)))  # PyTorch exports 2 axes
    n = x.shape[1] if length is None else operands.extent(length, "frame_length")
    if window is not None:
        check_shape(window.shape, (window.type.count if length is None else n,), "its window")
        n = window.shape[0]
    n = _positive(n, "the length of a frame")
    hop = _positive(operands.extent(step, "frame_step"), "its frame_step")
    current().require(n, "<=", x.shape[1], "the length of a frame")
    count = operands.renamed(dims.maximum(x.shape[1] - n, 0) // hop + 1)
    starts = ops.broadcast(ops.iota(count) * current().dims(hop), (count, n), [0])
    frames = ops.move_axis(ops.take(signal, starts + ops.iota(n), 1), -1, -2)
    if window is not None:
        frames *= ops.convert(window, frames.dtype)
    y = fourier.transform(frames, -1, n // 2 + 1 if onesided else n)
    if frames.shape[-2] == 1:
        y = _off_the_cut(y, frames)
    return ops.convert(ops.move_axis(y, -1, -2), x.dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = TensorProto.FLOAT,
) -> Value:
    """Triangles whose corners are whole bins, evenly spaced in mels."""

    def real(x: Value) -> Value:
        return ops.convert(ops.reshape(x, ()), dtypes.f64)

    count, bins = operands.extent(bands, "num_mel_bins"), operands.extent(length, "dft_length")
    low, high = (ops.log1p(real(edge) / _MEL_BREAK) for edge in (lowest, highest))
    mels = ops.convert(ops.iota(count + 2), dtypes.f64) * ((high - low) / (real(bands) + 2)) + low
    corners = ops.floor((real(length) + 1) * (_MEL_BREAK * ops.expm1(mels)) / real(rate))
    left, peak, right = (ops.narrow(corners, 0, first, count) for first in range(3))
    shape = (bins // 2 + 1, count)
    place = ops.broadcast(ops.convert(ops.iota(shape[0]), dtypes.f64), shape, [0])
    rising, falling = (place - left) / (peak - left), (right - place) / (right - peak)
    slopes = ops.maximum(ops.select(ops.less(place, peak), rising, falling), 0)
    return ops.convert(ops.select(ops.equal(place, peak), 1, slopes), dtype_of(output_datatype))


def _widened(x: Value) -> Value:
    parts = current().pin(x.shape[-1], "whether a signal is complex")
    if parts not in (1, 2) or not x.dtype.is_float:
        raise InvalidNode(f"its signal is {x.type}, but must be floats with a last axis of 1 or 2")
    return ops.convert(ops.reshape(x, (*x.shape[:-1], parts)), x.dtype.computed)


def _positive(size: Dim, subject: str) -> Dim:
    current().require(1, "<=", size, subject)
    return dims.maximum(size, 1)


def _off_the_cut(spectra: Value, frames: Value) -> Value:
    """Lifts a negative first bin, and any bin that cancelled, by far less than their error.

    ONNX has no atan2. What PyTorch exports for it gives -pi in place of pi where the imaginary part
    is 0, and NaN where both parts are. Models get by since other transforms seldom give an exact 0.
    """
    real, imaginary = (ops.narrow(spectra, spectra.rank - 2, part, 1) for part in (0, 1))
    peak = ops.reduce(ops.absolute(frames), ops.MAX, [-1], keep=True)
    lift = peak * float(np.finfo(peak.dtype.numpy).eps) ** 2
    negative_mean = ops.bit_and(ops.less(real, 0), ops.equal(ops.iota(real.shape[-1]), 0))
    on_the_cut = ops.bit_and(ops.equal(imaginary, 0), ops.bit_or(negative_mean, ops.equal(real, 0)))
    return ops.concat([real, ops.select(on_the_cut, lift, imaginary)], -2)
