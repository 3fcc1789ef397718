"""Every command on models that are deferred, or whose values are not plain numbers."""

import json

import ml_dtypes
import numpy as np
import pytest

AXES = "(float[n, 3] x, int64[k] axes) => (float[] y) { y = ReduceSum(x, axes) }"
RANKLESS = "(float[] x) => (float[] y) { y = Neg(x) }"
STRINGS = "(string[n] x) => (string[] y) { y = Concat<axis = 0>(x, x) }"
SEQUENCE = "(seq(float[n]) x, float[2] z) => (seq(float[n]) y) { y = SequenceInsert(x, z) }"
OPTIONAL = "(optional(float[]) x) => (bool y) { y = OptionalHasElement(x) }"
ENDLESS = """(float x) => (float y) <bool go = {1}> { y = Loop("", go, x) <body =
    b (int64 i, bool c, float s) => (bool d, float t) { d = Identity(c) t = Neg(s) }> }"""


@pytest.mark.parametrize("command", ["run", "check", "explain", "compare"])
@pytest.mark.parametrize("graph", [AXES, STRINGS, SEQUENCE, OPTIONAL])
def test_commands_need_no_inputs(cli, save, graph, command):
    outcome = cli(command, save(graph), "--json")
    assert outcome.status == 0, outcome.err
    assert outcome.json.get("agree", True)


def test_bench_compares_sequences(cli, save):
    outcome = cli("bench", save(SEQUENCE), "--against", "onnxruntime", "--turns", "1", "--json")
    assert outcome.json["engines"][1]["error"] == 0


def test_a_deferred_model_says_why_and_has_a_plan_for_a_call(cli, save):
    assert "values of input 'axes'" in cli("check", save(AXES)).out
    assert "Give -i or --shape" in cli("explain", "model.onnx").out
    assert cli("explain", "model.onnx", "--shape", "x=4,3", "--json").json["steps"]


def test_an_undeclared_rank_needs_a_shape(cli, save):
    assert cli("run", save(RANKLESS)).failed_with("--shape x=")
    outputs = cli("run", "model.onnx", "--shape", "x=2,5", "--json").json["outputs"]
    assert outputs[0]["shape"] == [2, 5]


def test_strings_are_saved_without_a_pickle(cli, save):
    np.save("x.npy", ["é", "bc"])
    assert cli("run", save(STRINGS), "-i", "x.npy", "-o", "y.npz").status == 0
    assert np.load("y.npz")["y"].tolist() == ["é", "bc", "é", "bc"]


def test_a_sequence_is_an_archives_arrays(cli, save):
    np.savez("x.npz", np.float32([1]), np.float32([2, 3]))
    np.save("z.npy", np.float32([4, 5]))
    cli("run", save(SEQUENCE), "-i", "x=x.npz", "-i", "z=z.npy", "-o", "y.npz")
    saved = {name: array.tolist() for name, array in np.load("y.npz").items()}
    assert saved == {"y/0": [1], "y/1": [2, 3], "y/2": [4, 5]}


def test_a_map_is_read_from_keys_and_values_and_saved_as_json(cli, save):
    path = save("(map(int64, float) x) => (map(int64, float) x) { }")
    np.savez("x.npz", keys=[3, 4], values=[0.5, 1.5])
    cli("run", path, "-i", "x=x.npz", "-o", "y.npz")
    assert json.loads(np.load("y.npz")["x"].item()) == {"3": 0.5, "4": 1.5}


def test_float8_files_that_numpy_cannot_read_back(cli, save):
    np.savez("x.npz", x=np.array([0.5, -3], ml_dtypes.float8_e5m2))
    path = save("(float8e5m2[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    cli("run", path, "-i", "x.npz", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == [0.5, -3]


def test_an_initializer_can_be_replaced(cli, save):
    path = save("(float x, float w) => (float y) { y = Mul(x, w) }", w=np.float32(2))
    np.savez("x.npz", x=np.float32(3), w=np.float32(5))
    cli("run", path, "-i", "x.npz", "-o", "y.npz")
    assert np.load("y.npz")["y"] == 15


def test_seeded_rates_and_scales_are_usual_ones(cli, save):
    path = save("(int64 sr, float[2] scales) => (int64 sr, float[2] scales) { }")
    cli("run", path, "-o", "y.npz")
    assert [y.tolist() for y in np.load("y.npz").values()] == [16_000, [1, 1]]


@pytest.mark.parametrize("command", ["run", "bench", "compare"])
def test_a_runaway_loop_stops_at_the_timeout(cli, save, command):
    assert cli(command, save(ENDLESS), "--timeout", "0.05").failed_with("ResourceError", "timeout")
