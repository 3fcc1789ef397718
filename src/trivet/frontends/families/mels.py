"""The spectrogram that Whisper hears: power in bands of Slaney's mel scale, in bels."""

from __future__ import annotations

import math

import numpy as np

from trivet import ops
from trivet.frontends import fourier
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value
from trivet.ops.windows import unfolded

RATE, FRAME, HOP = 16_000, 400, 160
"""The samples in a second, in a frame, and from the start of one frame to the next."""
_LEAST_POWER = 1e-10
_BREAK, _HERTZ_PER_MEL, _GROWTH = 1000, 200 / 3, math.log(6.4) / 27
"""The scale is linear up to the break, and each mel above it multiplies by `exp(_GROWTH)`."""


def log_mels(samples: Value, bands: int) -> Value:
    """`[frames, bands]`, for each whole frame of a vector."""
    hann = np.sin(np.arange(FRAME) * (math.pi / FRAME)) ** 2
    frames = unfolded(samples, (FRAME,), (HOP,), (1,)) * ops.constant(hann.astype(np.float32))
    signal = ops.reshape(frames, (frames.shape[0], 1, FRAME))
    spectra = fourier.transform(signal, -1, FRAME // 2 + 1)
    power = ops.reduce(spectra * spectra, ops.SUM, [1])
    return ops.log10(ops.maximum(ops.dot(power, ops.constant(_filters(bands))), _LEAST_POWER))


def _filters(bands: int) -> Array:
    """`[frequencies, bands]`: triangles of equal area, whose corners are evenly spaced in mels."""
    knee = _BREAK / _HERTZ_PER_MEL
    mels = np.linspace(0, knee + math.log(RATE / 2 / _BREAK) / _GROWTH, bands + 2)
    corners = np.where(mels < knee, mels * _HERTZ_PER_MEL, _BREAK * np.exp(_GROWTH * (mels - knee)))
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.arange(FRAME // 2 + 1)[:, None] * (RATE / FRAME)
    slopes = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak))
    return np.asarray(np.maximum(slopes.round(9), 0) * 2 / (right - left), np.float32)
