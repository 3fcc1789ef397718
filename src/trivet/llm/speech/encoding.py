"""Writes sound in the formats that OpenAI's API offers, whole or as it comes."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from trivet.errors import InputError
from trivet.llm.speech.ffmpeg import av, frame_of, resampled
from trivet.llm.speech.sound import Speech, checked_rate


class Format(NamedTuple):
    container: str
    codec: str
    media_type: str
    bit_rate: int = 0


FORMATS = {
    "wav": Format("wav", "pcm_s16le", "audio/wav"),
    "mp3": Format("mp3", "libmp3lame", "audio/mpeg", 64_000),
    "flac": Format("flac", "flac", "audio/flac"),
    "opus": Format("ogg", "libopus", "audio/ogg", 48_000),
    "aac": Format("adts", "aac", "audio/aac", 64_000),
    "pcm": Format("s16le", "pcm_s16le", "audio/pcm"),
}


def encoded(sound: Speech, format: str, rate: int) -> bytes:
    """A file whose header has its length."""
    file = io.BytesIO()
    for _ in _written(file, [sound], *_checked(format, rate)):
        pass
    return file.getvalue()


def streamed(sounds: Iterable[Speech], format: str, rate: int) -> Iterator[bytes]:
    """The parts of one file, each as soon as it can be sent. Its header has no length."""
    pipe = _Pipe()
    return filter(None, (pipe.take() for _ in _written(pipe, sounds, *_checked(format, rate))))


class _Pipe:
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _checked(format: str, rate: int) -> tuple[Format, int]:
    """With the next rate up, for a codec that has only some."""
    if not isinstance(format, str) or format not in FORMATS:
        raise InputError(f"the format is {format!r}.\nFix: use one of {', '.join(FORMATS)}.")
    rate = min(checked_rate(rate), 384_000)
    rates = av.Codec(FORMATS[format].codec, "w").audio_rates or [rate]
    return FORMATS[format], min((x for x in rates if x >= rate), default=max(rates))


def _written(file: Any, sounds: Iterable[Speech], format: Format, rate: int) -> Iterator[None]:
    """Pauses whenever it may have written more."""
    options = {"fflags": "+bitexact", "flush_packets": "1"}
    with av.open(file, "w", format.container, container_options=options) as container:
        stream = container.add_stream(format.codec, rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = min(format.bit_rate, 4 * rate)
        container.start_encoding()
        count = 0
        for samples in resampled(sounds, rate):
            frame = frame_of(samples, rate)
            frame.pts, count = count, count + len(samples)
            container.mux(stream.encode(frame))
            yield
        container.mux(stream.encode(None))
    yield
