"""Audio files are read as users save them, and written as players expect them."""

import io
import os
import tracemalloc
import wave

import av
import numpy as np
import pytest

import trivet
from trivet.llm.speech.audio import sounds
from trivet.llm.speech.encoding import FORMATS, streamed
from trivet.llm.speech.ffmpeg import resampled

RATE, PITCH = 16_000, 440


def tone(rate, seconds=2):
    return np.sin(np.arange(int(seconds * rate)) * (2 * np.pi * PITCH / rate)).astype("f4") / 2


def saved(container, codec, rate=44_100, layout="stereo", **options):
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        samples = tone(rate).repeat(stream.layout.nb_channels)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def heard(audio):
    return np.concatenate([np.zeros(0, "f4"), *resampled(sounds(audio), RATE)])


def assert_is_the_tone(samples, seconds=2):
    assert len(samples) / RATE == pytest.approx(seconds, abs=0.05 * seconds)
    levels = np.abs(np.fft.rfft(samples[RATE // 2 :][:RATE])) * 2 / RATE
    assert (levels.argmax(), levels.max()) == (PITCH, pytest.approx(0.5, abs=0.04))


@pytest.mark.parametrize(
    "kind",
    [
        *(("wav", f"pcm_{x}") for x in ("u8", "s16le", "s24le", "s32le", "f32le", "f64le")),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("wav", "pcm_s16le", 192_000, "7.1"),
        ("aiff", "pcm_s16be", 11_025),
        ("flac", "flac", 96_000, "5.1"),
        ("mp3", "libmp3lame"),
        ("ogg", "libopus", 48_000),
        ("ogg", "flac"),
        ("webm", "libopus", 48_000),
        ("ipod", "aac"),
        ("ipod", "alac"),
        ("adts", "aac"),
    ],
    ids=str,
)
def test_any_format_rate_and_channels_give_the_sound(kind):
    assert_is_the_tone(heard(saved(*kind)))


def test_a_path_a_file_and_a_pipe_give_what_bytes_do(tmp_path):
    data = saved("ipod", "aac", 8000, "mono")
    (path := tmp_path / "http:a b.wav").write_bytes(data)
    (later := io.BytesIO(b"junk" + data)).seek(4)
    reading, writing = os.pipe()
    os.write(writing, data), os.close(writing)
    with open(reading, "rb") as pipe:  # noqa: PTH123
        for audio in (path, str(path), later, pipe):
            np.testing.assert_array_equal(heard(audio), heard(data))
        assert not pipe.closed


def test_recordings_with_no_length_or_with_tags_are_whole():
    mp3 = saved("mp3", "libmp3lame")
    assert_is_the_tone(heard(mp3 + b"APETAGEX" + bytes(500) + b"TAG" + bytes(125)))
    assert_is_the_tone(heard(mp3 + saved("mp3", "libmp3lame", 22_050, "mono")), 4)
    assert_is_the_tone(heard(saved("webm", "libopus", 48_000, live="1")))
    assert_is_the_tone(heard(saved("mp4", "aac", movflags="empty_moov", frag_duration="500000")))


def test_samples_of_any_type_and_layout_give_the_sound():
    floats = tone(8000)
    pair = np.stack([floats * 2, floats * 0])
    for samples in (floats.tolist(), pair, pair.T, (floats * 2**15).astype("i2")):
        assert_is_the_tone(heard((samples, 8000)))
    assert_is_the_tone(heard(((floats * 128 + 128).astype("u1"), 8000.0)))


@pytest.mark.parametrize("count", [0, 1, 100])
def test_a_wav_file_may_have_few_samples_or_none(count):
    with wave.open(file := io.BytesIO(), "wb") as output:
        output.setparams((1, 2, RATE, 0, "NONE", ""))
        output.writeframes(b"\0\x40" * count)
    assert heard(file.getvalue()).tolist() == [0.5] * count


def test_a_long_file_is_never_held_whole():
    data = b"".join(streamed([trivet.Speech(np.zeros(8000, "f4"), 8000)] * 40, "flac", 8000))
    next(sounds(data))  # which fills the caches of a first use
    tracemalloc.start()
    try:
        assert sum(map(len, resampled(sounds(data), RATE))) == 40 * RATE
        assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "kind",
    [
        ("wav", "pcm_s16le"),
        ("flac", "flac"),
        ("ipod", "aac"),
        ("webm", "libopus", 48_000),
        ("ogg", "libopus", 48_000),
        ("mp3", "libmp3lame"),
        ("aiff", "pcm_s16be"),
    ],
)
def test_a_file_that_was_cut_short_is_an_error(kind):
    data = saved(*kind)
    for length in (0, 20, len(data) // 3):
        with pytest.raises(trivet.InputError, match="is damaged"):
            heard(data[:length])


@pytest.mark.parametrize("kind", [("flac", "flac"), ("mp3", "libmp3lame"), ("adts", "aac")])
def test_a_file_with_noise_in_its_middle_is_an_error(kind):
    data = bytearray(saved(*kind))
    data[len(data) // 2 : len(data) // 2 + 3000] = np.random.default_rng(0).bytes(3000)
    with pytest.raises(trivet.InputError, match="is damaged"):
        heard(data)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_list_of_other_files_is_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(saved("mp3", "libmp3lame"))
    (tmp_path / name).write_text(text)
    with av.open(name) as followed:
        assert next(followed.decode(audio=0)).samples
    for audio in (name, text.encode(), "concat:other.mp3", "file:other.mp3"):
        with pytest.raises(trivet.InputError):
            heard(audio)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ("missing.wav", "'missing.wav' cannot be read: No such file"),
        (".", "Is a directory"),
        (b"some words" * 100, "is not audio"),
        (io.StringIO("text"), "cannot be read from a StringIO"),
        (np.zeros(5), r"ndarray.\n.*\(samples, rate\)"),
        ((np.zeros(5), 0), "the sample rate is 0"),
        ((np.zeros(5), 44.1), "the sample rate is 44.1"),
        ((np.zeros((2, 2, 2)), RATE), "shape"),
        (([1, 2, 3], RATE), "int64"),
        (([0, np.nan], RATE), "NaN"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_not_audio_is_an_error(audio, message):
    with pytest.raises(trivet.InputError, match=message):
        heard(audio)


@pytest.mark.parametrize("format", [x for x in FORMATS if x != "pcm"])
def test_what_is_encoded_whole_or_in_parts_decodes_again(format):
    samples = tone(22_050)
    assert_is_the_tone(heard(trivet.Speech(samples, 22_050).encode(format)))
    halves = [trivet.Speech(half, 22_050) for half in np.split(samples, 2)]
    assert_is_the_tone(heard(b"".join(streamed(halves, format, 22_050))))


def test_pcm_is_bare_samples_at_any_rate_and_comes_before_the_rest_is_made():
    speech = trivet.Speech(np.array([0, 0.5, -1, 1], "f4"), RATE)
    assert np.frombuffer(speech.encode("pcm"), "<i2").tolist() == [0, 16384, -32768, 32767]
    assert len(trivet.Speech(tone(RATE), RATE).encode("pcm", 24_000)) == 2 * 48_000
    parts = iter([trivet.Speech(tone(RATE), RATE)] * 3)
    assert next(streamed(parts, "pcm", RATE))
    assert len(list(parts)) == 2
    with pytest.raises(trivet.InputError, match="the format is 'midi'"):
        speech.encode("midi")
