"""What a model keeps from one run to the next, and what it warns of."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cached_models import forked, result
from tosa_files import Block, array, written
from tosa_models import INTEGERS, X, accumulator, past_the_level, product

import trivet


def state(model):
    return {name: value.tolist() for name, value in model.variables.items()}


def guarded():
    """Writes its variable, and then fails in the run unless `zp` is 0. Its shift can be wrong."""
    b = Block()
    x, total = b.input("fp32", [2], "x"), b.variable("total", "fp32", [2], [10, 20])
    y = b.op("MUL", [b.op("VARIABLE_READ", [total]), x, b.input("int8", [1], "shift")])
    b.add("VARIABLE_WRITE", [y], [total])
    computed = b.op("ABS", [b.input("fp32", [1], "zp")])
    return written(b.returns(b.op("NEGATE", [y, computed, b.const("fp32", [0])], name="y")))


@pytest.fixture
def model():
    return trivet.load(accumulator())


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_variables_last_until_a_reset_and_share_no_memory_with_the_caller(target):
    model, x = trivet.load(accumulator(), target=target), X.copy()
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "y"]
    for held in model.run({"x": x})["y"], x, *model.variables.values():
        held[:] = -1
    assert state(model) == {"total": [11, 22], "last": [1, 2]}
    assert model.run({"x": X})["y"].tolist() == [12, 24]
    model.reset()
    assert state(model) == {"total": [10, 20], "last": [0, 0]}


def test_a_warm_start_has_variables_of_its_own(cache_folder):
    trivet.load(accumulator()).run({"x": X})
    warm = trivet.load(accumulator())
    assert (warm.compilations, warm.run({"x": X})["y"].tolist()) == (0, [11, 22])


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_scalar_that_is_only_read_and_a_narrow_constant_survive_the_cache(cache_folder, target):
    b = Block()
    read = b.op("VARIABLE_READ", [b.variable("v", "fp16", [], 1.5)], name="read")
    operands = b.const("bf16", [2]), b.input("bf16", [1], "zp"), b.const("bf16", [0])
    graph = written(b.returns(read, b.op("NEGATE", operands, name="y")))
    for compile in True, False:
        model = trivet.load(graph, target=target, compile=compile)
        for _ in range(2):
            outputs = model.run({"zp": [-0.0]})
            assert [y.tolist() for y in outputs.values()] == [1.5, [-2]]
            outputs["read"][...] = 0
        assert model.memory({"zp": array("bf16", [-0.0])}).outputs == 4


def test_a_batch_runs_in_order_past_a_caller_that_fails(model):
    first, wrong, last = model.run_batch([{"x": X}, {}, {"x": 2 * X}], return_errors=True)
    assert (first["y"].tolist(), last["y"].tolist()) == ([11, 22], [13, 26])
    assert isinstance(wrong, trivet.InputError)


def test_neither_a_failure_nor_a_raised_warning_changes_anything():
    model, good = trivet.load(guarded()), {"x": X, "shift": [0], "zp": [0.0]}
    with pytest.raises(trivet.InputError, match="input1_zp"):
        model.run(good | {"zp": [1.0]})
    with warnings.catch_warnings(action="error"):
        with pytest.raises(trivet.UnpredictableWarning):
            model.run(good | {"shift": [1]})
        with pytest.raises(trivet.UnpredictableWarning):
            model.run_batch([good, good | {"shift": [1]}])
        assert state(model) == {"total": [10, 20]}
        assert model.run(good)["y"].tolist() == [-10, -40]


def test_threads_lose_no_update(model):
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: model.run({"x": X})["y"][0], range(400))
        assert sorted(seen) == list(range(11, 411))


def test_a_run_in_progress_holds_up_neither_a_timeout_nor_a_forked_child(model):
    model.run({"x": X})
    with model._variables._turn:
        with pytest.raises(trivet.ResourceError, match="timeout"):
            model.run({"x": X}, timeout=0.01)
        child = forked(lambda: int(model.run({"x": X})["y"][0]))
    assert (result(child), state(model)["total"]) == (12, [11, 22])


def test_a_pickle_takes_the_state_along(model):
    model.run({"x": X})
    copy = pickle.loads(pickle.dumps(model))
    assert copy.run({"x": X})["y"].tolist() == [12, 24]
    copy.reset()
    assert (state(copy)["total"], state(model)["total"]) == ([10, 20], [11, 22])


def test_memory_counts_both_the_values_and_the_next_ones(model):
    memory = model.memory()
    assert memory == model.explain({}).memory == model.memory({"x": X}, run=True)
    assert memory.outputs == 8 and memory.weights >= 16 and memory.scratch >= 16
    trivet.load(accumulator(), memory_limit=memory.total).run({"x": X})
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        trivet.load(accumulator(), memory_limit=memory.total - 1).run({"x": X})


def test_warnings_point_at_the_callers_line_cold_and_warm(cache_folder):
    with pytest.warns(trivet.UnpredictableWarning, match="shift") as caught:
        for _ in "cold", "warm":
            model = trivet.load(product(64))
            model.run(INTEGERS)
        model.run_batch([INTEGERS, INTEGERS])
        trivet.InferenceSession(product(64)).run(None, INTEGERS)
    assert model.compilations == 0
    assert [warning.filename for warning in caught] == [__file__] * 7


def test_code_that_is_cached_for_no_level_does_not_excuse_a_graph_from_one():
    session = trivet.InferenceSession(past_the_level(), level="none")
    assert [(x.type, x.shape) for x in session.get_inputs()] == [("tensor(int32)", [1] * 7)]
    assert session.run(None, {"x": np.full([1] * 7, -3, np.int32)})[0].item() == 3
    with pytest.raises(trivet.ModelError, match='level="none"'):
        trivet.load(past_the_level())
