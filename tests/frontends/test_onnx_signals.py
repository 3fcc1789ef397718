"""Fourier transforms against NumPy in f64, and the mel filter bank against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import Exporter, assert_matches_onnxruntime, normal

import trivet


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def assert_close(got, wanted, ulps=6):
    assert got.shape[:-1] == wanted.shape
    bound = ulps * np.finfo(got.dtype).eps * np.linalg.norm(wanted)
    assert np.linalg.norm(as_complex(got) - wanted) <= bound


@pytest.mark.parametrize(
    ("n", "parts", "dtype"),
    [
        (1, 2, np.float32),
        (400, 1, np.float32),
        (360, 2, np.float64),
        (1 << 14, 1, np.float32),
        (1009, 1, np.float64),
        (2 * 521, 2, np.float32),
    ],
)
def test_a_fixed_length_is_right_to_a_few_ulp(n, parts, dtype):
    g, x = Exporter(), normal(3, n, parts).astype(dtype)
    model = trivet.load(g.model(y=g.DFT(g.input("x", dtype, ["batch", n, parts]))))
    assert_close(model.run({"x": x})["y"], np.fft.fft(as_complex(x)))


@pytest.mark.parametrize(
    ("attributes", "parts", "oracle"),
    [
        ({"inverse": 1}, 2, np.fft.ifft),
        ({"onesided": 1}, 1, lambda x, n, axis: np.fft.rfft(x.real, n, axis)),
        ({"onesided": 1, "inverse": 1}, 2, np.fft.irfft),
    ],
)
def test_free_lengths_compile_once(attributes, parts, oracle):
    g = Exporter()
    operands = g.input("x", np.float32, ["batch", "n", 3, parts]), g.input("n", np.int64, [])
    model = trivet.load(g.model(17, y=g.DFT(*operands, **attributes)))
    for given, n in [(8, 8), (5, 13), (40, 6), (3, 1), (5000, 10007)]:
        x = normal(2, given, 3, parts)
        assert_close(model.run({"x": x, "n": np.array(n)})["y"], oracle(as_complex(x), n, 1))
    assert model.compilations == 1
    with pytest.raises(trivet.InputError, match="length of the transform"):
        model.run({"x": x, "n": np.array(0)})


@pytest.mark.parametrize("n", [20, 1024])
def test_stft_takes_any_hop_and_length_of_signal(n):
    g, window = Exporter(), np.hanning(n).astype(np.float32)
    operands = g.input("x", np.float32, ["batch", "n", 1]), g.input("hop", np.int64, [])
    model = trivet.load(g.model(y=g.STFT(*operands, window)))
    for samples, hop in [(3000, 160), (n, 7)]:
        x = normal(2, samples, 1)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], n, 1)[:, ::hop]
        got = model.run({"x": x, "hop": np.array(hop)})["y"]
        assert_close(got, np.fft.rfft(frames.astype(np.float64) * window))
    assert model.compilations == 1
    for samples, hop, cause in [(n - 1, 1, f"at least {n}"), (n, 0, "frame_step")]:
        with pytest.raises(trivet.InputError, match=cause):
            model.run({"x": normal(2, samples, 1), "hop": np.array(hop)})


def test_mel_weights_for_any_number_of_bands():
    g = Exporter()
    sizes = [g.input(name, np.int64, []) for name in ("bands", "length")]
    proto = g.model(y=g.MelWeightMatrix(*sizes, 16000, 20.0, 7600.0))
    model = trivet.load(proto)
    for bands, length in [(80, 400), (13, 512)]:
        feeds = {"bands": np.array(bands), "length": np.array(length)}
        assert_matches_onnxruntime(model, proto, feeds)
    assert model.compilations == 1


def test_stft_puts_a_negative_mean_above_the_axis_and_keeps_silence():
    g, x = Exporter(), np.array([[-1] * 4, [0] * 4], np.float32)[..., None]
    model = trivet.load(g.model(y=g.STFT(g.input("x", x.dtype, x.shape), 1)))
    steady, silent = model.run({"x": x})["y"][:, 0]
    np.testing.assert_allclose(steady, [[-4, 0], [0, 0], [0, 0]], atol=1e-13)
    assert (steady[:, 1] > 0).all()
    assert not silent.any()
