"""`trivet.Transcriber`."""

from __future__ import annotations

import importlib
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from trivet.api.checkpoints import compiled
from trivet.api.holding import Holder
from trivet.api.model import Model
from trivet.api.settings import settings
from trivet.errors import InputError, ModelError
from trivet.frontends.checkpoints import opened
from trivet.frontends.families.mels import HOP, RATE
from trivet.frontends.families.whisper import Whisper
from trivet.llm.speech.protocol import Protocol
from trivet.llm.speech.sound import Samples, Speech
from trivet.llm.speech.spectrogram import Spectrogram
from trivet.llm.speech.transcripts import Segment, Transcript
from trivet.llm.text import tokenizer_of
from trivet.runtime.cache.folder import key_of

if TYPE_CHECKING:
    from trivet.llm.speech.audio import Audio

_NEGLIGIBLE = 20
"""A token whose logit is this far below the best adds nothing that shows to their sum."""


class Transcriber:
    """Writes down speech, with a Whisper model. Many threads may use one at the same time.

    Args:
        source: A name on the hub, such as `openai/whisper-tiny`, or a folder.
        quantize: `"q8_0"` or `"q4_0"`, for smaller weights.
        threads, target, isa, memory_limit: As `trivet.load` takes them.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        quantize: str | None = None,
        threads: int | None = None,
        target: str = "cpu",
        isa: str | None = None,
        memory_limit: int | None = None,
    ) -> None:
        importlib.import_module("trivet.llm.speech.ffmpeg")  # if it is missing, say so first
        chosen, checkpoint = settings(target, isa, threads, memory_limit), opened(source, quantize)
        self._whisper = Whisper(checkpoint)
        if not (tokenizer := tokenizer_of(checkpoint)).size:
            raise ModelError(
                f"{checkpoint.name} has no tokenizer.\n"
                f"Fix: put the model's tokenizer.json beside its weights."
            )
        self._protocol = Protocol(checkpoint, self._whisper, tokenizer)
        parts = self._whisper.parts.items()
        self._models = {name: compiled(checkpoint, x.role, x, chosen) for name, x in parts}

    @property
    def languages(self) -> list[str]:
        return sorted(self._protocol.languages) or ["en"]

    @property
    def fingerprint(self) -> str:
        return key_of(*(model.fingerprint for model in self._models.values()))

    def transcribe(
        self,
        audio: Audio,
        language: str | None = None,
        task: str = "transcribe",
        prompt: str | None = None,
        timestamps: bool = False,
        *,
        max_duration: float | None = None,
    ) -> Transcript:
        """The likeliest token at each step, a window of 30 s at a time.

        Args:
            audio: A file's path, its bytes, a file object, or a pair `(samples, rate)`.
            language: A code or a name. By default it is detected, in the first window with sound.
            task: `"transcribe"`, or `"translate"` for English from any language.
            prompt: Text that might have come before, which shows spellings and style.
            timestamps: Whether to find segments even in audio that fits one window.
            max_duration: In seconds. Longer audio is refused before any more of it is decoded.

        Raises:
            InputError: The audio is damaged or too long, or another argument is wrong.
        """
        from trivet.llm.speech.audio import sounds
        from trivet.llm.speech.ffmpeg import resampled

        whisper, protocol = self._whisper, self._protocol
        protocol.check_task(task)
        language, prompted = protocol.language(language), protocol.prompted(prompt)
        clock, segments, first = _Clock(max_duration), list[Segment](), 0
        with Spectrogram(self._models["spectrogram"], whisper.bands, whisper.frames) as heard:
            heard.fill(resampled(clock.timed(sounds(audio)), RATE))
            timed = bool(timestamps) or heard.is_long
            while first < heard.frames:
                frames = min(whisper.frames, heard.frames - first)
                if (mels := heard.window(first)) is None:
                    first += frames
                    continue
                window = _Window(self._models["encoder"], self._models["decoder"], mels)
                language, silence = self._detected(window, language)
                opening = prompted + protocol.opening(language, task, timed)
                said, logprob = self._said(window, opening, timed)
                spans, done = protocol.spans(said, frames, timed)
                for start, end, tokens in spans:
                    since, until = clock.at(first + start), clock.at(first + end)
                    text = protocol.text(tokens).strip()
                    segments.append(Segment(since, until, text, tokens, first, logprob, silence))
                first += done
        text = protocol.text([token for x in segments for token in x.token_ids]).strip()
        return Transcript(text, language, clock.seconds, [x for x in segments if x.text])

    def _detected(self, window: _Window, language: str | None) -> tuple[str, float]:
        """The language, unless it is known, and the probability that there is no speech."""
        languages, mute = self._protocol.languages, self._protocol.no_speech
        logits, _ = window.step([self._protocol.start], 0, np.ones(self._whisper.vocabulary, bool))
        silence = 0.0 if mute is None else round(math.exp(_logprob(logits, mute)), 6)
        return language or max(languages, key=lambda code: logits[languages[code]]), silence

    def _said(self, window: _Window, opening: list[int], timed: bool) -> tuple[list[int], float]:
        """The tokens, and their mean log-probability among those that were allowed."""
        whisper, protocol, said, fed = self._whisper, self._protocol, list[int](), opening
        total = 0.0
        for length in range(len(opening), whisper.context):
            logits, pauses = window.step(fed, length - len(fed), protocol.allowed(said, timed))
            least = whisper.first_time if timed and pauses else 0
            token = least + int(logits[least:].argmax())
            if math.isnan(logits[token]):
                raise ModelError(
                    "the model's logits are NaN, so its weights are damaged.\n"
                    "Fix: fetch the checkpoint again."
                )
            total += _logprob(logits[least:], token - least)
            if token == protocol.end:
                break
            said += (fed := [token])
        return said, round(total / (len(said) + 1), 6)


def _logprob(logits: NDArray[np.float32], token: int) -> float:
    """Callers round it, since NumPy's last bits depend on the machine."""
    most = float(logits.max())
    weighty = logits[logits >= most - _NEGLIGIBLE].astype(np.float64)
    return float(logits[token]) - most - math.log(np.exp(weighty - most).sum() or math.nan)


class _Window:
    """What the encoder made of one, and the decoder's caches for it."""

    def __init__(self, encoder: Model, decoder: Model, mels: Samples) -> None:
        held = encoder.run({"mels": mels})
        for spec in decoder.inputs:
            if spec.name.startswith(("keys.", "values.")):
                held[spec.name] = np.zeros([int(n) for n in spec.shape or ()], spec.dtype)
        self._decoder = Holder(decoder, held)

    def step(
        self, tokens: Sequence[int], position: int, allowed: NDArray[np.bool_]
    ) -> tuple[NDArray[np.float32], bool]:
        positions = np.arange(position, position + len(tokens), dtype=np.int32)
        logits, pauses, *_ = self._decoder.run(np.array(tokens, np.int32), positions, allowed)
        return logits, bool(pauses)


@dataclass
class _Clock:
    """Measures audio as it is read."""

    limit: float | None
    seconds: float = 0

    def at(self, frame: int) -> float:
        """The model may name a time past the end."""
        return min(frame * HOP / RATE, self.seconds)

    def timed(self, sounds: Iterable[Speech]) -> Iterator[Speech]:
        limit, elapsed = math.inf if self.limit is None else self.limit, 0.0
        if not isinstance(limit, numbers.Real) or not limit > 0:
            raise InputError(f"max_duration is {limit!r}.\nFix: give a number of seconds above 0.")
        for sound in sounds:
            elapsed += len(sound.samples) / sound.rate
            self.seconds = round(elapsed, 6)
            if self.seconds > limit:
                raise InputError(
                    f"the audio is longer than {limit} s, the most that is allowed.\n"
                    f"Fix: cut it into parts."
                )
            yield sound
