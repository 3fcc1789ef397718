"""`trivet.Speech`: sound of one channel, as it passes between files and models."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError

Samples = NDArray[np.float32]
_LOWEST, _HIGHEST = 100, 3_072_000


class Speech(NamedTuple):
    """What a `Speaker` gives. A `Transcriber` takes it as it is."""

    samples: Samples
    """One channel, from -1 to 1."""
    rate: int

    @property
    def duration(self) -> float:
        return len(self.samples) / self.rate

    def encode(self, format: str = "wav", rate: int | None = None) -> bytes:
        """A file in `wav`, `mp3`, `flac`, `opus` or `aac`, or `pcm`: bare little-endian int16."""
        from trivet.llm.speech.encoding import encoded

        return encoded(self, format, self.rate if rate is None else rate)


def checked_rate(rate: object) -> int:
    if isinstance(rate, int | float | np.integer) and _LOWEST <= rate <= _HIGHEST and not rate % 1:
        return int(rate)
    raise InputError(
        f"the sample rate is {rate!r}, but must be a whole number from {_LOWEST} to {_HIGHEST}.\n"
        f"Fix: give the samples that one second has, such as 16000."
    )
