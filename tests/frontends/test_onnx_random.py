"""Random operators have the right distributions, and the same bits on every call."""

import math

import numpy as np
import pytest
from onnx import helper
from onnx_models import Exporter, parse

import trivet
from trivet.ops.random import threefry

COUNT = 100_000


def draw(kind, dtype, target="cpu", **attributes):
    g, code = Exporter(), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    proto = g.model(y=g.node(kind, shape=[COUNT], dtype=code, seed=3.0, **attributes)[0])
    return trivet.load(proto, target=target).run({})["y"]


def assert_uniform(fractions):
    """Kolmogorov and Smirnov's test at the 0.1% level, and no likeness between neighbours."""
    assert np.abs(np.sort(fractions) - np.arange(COUNT) / COUNT).max() < 1.95 / COUNT**0.5
    assert abs(np.corrcoef(fractions[1:], fractions[:-1])[0, 1]) < 4 / COUNT**0.5


@pytest.mark.parametrize(
    ("counter", "key", "bits"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x483DF7A0_C4923A9C),
    ],
)
def test_threefry_gives_its_known_answers(counter, key, bits):
    assert threefry.evaluate(np.array(counter, np.uint64), np.array(key, np.uint64)) == bits


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_numbers_fill_a_half_open_range(dtype):
    y = draw("RandomUniform", dtype, low=-1.0, high=3.0)
    assert -1 <= y.min() < y.max() < 3
    assert_uniform((y.astype(float) + 1) / 4)
    np.testing.assert_array_equal(y, draw("RandomUniform", dtype, "reference", low=-1.0, high=3.0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_numbers(dtype):
    y = draw("RandomNormal", dtype, mean=2.0, scale=0.5)
    assert_uniform(np.array([(1 + math.erf((z - 2) * 2**0.5)) / 2 for z in y.tolist()]))


def test_nodes_and_turns_differ_but_calls_do_not():
    model = trivet.load(
        parse("""(float[n] x) => (a, b, turns) {
            a = RandomNormalLike(x)
            b = RandomNormalLike(x)
            three = Constant<value_int = 3>()
            yes = Constant<value = bool {1}>()
            turns = Loop(three, yes) <body = body (int64 i, bool go) => (bool on, float[n] y) {
                on = Identity(go)
                y = RandomNormalLike<seed = 1.0>(x)
            }>
        }""")
    )
    short, long = (np.vstack([*model.run({"x": np.zeros(n, "f")}).values()]) for n in (5, 40))
    assert len(np.unique(long)) == 5 * 40
    np.testing.assert_array_equal(short, long[:, :5])


def test_choices_follow_their_chances():
    g, chances = Exporter(), np.array([[0.1, 0, 0.6, 0.3], [0, 0, 0, 1]], np.float32)
    x = g.input("x", np.float32, ["rows", "classes"])
    classes = g.Multinomial(g.Add(g.Log(x), 50.0), sample_size=COUNT)
    coins = g.Bernoulli(g.Expand(x, [COUNT, 1, 1]))
    found = trivet.load(g.model(classes=classes, coins=coins)).run({"x": chances})
    counts = [np.bincount(row, minlength=4) / COUNT for row in found["classes"]]
    for shares in (counts, found["coins"].mean(0)):
        np.testing.assert_allclose(shares, chances, rtol=0.04)


def test_dropout_trains_only_when_told():
    g, x = Exporter(), np.full(COUNT, 3, np.float32)
    operands = g.input("x", np.float32, ["n"]), 0.25, g.input("training", bool, [])
    y, mask = g.node("Dropout", *operands, outputs=2)
    model = trivet.load(g.model(y=y, mask=mask))
    y, mask = model.run({"x": x, "training": np.array(True)}).values()
    assert mask.mean() == pytest.approx(0.75, abs=0.005)
    np.testing.assert_array_equal(y, mask * 4)
    np.testing.assert_array_equal(model.run({"x": x, "training": np.array(False)})["y"], x)
    assert model.compilations == 1
