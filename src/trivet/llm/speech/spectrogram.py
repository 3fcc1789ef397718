"""Keeps the spectrogram of a whole recording, and gives windows of it.

Its loudest point sets the floor for all of it, so it must be complete before any is heard. A long
one goes to a temporary file.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from trivet.api.model import Model
from trivet.errors import ResourceError
from trivet.frontends.families.mels import FRAME, HOP, RATE
from trivet.frontends.families.whisper import BLOCK
from trivet.llm.speech.sound import Samples

_IN_MEMORY = 2**24
_RANGE = 8
"""The bels below the peak that count."""
_SILENCE = -7
"""In bels. White noise at about -80 dB of full scale reaches it, and 16-bit dither does not."""


class Spectrogram(AbstractContextManager["Spectrogram"]):
    def __init__(self, model: Model, bands: int, window: int) -> None:
        self._model, self._bands, self._window = model, bands, window
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._peak, self._samples = -np.inf, 0

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def frames(self) -> int:
        """Those that the recording has. Silence follows, in one that is shorter than a window."""
        return self._samples // HOP

    @property
    def is_long(self) -> bool:
        return self.frames > self._window

    def fill(self, pieces: Iterable[Samples]) -> None:
        length = (BLOCK - 1) * HOP + FRAME
        for first, block in enumerate(self._blocks(pieces, length)):
            if (count := max(self.frames, self._window) - first * BLOCK) <= 0:
                break
            samples = np.pad(block, (0, length - len(block)))
            mels = self._model.run({"samples": samples})["mels"][:count]
            self._peak = max(self._peak, mels.max())
            try:
                self._file.write(mels.tobytes())
            except OSError as error:
                raise ResourceError(
                    f"the spectrogram cannot be kept in a temporary file: {error.strerror}.\n"
                    f"Fix: set TMPDIR to a folder with room, or cut the audio into parts."
                ) from None

    def window(self, first: int) -> Samples | None:
        """From a frame on, scaled as the encoder takes it. None if it is silent."""
        row = self._bands * np.dtype(np.float32).itemsize
        self._file.seek(first * row)
        data = self._file.read(self._window * row)
        mels = np.frombuffer(data, np.float32).reshape(-1, self._bands)
        if (mels[2:-2] < _SILENCE).all():  # the outer frames reach into other windows
            return None
        scaled = (np.maximum(mels, self._peak - _RANGE) + 4) / 4
        return np.pad(scaled, [(0, self._window - len(scaled)), (0, 0)])

    def _blocks(self, pieces: Iterable[Samples], length: int) -> Iterator[Samples]:
        """The samples under each block of frames. The recording is mirrored about both its ends."""
        held, before = np.zeros(0, np.float32), FRAME // 2
        for piece in self._filled(pieces):
            held = np.concatenate([held, piece])
            while len(held) >= length + FRAME:
                held, before = np.pad(held, (before, 0), "reflect"), 0
                yield held[:length]
                held = held[BLOCK * HOP :]
        held = np.pad(held, (before, FRAME // 2), "reflect")
        yield from (held[start:][:length] for start in range(0, len(held), BLOCK * HOP))

    def _filled(self, pieces: Iterable[Samples]) -> Iterator[Samples]:
        for piece in pieces:
            self._samples += len(piece)
            yield piece
        for start in range(self._samples, end := self._window * HOP, RATE):
            yield np.zeros(min(RATE, end - start), np.float32)
