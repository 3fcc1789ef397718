"""`trivet.Speaker`."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterator

import numpy as np

from trivet.api.model import Model
from trivet.api.seeding import SEED, Seeded
from trivet.api.settings import settings
from trivet.errors import InputError, ModelError
from trivet.llm.speech.sound import Samples, Speech
from trivet.llm.speech.voices import address_of, voice_beside
from trivet.runtime.cache.folder import chosen_folder

_SPEEDS = 0.25, 4
_INPUTS = {"input", "input_lengths", "scales"}
_GOLDEN = 0x9E3779B97F4A7C15
"""From one sentence's seed to the next, so that near seeds share none."""


class Speaker:
    """Speaks text in a Piper voice. Many threads may use one at the same time.

    Args:
        source: The path or `hf://` address of a voice's `.onnx` file, beside which its
            `.onnx.json` lies, or a name on the hub such as `en_US-ljspeech-medium`.
        threads, target, isa, memory_limit: As `trivet.load` takes them.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        threads: int | None = None,
        target: str = "cpu",
        isa: str | None = None,
        memory_limit: int | None = None,
    ) -> None:
        chosen, address = settings(target, isa, threads, memory_limit), address_of(source)
        frontend = Seeded(address, chosen_folder())
        self._voice = voice_beside(address)
        self._model = Model(frontend, chosen)
        self._inputs = {spec.name for spec in self._model.inputs}
        if (own := self._inputs - {SEED.name}) - {"sid"} != _INPUTS:
            raise ModelError(
                f"{address!r} takes {sorted(own)}, but a Piper voice takes {sorted(_INPUTS)}.\n"
                f"Fix: pass a voice that Piper exported."
            )

    @property
    def rate(self) -> int:
        return self._voice.rate

    @property
    def speakers(self) -> dict[str, int]:
        """The number of each that has a name."""
        return dict(self._voice.names)

    @property
    def fingerprint(self) -> str:
        return self._model.fingerprint

    def speak(
        self,
        text: str,
        *,
        speed: float = 1.0,
        speaker: str | int | None = None,
        seed: int | None = None,
    ) -> Speech:
        """The whole text. `speed` is from 0.25 to 4, and each `seed` gives another reading."""
        parts = [x.samples for x in self.sentences(text, speed=speed, speaker=speaker, seed=seed)]
        return Speech(np.concatenate([np.zeros(0, np.float32), *parts]), self.rate)

    def sentences(
        self,
        text: str,
        *,
        speed: float = 1.0,
        speaker: str | int | None = None,
        seed: int | None = None,
    ) -> Iterator[Speech]:
        """What `speak` gives, each sentence made when it is asked for. Errors come at once."""
        _check(text, speed, seed)
        noise, length, length_noise = self._voice.scales
        feeds = {
            "scales": np.array([noise, length / float(speed), length_noise], np.float32),
            "sid": np.array([self._number_of(speaker)], np.int64),
        }

        def spoken(place: int, ids: list[int]) -> Speech:
            given = feeds | {
                "input": np.array([ids], np.int64),
                "input_lengths": np.array([len(ids)], np.int64),
                SEED.name: np.array((int(seed or 0) + place * _GOLDEN) % 2**64, np.uint64),
            }
            sound, *_ = self._model.run({name: given[name] for name in self._inputs}).values()
            return Speech(_normalized(sound.reshape(-1)), self.rate)

        return (spoken(*x) for x in list(enumerate(self._voice.sentences(text))))

    def stream(
        self,
        text: str,
        format: str = "wav",
        rate: int | None = None,
        *,
        speed: float = 1.0,
        speaker: str | int | None = None,
        seed: int | None = None,
    ) -> Iterator[bytes]:
        """The parts of one file, as its sentences are made. `Speech.encode` lists the formats."""
        from trivet.llm.speech.encoding import streamed

        parts = self.sentences(text, speed=speed, speaker=speaker, seed=seed)
        return streamed(parts, format, self.rate if rate is None else rate)

    def _number_of(self, speaker: str | int | None) -> int:
        voice = self._voice
        if speaker is None:
            return voice.usual
        if isinstance(speaker, str) and speaker in voice.names:
            return voice.names[speaker]
        if str(speaker) in map(str, range(voice.count)):
            return int(speaker)
        named = f", or a name such as {', '.join(list(voice.names)[:8])}" if voice.names else ""
        raise InputError(
            f"this voice has no speaker {speaker!r}.\n"
            f"Fix: leave it out, or give a number from 0 to {voice.count - 1}{named}."
        )


def _check(text: object, speed: object, seed: object) -> None:
    if not isinstance(text, str):
        raise InputError(f"the text is a {type(text).__name__}.\nFix: pass one string.")
    if not isinstance(speed, numbers.Real) or speed < _SPEEDS[0] or not speed <= _SPEEDS[1]:
        raise InputError(
            f"speed is {speed!r}.\nFix: give a number from {_SPEEDS[0]} to {_SPEEDS[1]}."
        )
    if seed is not None and not isinstance(seed, numbers.Integral):
        raise InputError(f"seed is {seed!r}.\nFix: give a whole number.")


def _normalized(samples: Samples) -> Samples:
    """To a peak of 1, as Piper does."""
    peak = np.abs(samples).max(initial=0)
    if not np.isfinite(peak):
        raise ModelError("the voice made samples that are not finite.\nFix: download it again.")
    return np.asarray(samples / peak if peak > 1e-8 else samples, np.float32)
