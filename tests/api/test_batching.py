"""`run_batch`: who shares a call, what each caller gets, and whose fault an error is."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import VOCABULARY, encoder, normal, parse, residual_net, tokens

import trivet
from trivet.api import batching
from trivet.runtime.runner import Runner

SCALED = parse("""(float[N, W] x, float[N, W] z, float k) => (y, square) {
    s = Add(x, z) y = Mul(s, k) square = Mul(k, k) }""")


@pytest.fixture
def runs(monkeypatch):
    """The shape of the first input of each native call."""
    seen, run = [], Runner.run

    def noting(self, call, inputs, *rest):
        seen.append(inputs[0].shape)
        return run(self, call, inputs, *rest)

    monkeypatch.setattr(Runner, "run", noting)
    return seen


@pytest.fixture(scope="module")
def bert():
    return trivet.load(encoder())


def scaled(rows, width=3, k=2.0, seed=0):
    x = normal(rows, width, seed=seed)
    return {"x": x, "z": x * x, "k": np.float32(k)}


def bits(outputs):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in outputs.items()}


def assert_as_alone(model, callers, results):
    assert list(map(bits, results)) == [bits(model.run(feeds)) for feeds in callers]


def test_callers_of_one_length_share_a_call_and_compile_nothing(bert, runs):
    callers = [tokens(1, 7), tokens(2, 9), tokens(3, 7), tokens(1, 9), tokens(1, 5)]
    results = bert.run_batch(callers)
    assert runs == [(4, 7), (3, 9), (1, 5)]
    assert bert.compilations == 1
    assert_as_alone(bert, callers, results)


def test_images_pack(runs):
    model = trivet.load(residual_net())
    callers = [{"image": normal(1, 3, 20, 24, seed=seed)} for seed in range(3)]
    results = model.run_batch(iter(callers))
    assert runs == [(3, 3, 20, 24)]
    assert_as_alone(model, callers, results)


def test_callers_are_grouped_by_the_values_of_shared_inputs(runs):
    model = trivet.load(SCALED)
    callers = [scaled(1, k=k, seed=seed) for seed, k in enumerate([0.0, -0.0, 0.0, -0.0, 0.0])]
    results = model.run_batch(callers)
    assert runs == [(3, 3), (2, 3)]
    assert_as_alone(model, callers, results)


def test_large_shared_inputs_are_compared_by_value(runs):
    model = trivet.load(parse("(float[V, 8] table, int64[N] i) => (y) { y = Gather(table, i) }"))
    tables = [normal(100, 8), normal(100, 8, seed=1), normal(100, 8)]
    callers = [{"table": table, "i": np.array([i, 50])} for i, table in enumerate(tables)]
    results = model.run_batch(callers)
    assert len(runs) == 2
    assert_as_alone(model, callers, results)


def test_each_caller_owns_its_outputs():
    results = trivet.load(SCALED).run_batch([scaled(1), scaled(2)])
    arrays = [array for outputs in results for array in outputs.values()]
    assert all(a.flags.owndata and a.flags.carray for a in arrays)
    assert len(set(map(id, arrays))) == 4


def test_a_caller_that_needs_a_specialization_gets_it():
    model = trivet.load(SCALED)
    stretched = [scaled(3, seed=seed) | {"z": normal(1, 3, seed=seed % 2)} for seed in range(3)]
    callers = [scaled(1), *stretched, scaled(0), scaled(2), scaled(2, width=0), scaled(1, width=0)]
    assert_as_alone(model, callers, model.run_batch(callers))


def test_a_guard_on_the_batch_size_splits_the_pack(runs):
    first_four = "<int64[1] start = {0}, int64[1] end = {4}> { y = Slice(x, start, end) }"
    model = trivet.load(parse(f"(float[N, 2] x) => (y) {first_four}"))
    callers = [{"x": normal(1, 2, seed=seed)} for seed in range(6)]
    results = model.run_batch(callers)
    assert runs == [(3, 2), (3, 2)]
    assert_as_alone(model, callers, results)


def test_packs_stay_within_the_memory_limit(runs):
    needed = trivet.load(SCALED).memory(scaled(1, 1000)).total
    model = trivet.load(SCALED, memory_limit=13 * needed)
    callers = [scaled(1, 1000, seed=seed) for seed in range(12)]
    results = model.run_batch(callers)
    assert runs == [(3, 1000)] * 4
    assert_as_alone(model, callers, results)


def test_packs_stay_small(runs, monkeypatch):
    monkeypatch.setattr(batching, "PACK_BYTES", 65_000)
    trivet.load(SCALED).run_batch([scaled(1, 1000)] * 8)
    assert runs == [(4, 1000)] * 2


def with_faults():
    callers = [tokens(rows, 6) for rows in (1, 2, 3, 1, 2)]
    callers[1]["ids"][1, 3] = VOCABULARY
    callers[3]["mask"] = np.ones((1, 4), np.int64)
    return callers


def test_bad_input_is_returned_as_its_callers_own_error(bert):
    callers = with_faults()
    results = bert.run_batch(callers, return_errors=True)
    for number in (1, 3):
        with pytest.raises(trivet.InputError) as alone:
            bert.run(callers[number])
        assert type(results[number]) is trivet.InputError
        assert str(results[number]) == str(alone.value)
    assert_as_alone(bert, callers[::2], results[::2])


def test_the_first_error_is_raised_and_names_its_caller(bert):
    with pytest.raises(trivet.InputError, match=f"caller 1 of the batch: index {VOCABULARY} "):
        bert.run_batch(with_faults())


def test_outputs_can_be_chosen_and_a_batch_may_be_empty():
    model = trivet.load(SCALED)
    assert model.run_batch([scaled(1), scaled(2)], outputs=["square"]) == [{"square": 4}] * 2
    assert model.run_batch([]) == []
    with pytest.raises(trivet.InputError, match="a dict for each caller"):
        model.run_batch(scaled(1))


def test_a_timeout_stops_only_the_callers_that_are_not_done():
    model = trivet.load(
        parse("""(float[N] x, int64 n) => (y) { y = Loop(n, , x) <body =
            b (int64 i, bool c, s) => (bool d, t) { d = Identity(c) t = Neg(s) }> }""")
    )
    callers = [{"x": np.ones(1, np.float32), "n": n} for n in (3, 2**62, 3, 2**62)]
    results = model.run_batch(callers, timeout=0.5, return_errors=True)
    assert results[::2] == [{"y": -1}] * 2
    assert [type(error) for error in results[1::2]] == [trivet.ResourceError] * 2


def test_every_plan_tells_how_it_batches():
    deferred = parse("(float[N, 2] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    models = [trivet.load(SCALED), trivet.load(SCALED, target="reference"), trivet.load(deferred)]
    for model, form in zip(models, ["packed", "loop", "loop"], strict=True):
        verdict = model.explain().to_dict()["batching"]
        assert verdict["form"] == form
        assert f"batching: {form}, since {verdict['reason']}" in str(model.explain())


def test_a_deferred_model_packs_the_callers_for_whom_it_may(runs):
    model = trivet.load(parse("(float[N, 2] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }"))
    callers = [{"x": normal(2, 2, seed=seed), "axes": [seed % 2]} for seed in range(4)]
    results = model.run_batch(callers)
    assert runs == [(2, 2), (4, 2), (2, 2)]
    assert_as_alone(model, callers, results)


def test_the_audio_example_keeps_a_state_for_each_stream(tmp_path, monkeypatch, capsys):
    loudness = parse("""(float[N, L] input, float[2, M, 128] state, int64 sr) => (output, stateN)
        <int64[1] last = {-1}, int64[2] cells = {0, 2}> {
            peak = ReduceL2(input, last) stateN = Add(state, peak)
            mean = ReduceMean<keepdims=0>(stateN, cells) total = Unsqueeze(mean, last)
            limit = Constant<value_float=4.0>() output = Div(total, limit) }""")
    onnx.save(loudness, tmp_path / "vad.onnx")
    example = str(Path(__file__).parents[2] / "examples" / "audio_streams.py")
    options = ["--streams", "6", "--seconds", "0.3"]
    monkeypatch.setattr(sys, "argv", [example, str(tmp_path / "vad.onnx"), *options])
    runpy.run_path(example, run_name="__main__")
    text = capsys.readouterr().out
    assert "Batching: packed" in text
    assert "Speech in 3 of 6 streams" in text
