"""FFmpeg's libraries, as PyAV carries them, and sound of one channel in its terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError, ResourceError

try:
    import av
except ImportError as error:
    raise ResourceError(
        f"speech needs PyAV, which cannot be imported ({error}).\n"
        f"Fix: pip install 'trivet[speech]'."
    ) from None

__all__ = ["Samples", "Sound", "av", "checked_rate", "frame_of", "resampled"]

Samples = NDArray[np.float32]
_RATES = range(100, 3_072_001)


class Sound(NamedTuple):
    samples: Samples
    """One channel, on which 1 is the loudest."""
    rate: int


def checked_rate(rate: object) -> int:
    if not isinstance(rate, int | float | np.number) or not 0 < rate < 2**31 or rate % 1:
        raise InputError(f"the sample rate is {rate!r}.\nFix: give a whole number of hertz.")
    if int(rate) not in _RATES:
        raise InputError(
            f"the sample rate is {rate}, outside {_RATES[0]} to {_RATES[-1]}.\n"
            f"Fix: give the samples that one second has, such as 16000."
        )
    return int(rate)


def frame_of(samples: Samples, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = rate
    return frame


def resampled(sounds: Iterable[Sound], rate: int) -> Iterator[Samples]:
    """A second or so at a time. The rate of what comes in may change on the way."""
    for given, run in groupby(sounds, attrgetter("rate")):
        resampler = av.AudioResampler("flt", "mono", rate)
        for samples, _ in run:
            for start in range(0, len(samples), given):
                yield from _samples(resampler.resample(frame_of(samples[start:][:given], given)))
        yield from _samples(resampler.resample(None))


def _samples(frames: Iterable[av.AudioFrame | None]) -> Iterator[Samples]:
    return (np.asarray(frame.to_ndarray()[0], np.float32) for frame in frames if frame is not None)
