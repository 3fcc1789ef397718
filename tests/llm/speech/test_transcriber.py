"""Tiny Whispers say what transformers says, which tools/whisper_references.py wrote down."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support.checkpoints import write_llama
from support.speech import CASES, RATE, TEXT, warble, write_whisper

import trivet
from trivet.cli import main
from trivet.llm.speech.spectrogram import Spectrogram
from trivet.llm.speech.transcripts import Segment

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    @cache
    def loaded(kind):
        folder = write_whisper(tmp_path_factory.mktemp(kind), kind)
        return trivet.Transcriber(folder, target="reference" if kind == "english" else "cpu")

    return lambda kind="multilingual": loaded(kind)


@pytest.mark.parametrize(("case", "wanted"), list(zip(CASES, REFERENCES, strict=True)))
def test_it_says_what_transformers_says(whisper, case, wanted):
    kind, seconds, options = case
    found = whisper(kind).transcribe((warble(seconds), RATE), **options)
    assert [n for x in found.segments for n in x.token_ids if n < TEXT] == wanted["text"]
    if seconds > 1 or "timestamps" in options:
        assert [x.start for x in found.segments] == [min(x, seconds) for x in wanted["starts"]]
    assert all(0 <= x.start <= x.end <= seconds for x in found.segments)
    assert found.duration == seconds
    assert found.language == options.get("language", "en" if kind == "english" else found.language)


@pytest.mark.parametrize(("case", "wanted"), list(zip(CASES, REFERENCES, strict=True)))
def test_the_spectrogram_is_that_of_transformers_to_its_very_ends(whisper, case, wanted):
    model = whisper(case[0])
    with Spectrogram(model._models["spectrogram"], model._whisper.bands, 100) as heard:
        heard.fill(np.array_split(warble(case[1]), 37))
        count = max(heard.frames, 100)
        rows = [heard.window(n)[0, ::32] for n in (0, 1)]
        later = np.concatenate([heard.window(n) for n in range(0, count, 100)])
    found = np.concatenate([*rows, later[count // 2, ::32], later[count - 1, ::32]])
    np.testing.assert_allclose(found, wanted["mels"], atol=2e-4)


@pytest.mark.parametrize("seconds", [0, 0.001, 0.5, 2.5])
def test_silence_has_no_text_and_no_language(whisper, seconds):
    found = whisper().transcribe((np.zeros(int(seconds * RATE), np.int16), RATE))
    assert found == trivet.Transcript("", None, seconds, [])


def test_silent_windows_are_passed_over(whisper):
    samples = np.pad(warble(1.5)[RATE // 2 :], (2 * RATE, 3 * RATE))
    segments = whisper().transcribe((samples, RATE)).segments
    assert segments
    assert all(2 <= x.start <= 3.1 for x in segments)


def test_threads_share_one_model(whisper):
    model, audio = whisper(), [(warble(n / 2), RATE) for n in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.transcribe, audio)) == list(map(model.transcribe, audio))


@pytest.mark.parametrize("given", ["fr", "French", "fr-CA", "<|fr|>"])
def test_a_language_has_several_names(whisper, given):
    assert whisper().transcribe((warble(0.1), RATE), given).language == "fr"


def test_only_the_end_of_a_long_prompt_counts_and_it_holds_no_control_token(whisper):
    prompts = "a" * 50 + "xyz" * 7, "b" * 900 + "xyz" * 6 + "<|en|>xyz"
    first, second = (whisper().transcribe((warble(0.5), RATE), prompt=x) for x in prompts)
    assert first == second != whisper().transcribe((warble(0.5), RATE))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("multilingual", {"language": "de"}, "does not know the language 'de'.\n.* en fr"),
        ("multilingual", {"task": "sing"}, "the task is 'sing'"),
        ("multilingual", {"prompt": [1]}, "the prompt is a list"),
        ("multilingual", {"max_duration": 1.5}, "longer than 1.5 s"),
        ("multilingual", {"max_duration": "1"}, "max_duration is '1'"),
        ("english", {"language": "fr"}, "does not know the language 'fr'"),
        ("english", {"task": "translate"}, "knows only English"),
    ],
)
def test_a_wrong_argument_is_named(whisper, kind, options, message):
    with pytest.raises(trivet.InputError, match=message):
        whisper(kind).transcribe((warble(2), RATE), **options)


def test_a_checkpoint_with_no_generation_config_goes_by_its_tokenizer(tmp_path):
    (
        write_whisper(tmp_path, "multilingual", is_multilingual=True) / "generation_config.json"
    ).unlink()
    found = trivet.Transcriber(tmp_path, target="reference")._protocol
    assert found.opening("fr", "translate", False) == [273, 275, 276, 279]


def test_another_kind_of_checkpoint_is_refused(tmp_path):
    with pytest.raises(trivet.UnsupportedError, match=r"'llama'.*whisper"):
        trivet.Transcriber(write_llama(tmp_path / "llama"))
    with pytest.raises(trivet.ModelError, match="conv1"):
        trivet.Transcriber(write_whisper(tmp_path / "wrong", "english", num_mel_bins=80))


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "trivet.llm.speech.ffmpeg", raising=False)
    with pytest.raises(trivet.ResourceError, match=r"trivet\[speech\]"):
        trivet.Transcriber("any")


def test_subtitles_keep_text_as_text():
    segments = [Segment(0, 1.5, "a <b> & c", []), Segment(3599.9996, 3725.02, "x\n\n--> y", [])]
    transcript = trivet.Transcript("", "en", 4000, segments)
    assert transcript.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,500\na <b> & c\n\n"
        "2\n01:00:00,000 --> 01:02:05,020\nx -> y\n\n"
    )
    assert transcript.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt; &amp; c\n\n"
        "01:00:00.000 --> 01:02:05.020\nx --&gt; y\n\n"
    )


def test_the_command_prints_each_format(whisper, tmp_path, capsys):
    (file := tmp_path / "a.flac").write_bytes(trivet.Speech(warble(0.9), RATE).encode("flac"))
    folder = write_whisper(tmp_path / "model", "english")

    def printed(*options):
        assert main(["transcribe", str(folder), str(file), "--target", "reference", *options]) == 0
        return capsys.readouterr().out

    plain, timed = (whisper("english").transcribe(file, timestamps=x) for x in (False, True))
    assert json.loads(printed("--json")) == plain.to_dict()
    assert printed().strip() == plain.text
    assert printed("--format", "srt") == timed.to_srt()
    assert printed("--format", "vtt") == timed.to_vtt()
