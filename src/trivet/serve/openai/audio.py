"""/v1/audio: speech to text, and text to speech."""

from __future__ import annotations

import zlib
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from trivet.llm.speech.languages import CODES, code_of
from trivet.llm.speech.sound import Speech
from trivet.serve.openai import wire
from trivet.serve.openai.fields import Fields, blaming, check_size, unsupported, wrong
from trivet.serve.openai.models import addressed
from trivet.serve.service import service_of

if TYPE_CHECKING:
    from trivet.llm.speech.speaker import Speaker
    from trivet.llm.speech.transcriber import Transcriber
    from trivet.llm.speech.transcripts import Segment, Transcript
    from trivet.serve.catalogue import Served
    from trivet.serve.limits import Limits

_T = TypeVar("_T")
_LANGUAGES = {code: name for name, code in CODES.items()}
_LISTS = "include", "keywords", "languages", "known_speaker_names", "known_speaker_references"
_LACKING: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(_LISTS, ()),
    "chunking_strategy": ("auto",),
    "timestamp_granularities": ("segment", ["segment"]),
}
_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse default"
"""Clients must name a voice, and each of these stands for the model's usual speaker."""
_PCM_RATE = 24_000
"""Bare samples cannot say their rate, and clients take it to be this."""
_MEASURED = "wav", "flac"
"""Their headers have their length, so they are sent whole."""


async def transcribe(request: Request) -> Response:
    return await _written_down(request, "transcribe")


async def translate(request: Request) -> Response:
    return await _written_down(request, "translate")


async def speak(request: Request) -> Response:
    from trivet.llm.speech.encoding import FORMATS, streamed

    fields, served, limits = await addressed(request, "voice")
    form = fields.choice("response_format", FORMATS, "mp3")
    sentences = await served.call(_sentences, fields, limits, served.model, served.name)
    rate, media_type = _PCM_RATE if form == "pcm" else served.model.rate, FORMATS[form].media_type
    if form not in _MEASURED:
        return wire.Streamed(_drawn(served, streamed(sentences, form, rate)), media_type)
    parts = [sentence.samples async for sentence in _drawn(served, sentences)]
    speech = Speech(np.concatenate([np.zeros(0, np.float32), *parts]), rate)
    return Response(await served.call(speech.encode, form), media_type=media_type)


def _sentences(fields: Fields, limits: Limits, speaker: Speaker, name: str) -> Iterator[Speech]:
    if not (text := fields.required("input", str)):
        raise wrong("input", text, "some text")
    check_size("input", len(text), limits.speech, "characters")
    speed, seed = fields.number("speed", 1, 0.25, 4), fields.whole("seed", -(2**63), 2**64 - 1)
    match given := fields.take("voice"):
        case None:
            voice = None
        case str(named) | {"id": str(named)}:
            is_usual = named in (name, *_VOICES.split()) and named not in speaker.speakers
            voice = None if is_usual else named
        case _:
            raise wrong("voice", given, "the name or the number of a speaker, as a string")
    fields.finish(("user",), {"instructions": ("",), "stream_format": ("audio",)})
    with blaming("voice"):
        speaker.sentences("", speaker=voice)
    with blaming("input"):
        return speaker.sentences(text, speed=speed, speaker=voice, seed=seed)


async def _drawn(served: Served, parts: Iterator[_T]) -> AsyncGenerator[_T, None]:
    """One at a time, so that no more is made for a client that has left."""
    while (part := await served.call(lambda: next(parts, None))) is not None:
        yield part


async def _written_down(request: Request, task: str) -> Response:
    service = service_of(request)
    async with request.form(max_files=1, max_fields=64) as form:
        lists = {name.removesuffix("[]"): form.getlist(name) for name in form if "[]" in name}
        fields = Fields({name: x for name, x in form.items() if "[]" not in name} | lists)
        served = service.catalogue.find(fields.required("model", str), "transcriber")
        if not isinstance(upload := fields.take("file", required=True), UploadFile):
            raise wrong("file", upload, "the audio itself, as a file of a multipart form")
        audio = await upload.read()
    shape = fields.choice("response_format", _SHAPES, "json")
    streamed = fields.choice("stream", ("true", "false", "True", "False"), "false")
    language, prompt = fields.optional("language", str), fields.optional("prompt", str)
    check_size("prompt", len(prompt or ""), service.limits.text, "characters")
    _check_greedy(fields.optional("temperature", str) or "0")
    fields.finish(("user",), _LACKING)
    transcriber: Transcriber = served.model
    if language and code_of(language) not in transcriber.languages:
        raise wrong("language", language, f"one of {' '.join(transcriber.languages)}")
    if task == "translate" and transcriber.languages == ["en"]:
        raise wrong("model", served.name, "one that knows other languages than English")
    timed, longest = shape not in ("json", "text"), service.limits.audio
    with blaming("file"):
        transcript = await served.call(
            transcriber.transcribe, audio, language, task, prompt, timed, max_duration=longest
        )
    if streamed.lower() == "true":
        return wire.Events(_events(transcript))
    return _SHAPES[shape](transcript, task)


def _check_greedy(temperature: str) -> None:
    try:
        if float(temperature):
            raise unsupported("temperature", "it always takes the likeliest token, as at 0")
    except ValueError:
        raise wrong("temperature", temperature, "0") from None


async def _events(transcript: Transcript) -> AsyncGenerator[bytes, None]:
    yield wire.event({"type": "transcript.text.delta", "delta": transcript.text})
    yield wire.event({"type": "transcript.text.done", "text": transcript.text}) + wire.DONE


def _brief(transcript: Transcript) -> wire.Json:
    return {"text": transcript.text, "usage": {"type": "duration", "seconds": transcript.duration}}


def _verbose(transcript: Transcript, task: str) -> Response:
    code = "en" if task == "translate" else transcript.language or ""
    head = {"task": task, "language": _LANGUAGES.get(code, code), "duration": transcript.duration}
    segments = [_segment(*numbered) for numbered in enumerate(transcript.segments)]
    return wire.whole(head | _brief(transcript), segments=segments)


def _segment(number: int, segment: Segment) -> wire.Json:
    text = segment.text.encode()
    return {
        "id": number,
        "seek": segment.seek,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.token_ids,
        "temperature": 0.0,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": segment.no_speech_prob,
    }


_SHAPES: dict[str, Callable[[Transcript, str], Response]] = {
    "json": lambda transcript, _: wire.whole(_brief(transcript)),
    "verbose_json": _verbose,
    "text": lambda transcript, _: PlainTextResponse(transcript.text + "\n"),
    "srt": lambda transcript, _: PlainTextResponse(transcript.to_srt()),
    "vtt": lambda transcript, _: PlainTextResponse(transcript.to_vtt(), media_type="text/vtt"),
}
