"""Transcripts and speech are the library's, in every format."""

import io
import wave

import openai
import pytest
from support.speech import RATE, warble

import trivet
from trivet.llm.speech.audio import sounds

WAV = trivet.Speech(warble(0.7), RATE).encode()
HEARD = {"model": "whisper", "file": ("../named.mp3", WAV)}
SAID = {"model": "voice", "input": "hello there. " * 40, "voice": "alloy"}


@pytest.fixture(scope="module")
def whisper(sources):
    return trivet.Transcriber(sources["whisper"], target="reference")


@pytest.fixture(scope="module")
def speaker(sources):
    return trivet.Speaker(sources["voice"], target="reference")


def test_a_transcript_comes_as_json_as_text_and_as_events(client, whisper):
    options = {"language": "fr", "prompt": "in the water"}
    wanted, create = whisper.transcribe(WAV, **options).text, client.audio.transcriptions.create
    found = create(**HEARD, **options, temperature=0)
    assert (found.text, found.usage.seconds) == (wanted, 0.7)
    assert create(**HEARD, **options, response_format="text") == wanted + "\n"
    delta, done = create(**HEARD, **options, stream=True)
    assert delta.delta == done.text == wanted != ""


def test_timed_formats_have_segments(client, whisper):
    wanted, create = whisper.transcribe(WAV, timestamps=True), client.audio.transcriptions.create
    assert create(**HEARD, response_format="srt") == wanted.to_srt()
    assert create(**HEARD, response_format="vtt") == wanted.to_vtt()
    found = create(**HEARD, response_format="verbose_json", timestamp_granularities=["segment"])
    assert (found.text, found.duration) == (wanted.text, 0.7)
    assert found.language == {"en": "english", "fr": "french"}[wanted.language]
    assert [(x.start, x.end, x.tokens, x.avg_logprob) for x in found.segments] == [
        (x.start, x.end, x.token_ids, x.avg_logprob) for x in wanted.segments
    ]
    assert -6 < found.segments[0].avg_logprob < 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_translation_is_the_librarys(client, whisper):
    wanted = whisper.transcribe(WAV, task="translate").text
    assert client.audio.translations.create(**HEARD).text == wanted


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"file": b"not audio"}, "file"),
        ({"file": b""}, "file"),
        ({"language": "xx"}, "language"),
        ({"temperature": 0.5}, "temperature"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities"),
        ({"include": ["logprobs"]}, "include"),
        ({"model": "voice"}, "model"),
    ],
)
def test_a_transcription_that_cannot_be_had_names_its_field(client, changes, param):
    with pytest.raises(openai.BadRequestError) as caught:
        client.audio.transcriptions.create(**HEARD | changes)
    assert caught.value.param == param


def test_neither_a_files_name_nor_a_field_is_a_path(client, server, tmp_path):
    (path := tmp_path / "sound.wav").write_bytes(WAV)
    with pytest.raises(openai.BadRequestError, match="no bytes"):
        client.audio.transcriptions.create(model="whisper", file=(str(path), b""))
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = server.request("POST", "/v1/audio/transcriptions", f"model=whisper&file={path}", form)
    assert (reply.status, reply.json()["error"]["param"]) == (400, "file")


@pytest.mark.parametrize(("voice", "number"), [("alloy", None), ("bob", 2), ({"id": "1"}, 1)])
def test_a_wav_is_the_librarys_and_knows_its_length(client, speaker, voice, number):
    wanted = speaker.speak(SAID["input"], speed=2, speaker=number)
    found = client.audio.speech.create(**SAID | {"voice": voice}, speed=2, response_format="wav")
    assert found.content == wanted.encode()
    with wave.open(io.BytesIO(found.content)) as file:
        assert file.getnframes() == len(wanted.samples)


@pytest.mark.parametrize(
    ("form", "media_type"),
    [(openai.omit, "mpeg"), ("opus", "ogg"), ("aac", "aac"), ("flac", "flac")],
)
def test_each_compressed_format_can_be_played(client, speaker, form, media_type):
    found = client.audio.speech.create(**SAID, response_format=form)
    assert found.response.headers["content-type"] == f"audio/{media_type}"
    seconds = sum(sound.duration for sound in sounds(found.content))
    assert 0 <= round(seconds - speaker.speak(SAID["input"]).duration, 3) < 0.2


def test_bare_samples_have_openais_rate(client, speaker):
    found = client.audio.speech.create(**SAID, response_format="pcm")
    assert found.content == speaker.speak(SAID["input"]).encode("pcm", 24_000)
