"""A voice is given what Piper would give it. The tiny one's samples tell what it was given."""

import io
import os
import shutil
import wave
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.speech import SYMBOLS, write_voice

import trivet
from trivet.cli import main
from trivet.llm.speech import espeak, phonemes
from trivet.llm.speech.voices import address_of, voice_beside


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return trivet.Speaker(write_voice(tmp_path_factory.mktemp("voice")))


@pytest.fixture
def _espeak():
    if shutil.which("espeak-ng") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs espeak-ng")


def given(speech):
    """The scales, the speaker and the symbols."""
    numbers = speech.samples[2:] * 1000
    sid, length, *ids = numbers[3:].round().astype(int)
    assert length == len(ids)
    return pytest.approx(numbers[:3].tolist()), sid, "".join(SYMBOLS[n] for n in ids)


def test_each_sentence_is_spoken_alone_with_pauses_between_its_symbols(speaker):
    text, options = "a b. caf\u00e9 #!", {"speed": 2, "speaker": "bob"}
    parts = list(speaker.sentences(text, **options))
    assert list(map(given, parts)) == [
        ([0.5, 0.75, 0.25], 2, "^_a_ _b_._$"),
        ([0.5, 0.75, 0.25], 2, "^_c_a_f_e_\u0301_ _!_$"),
    ]
    samples, rate = speaker.speak(text, **options)
    assert (rate, samples.tolist()) == (22050, [x for part in parts for x in part.samples])
    assert b"".join(speaker.stream(text, "pcm", **options)) == trivet.Speech(samples, rate).encode(
        "pcm"
    )


def test_a_seed_decides_the_noise_and_compiles_nothing(speaker):
    def noise(seed):
        return tuple(x.samples[1] for x in speaker.sentences("a. a.", seed=seed))

    seeds = [0, 1, 2, -1, 2**70 + 5]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(noise, seeds)) == list(map(noise, seeds))
    assert len({x for seed in seeds for x in noise(seed)}) == 10
    assert noise(None) == noise(0)
    assert speaker._model.compilations == 1


def test_the_cache_keeps_a_voice_apart_from_its_plain_model(tmp_path, cache_folder):
    plain = trivet.load(path := write_voice(tmp_path))
    assert [trivet.Speaker(path)._model.compilations for _ in range(2)] == [1, 0]
    assert trivet.load(path).inputs == plain.inputs


def test_nothing_to_say_is_no_samples_and_no_sentence_is_endless(speaker):
    assert [len(speaker.speak(text).samples) for text in ("", " \n", "#")] == [0, 0, 0]
    lengths = [len(x.samples) - 7 for x in speaker.sentences("word " * 200 + "z" * 700)]
    assert max(lengths) <= 2 * phonemes.LONGEST + 3 < 2 * 1690 < sum(lengths)


@pytest.mark.parametrize(
    "options",
    [
        {"speed": 0},
        {"speed": np.nan},
        {"speed": "1"},
        {"speaker": 3},
        {"speaker": "cy"},
        {"seed": 0.5},
        {"text": b"a"},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_before_anything_is_spoken(speaker, options):
    with pytest.raises(trivet.InputError, match=next(iter(options))):
        speaker.stream(**{"text": "a"} | options)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"audio": {}}, trivet.ModelError, "lacks 'sample_rate'"),
        ({"phoneme_id_map": []}, trivet.ModelError, "is damaged"),
        ({"phoneme_type": "pinyin"}, trivet.UnsupportedError, "'pinyin'"),
        ({"phoneme_type": "espeak", "espeak": {"voice": "../x"}}, trivet.ModelError, "language"),
    ],
)
def test_a_wrong_config_is_an_error(tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        trivet.Speaker(write_voice(tmp_path, **changes))


def test_a_voice_is_found_by_its_name_or_its_folder(tmp_path):
    file = "en/en_GB/cori/high/en_GB-cori-high.onnx"
    assert address_of("en_GB-cori-high") == f"hf://rhasspy/piper-voices/{file}"
    assert address_of("me/mine@v1/en_GB-cori-high") == f"hf://me/mine@v1/{file}"
    assert str(write_voice(tmp_path)) == address_of(tmp_path)
    (tmp_path / "voice.onnx.json").unlink()
    with pytest.raises(trivet.ModelError, match=r"voice\.onnx\.json' cannot be read"):
        trivet.Speaker(tmp_path)
    with pytest.raises(trivet.ModelError, match="neither a file nor the name of a voice"):
        trivet.Speaker("cori")


@pytest.mark.usefixtures("_espeak")
def test_phonemes_keep_their_punctuation_and_clusters(tmp_path):
    hello, world = "h\u0259l\u02c8\u0259\u028a", "w\u02c8\u025c\u02d0ld"
    text = 'Hello, world. "Hello!" World?! Hello \u2014 world\n\nHello\0world; hello'
    assert phonemes.pronounced(text, "en") == [
        *(f"{hello}, {world}.", f"{hello}!", f"{world}?"),
        *(f"{hello}; {world}", f"{hello} {world}; {hello}"),
    ]
    changes = {
        "phoneme_id_map": {"_": [0], "^": [1], "$": [2], "\u0259": [3], "\u0259\u028a": [4, 5]},
        "vowel_clusters": [["\u0259", "\u028a"]],
    }
    path = write_voice(tmp_path, phoneme_type="espeak", espeak={"voice": "en"}, **changes)
    assert list(voice_beside(str(path)).sentences("Hello")) == [[1, 0, 3, 0, 4, 5, 0, 2]]
    with pytest.raises(trivet.ResourceError, match="lacks the language 'zzz'"):
        phonemes.pronounced("a", "zzz")


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (espeak.NO_LIBRARY, trivet.ResourceError, "install espeak-ng"),
        (1, trivet.InputError, "failed"),
    ],
)
def test_espeak_may_be_missing_or_fail(tmp_path, monkeypatch, status, error, message):
    (program := tmp_path / "program.py").write_text(f"raise SystemExit({status})")
    monkeypatch.setattr(espeak, "__file__", str(program))
    with pytest.raises(error, match=message):
        phonemes.pronounced("a", "en")


def test_the_command_writes_audio_and_over_nothing_else(speaker, tmp_path, capsys, monkeypatch):
    voice, path = write_voice(tmp_path), tmp_path / "out.wav"

    def status(text, output, *options):
        return main(
            ["speak", str(voice), text, "-o", str(output), "--target", "reference", *options]
        )

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"one. two.")))
    assert status("first", path) == status("-", path, "--speaker", "2") == 0
    with wave.open(str(path)) as file:
        assert file.readframes(1000) == speaker.speak("one. two.", speaker=2).encode("pcm")
    assert (
        status("a", voice, "--format", "wav")
        == status("a", tmp_path / "a.txt")
        == status("", path)
        == 1
    )
    assert capsys.readouterr().err.count("\nFix: ") == 3
