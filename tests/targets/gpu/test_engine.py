"""What running on a device adds: batches that are recorded once, and memory that stays there."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import normal, parse

import trivet
from trivet.targets.gpu.interpreter import Interpreter

LAYER = """(float[n,3] x) => (float[n,2] y) <float[3,2] w = {1,2,3,4,5,6}>
    { p = MatMul(x, w) y = Softmax(p) }"""
LOOKUP = "(int64[n] ids) => (float[n] y) <float[3] t = {5,6,7}> { y = Gather(t, ids) }"


@pytest.fixture
def calls(monkeypatch):
    """The names of the device's methods, as they are called."""
    log = []
    for name in ("allocate", "write", "record", "_run"):

        def logged(*args, name=name, method=getattr(Interpreter, name), **kwargs):  # noqa: B008
            log.append(name)
            return method(*args, **kwargs)

        monkeypatch.setattr(Interpreter, name, logged)
    return log


def on_device(text, **options):
    return trivet.load(parse(text), target="interpreter", **options)


def test_a_repeated_call_is_one_batch_and_copies_only_its_input(calls):
    model, cpu = on_device(LAYER), trivet.load(parse(LAYER))
    for rows in (9, 2, 9):
        model.run({"x": normal(rows, 3)})
    calls.clear()
    feeds = {"x": normal(2, 3, seed=1)}
    assert model.run(feeds)["y"].tobytes() == cpu.run(feeds)["y"].tobytes()
    assert calls == ["_run", "write"]
    assert model.compilations == 1


def test_what_was_recorded_is_dropped_when_the_arena_moves():
    model, cpu = on_device(LAYER), trivet.load(parse(LAYER))
    for rows in (1, 300, 1, 0, 600, 300):
        feeds = {"x": normal(rows, 3, seed=rows)}
        assert model.run(feeds)["y"].tobytes() == cpu.run(feeds)["y"].tobytes()


def test_memory_that_is_outgrown_is_freed_before_more_is_asked_for(monkeypatch):
    live, peaks = weakref.WeakValueDictionary(), []

    def allocate(device, size, original=Interpreter.allocate):
        peaks.append(size + sum(x.size for x in live.values()))
        memory = live[len(peaks)] = original(device, size)
        return memory

    monkeypatch.setattr(Interpreter, "allocate", allocate)
    model = on_device(LOOKUP)
    for count in (6400, 6464):
        model.run({"ids": np.zeros(count, np.int64)})
    assert max(peaks) == 2 * 256 + 6464 * (8 + 4)  # the table, the arena, the ids and y


def test_a_bad_index_names_its_input_and_leaves_the_model_usable():
    model = on_device(LOOKUP)
    with pytest.raises(trivet.InputError, match="index 3 from input 'ids' is outside the 3"):
        model.run({"ids": np.array([0, 3])})
    assert model.run({"ids": np.array([-1, 0])})["y"].tolist() == [7, 5]


def test_threads_take_turns():
    model, ids = on_device(LOOKUP), [np.arange(n) % 3 for n in range(1, 25)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: model.run({"ids": x})["y"].tolist(), ids)
    assert list(found) == [(x + 5).tolist() for x in ids]


def test_memory_is_known_and_limited_before_a_run(calls):
    need = on_device(LAYER).memory({"x": (1000, 3)})
    assert (need.exact, need.weights, need.outputs) == (True, 24, 8000)
    model = on_device(LAYER, memory_limit=need.total - 1)
    calls.clear()
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        model.run({"x": normal(1000, 3)})
    assert not calls


def test_a_host_step_is_marked_and_its_arrays_go_there_and_back():
    def solved(a, b):
        return np.linalg.solve(a + 3 * np.eye(2), b) * 2

    compiled, a, b = trivet.jit(solved, target="interpreter"), normal(2, 2), normal(2)
    np.testing.assert_allclose(compiled(a, b), solved(a, b))
    assert [step.native for step in compiled.explain(a, b).steps].count(False) == 1


def test_a_device_has_no_cache_to_start_from():
    with pytest.raises(trivet.ResourceError, match="is not cached"):
        on_device(LAYER, compile=False)


def test_only_known_precisions_are_taken():
    assert on_device(LAYER, precision="fast").run({"x": normal(1, 3)})["y"].shape == (1, 2)
    with pytest.raises(trivet.ResourceError, match="'exact' or 'fast'"):
        on_device(LAYER, precision="tf32")
