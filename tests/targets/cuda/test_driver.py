"""How the driver is called. These need a GPU, and `test_stand_in` also runs them with none."""

import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import normal, parse
from support.oracles import assert_same_bits

import trivet

pytestmark = pytest.mark.cuda

LOOKUP = "(int64[n] ids) => (float[n] y) <float[3] t = {5,6,7}> { y = Gather(t, ids) }"
OUTER = "(float[n,1] a, float[1,m] b) => (float[n,m] y) { y = Add(a, b) }"
FORK = """(float[n,3] x) => (float[n,2] y, float[n,3] z) <float[3,2] w = {1,2,3,4,5,6}>
    { p = MatMul(x, w) y = Softmax(p) z = Softmax(x) }"""
PAIRS = {
    "cuMemAlloc": "cuMemFree",
    "cuMemHostAlloc": "cuMemFreeHost",
    "cuStreamCreate": "cuStreamDestroy",
    "cuModuleLoadDataEx": "cuModuleUnload",
    "cuGraphCreate": "cuGraphDestroy",
    "cuGraphInstantiate": "cuGraphExecDestroy",
}


@pytest.fixture
def calls(monkeypatch):
    """Counts the driver's functions by name, once the GPU is open."""
    from trivet.targets.cuda import device, driver

    device.opened()
    gc.collect()  # what earlier tests left is not counted
    counts = Counter()
    for name in (*PAIRS, *PAIRS.values(), "cuGraphLaunch", "cuLaunchKernel", "cuMemcpyHtoDAsync"):

        def counted(*args, name=name, function=getattr(driver.api, name)):  # noqa: B008
            counts[name] += 1
            return function(*args)

        monkeypatch.setattr(driver.api, name, counted)
    return counts


def test_a_repeated_call_is_one_launch_of_a_graph(calls):
    cpu, gpu = (trivet.load(parse(FORK), target=target) for target in ("cpu", "cuda"))
    for seed, rows in enumerate((2, 0, 2100, 2, 2)):
        calls.clear()
        feeds = {"x": normal(rows, 3, seed=seed)}
        assert_same_bits([*gpu.run(feeds).values()], [*cpu.run(feeds).values()])
    assert calls == {"cuGraphLaunch": 1}


def test_a_size_may_come_from_the_data():
    positive = trivet.jit(lambda x: x[x > 0] * 2, target="cuda")
    assert positive(np.float32([3, -1, 7])).tolist() == [6, 14]
    assert positive(np.float32([-3, -1, 0])).tolist() == []


def test_a_bad_index_names_its_input_and_leaves_the_model_usable():
    model = trivet.load(parse(LOOKUP), target="cuda")
    with pytest.raises(trivet.InputError, match="index 3 from input 'ids' is outside the 3"):
        model.run({"ids": np.array([0, 3])})
    assert model.run({"ids": np.array([-1, 0])})["y"].tolist() == [7, 5]


def test_too_little_memory_is_an_error_that_leaves_the_model_usable():
    model = trivet.load(parse(OUTER), target="cuda")
    with pytest.raises(trivet.ResourceError, match="too little memory"):
        model.run({"a": normal(1 << 20, 1), "b": normal(1, 1 << 20)})
    a, b = normal(2, 1), normal(1, 3)
    assert_same_bits(model.run({"a": a, "b": b})["y"], a + b)


def test_threads_share_models():
    models = [trivet.load(parse(LOOKUP), target="cuda") for _ in range(2)]
    ids = [np.arange(n) % 3 for n in range(1, 80)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: models[len(x) % 2].run({"ids": x})["y"].tolist(), ids)
    assert list(found) == [(x + 5).tolist() for x in ids]


def test_a_dropped_model_gives_back_all_that_it_took(calls):
    model = trivet.load(parse(FORK), target="cuda")
    for rows in (1, 2100):
        model.run({"x": normal(rows, 3)})
    del model
    assert all(calls[freed] == calls[made] > 0 for made, freed in PAIRS.items()), calls
