"""Reads sound, a piece at a time, from samples or from the bytes of one file and no others."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import groupby
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from trivet.errors import InputError
from trivet.llm.speech.ffmpeg import av
from trivet.llm.speech.lengths import declared_size
from trivet.llm.speech.sound import Samples, Speech, checked_rate

Audio: TypeAlias = "str | os.PathLike[str] | bytes | IO[bytes] | tuple[ArrayLike, int]"

_CONTAINERS = (
    "wav,w64,aiff,au,caf,flac,mp3,aac,ogg,mov,matroska,asf,amr,wv,ac3,eac3,avi,mpegts,mpeg"
)
"""Each holds its own sound. FFmpeg has others that are lists of files or addresses to open."""
_EXACT_LENGTHS = ("flac", "mov", "matroska")
_SLACK = 0.5
"""The seconds by which a whole file may fall short of the length that it declares."""
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"\0")
_MISCOUNT = 64
"""The bytes by which the program that wrote a whole file may have overstated its size."""


def sounds(audio: Audio) -> Iterator[Speech]:
    """With the channels averaged."""
    if isinstance(audio, tuple) and len(audio) == 2:
        yield from _of_samples(*audio)
        return
    name = repr(os.fspath(audio)) if isinstance(audio, str | os.PathLike) else "the audio"
    try:
        with ExitStack() as stack:
            yield from _of_file(_Part(_seekable(audio, stack)))
    except (av.FFmpegError, _Damage) as error:
        raise InputError(
            f"{name} is damaged, or is not audio: {getattr(error, 'strerror', error)}.\n"
            f"Fix: give a whole WAV, FLAC, MP3, Ogg, Opus, M4A or WebM file."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.\n"
            f"Fix: give the path of a local file, its bytes, or a file that is open to read."
        ) from None


class _Damage(Exception):
    pass


class _Part:
    """A file from where it stands. It has no name, so only its contents tell its format."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._start = file, file.tell()
        file.seek(0, os.SEEK_END)
        self.size = self.tell()
        self.seek(0)

    def read(self, size: int) -> bytes:
        return self._file.read(size)

    def read_at(self, offset: int, size: int) -> bytes:
        self.seek(offset)
        return self.read(size)

    def tell(self) -> int:
        return self._file.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += (0, self.tell(), self.size)[whence]
        self._file.seek(self._start + min(max(offset, 0), self.size))
        return offset if offset >= 0 else -1


def _seekable(audio: Any, stack: ExitStack) -> IO[bytes]:
    if isinstance(audio, bytes | bytearray | memoryview):
        return io.BytesIO(audio)
    if isinstance(audio, str | os.PathLike):
        audio = stack.enter_context(open(os.path.expanduser(audio), "rb"))  # noqa: PTH111, PTH123, SIM115
    if not hasattr(audio, "read") or not isinstance(audio.read(0), bytes):
        raise InputError(
            f"audio cannot be read from a {type(audio).__name__}.\n"
            f"Fix: pass a path, bytes, a file opened with 'rb', or a pair (samples, rate)."
        )
    file: IO[bytes] = audio
    if not (hasattr(file, "seekable") and file.seekable()):  # an M4A's index may come last
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(audio, file)
        file.seek(0)
    return file


def _of_file(file: _Part) -> Iterator[Speech]:
    if not file.size:
        raise _Damage("it has no bytes")
    if file.size + _MISCOUNT < (declared := declared_size(file.read_at, file.size)):
        raise _Damage(f"it ends after {file.size} bytes, and should have at least {declared}")
    file.seek(0)
    limits = {
        "format_whitelist": _CONTAINERS,
        "codec_whitelist": _audio_decoders(),
        "protocol_whitelist": "none",
    }
    with av.open(file, "r", container_options=limits, metadata_errors="replace") as container:
        if (stream := next(iter(container.streams.audio), None)) is None:
            raise _Damage("it has no sound track")
        if stream.codec_context is None:
            raise _Damage("its sound has an unknown codec")
        frames = _frames(container, stream)
        for (rate, _, _), run in groupby(frames, lambda x: (x.rate, x.format.name, x.layout.name)):
            to_floats = av.AudioResampler("flt")
            for frame in (x for given in run for x in to_floats.resample(given) if x is not None):
                yield Speech(
                    _mixed(frame.to_ndarray().reshape(frame.samples, -1)), checked_rate(rate)
                )


def _frames(
    container: av.container.InputContainer, stream: av.AudioStream
) -> Iterator[av.AudioFrame]:
    end, kind = 0.0, container.format.name.partition(",")[0]
    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if kind == "mp3" and bytes(packet).startswith(_TAGS):
                continue
            raise _Damage(f"it cannot be decoded after {end:.1f} s") from None
        for frame in frames:
            start = frame.time or 0
            if kind == "flac" and end and start > end + 1e-3:  # FFmpeg skips a damaged frame
                raise _Damage(f"a part is missing after {end:.1f} s")
            end = max(end, start) + frame.samples / frame.rate
            yield frame
    if kind in _EXACT_LENGTHS and end < (declared := _declared(container, stream)) - _SLACK:
        raise _Damage(f"it ends after {end:.1f} s of {declared:.1f} s")


def _declared(container: av.container.InputContainer, stream: av.AudioStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


@cache
def _audio_decoders() -> str:
    """To learn a file's streams, FFmpeg would also decode its pictures, whatever their size."""

    def decodes_audio(name: str) -> bool:
        try:
            return av.Codec(name, "r").type == "audio"
        except ValueError:
            return False

    return ",".join(filter(decodes_audio, sorted(av.codecs_available)))


def _of_samples(given: Any, rate: Any) -> Iterator[Speech]:
    rate = checked_rate(rate)
    try:
        samples = np.asarray(given)
    except (TypeError, ValueError):
        samples = np.array(None)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu" or samples.dtype == np.int64:
        raise InputError(
            f"the samples are {samples.dtype} of shape {samples.shape}.\n"
            f"Fix: pass floats from -1 to 1, or int16, with one axis for time and any other for "
            f"channels."
        )
    if not samples.size:
        return
    if samples.ndim == 1 or samples.shape[0] < samples.shape[1]:
        samples = np.atleast_2d(samples).T
    for start in range(0, len(samples), rate):
        piece = samples[start : start + rate]
        if piece.dtype.kind != "f":
            piece = piece / 2 ** (8 * piece.itemsize - 1) - (piece.dtype.kind == "u")
        yield Speech(_mixed(piece), rate)


def _mixed(channels: Any) -> Samples:
    """Of `[time, channels]`, added in order."""
    if not (np.abs(channels) <= 2**32).all():
        raise InputError(
            "the audio has a sample that is NaN, infinite or huge.\nFix: give samples from -1 to 1."
        )
    return np.asarray(sum(channels.astype(np.float32).T) / channels.shape[1], np.float32)
