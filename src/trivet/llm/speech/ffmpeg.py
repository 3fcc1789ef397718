"""FFmpeg's libraries, as PyAV carries them, and sound of one channel in its terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import numpy as np

from trivet.errors import ResourceError
from trivet.llm.speech.sound import Samples, Speech

try:
    import av
except ImportError as error:
    raise ResourceError(
        f"speech needs PyAV, which cannot be imported ({error}).\n"
        f"Fix: pip install 'trivet[speech]'."
    ) from None

__all__ = ["av", "frame_of", "resampled"]


def frame_of(samples: Samples, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = rate
    return frame


def resampled(sounds: Iterable[Speech], rate: int) -> Iterator[Samples]:
    """A second or so at a time. The rate of what comes in may change on the way."""
    for given, run in groupby(sounds, attrgetter("rate")):
        resampler = av.AudioResampler("flt", "mono", rate)
        for samples, _ in run:
            for start in range(0, len(samples), given):
                yield from _samples(resampler.resample(frame_of(samples[start:][:given], given)))
        yield from _samples(resampler.resample(None))


def _samples(frames: Iterable[av.AudioFrame | None]) -> Iterator[Samples]:
    return (np.asarray(frame.to_ndarray()[0], np.float32) for frame in frames if frame is not None)
