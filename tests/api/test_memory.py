"""`memory()` beside what runs really allocate, and what a model keeps between them."""

import ctypes
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from onnx_models import encoder, normal, parse, residual_net, tokens
from toy_graphs import COUNT, FLAG, FREE, Toy, floats, ramp, repeat

import trivet
from trivet import ops
from trivet.runtime.table import Pool

TWICE_SOFTMAX = parse("""(float[n, 1024] x) => (float[n, 1024] y) {
    a = Softmax(x) b = Softmax<axis = 0>(a) y = Softmax(b) }""")
NONZERO = parse("(float[a, b] x) => (int64[2, n] y) { y = NonZero(x) }")


class Heap:
    """Stands between the step loop and the C library's allocator."""

    def __init__(self, words):
        word = ctypes.c_int64
        allocate, free = ctypes.CFUNCTYPE(word, word, word, word), ctypes.CFUNCTYPE(None, word)
        self._allocate, self._free = allocate(words[Pool.ALLOCATE]), free(words[Pool.FREE])
        self.callbacks = {Pool.ALLOCATE: allocate(self.allocate), Pool.FREE: free(self.free)}
        self.blocks, self.peak, self.allocations = {}, 0, 0

    @property
    def held(self):
        return sum(self.blocks.values())

    def allocate(self, place, alignment, size):
        status = self._allocate(place, alignment, size)
        self.blocks[ctypes.c_int64.from_address(place).value] = size
        self.peak, self.allocations = max(self.peak, self.held), self.allocations + 1
        return status

    def free(self, address):
        self.blocks.pop(address, None)
        self._free(address)


@contextmanager
def watched(model):
    words = model._variants.usual.engine._pool.words
    heap = Heap(words)
    before = {function: words[function] for function in heap.callbacks}
    for function, callback in heap.callbacks.items():
        words[function] = ctypes.cast(callback, ctypes.c_void_p).value
    try:
        yield heap
    finally:
        for function, address in before.items():
            words[function] = address


def allocated(model, feeds):
    """The bytes that a first run takes from the C library and from NumPy."""
    tracemalloc.start()
    try:
        with watched(model) as heap:
            outputs = model.run(feeds)
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
    finally:
        tracemalloc.stop()
    del outputs
    model._variants.usual.engine._idle.clear()
    return heap.peak + sum(trace.size for trace in traces)


def promised(model, feeds):
    memory = model.memory(feeds)
    return memory.scratch + memory.outputs


def resident():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


@pytest.mark.parametrize(
    ("build", "calls"),
    [
        (encoder, [tokens(1, 1), tokens(3, 17), tokens(64, 40)]),
        (residual_net, [{"image": normal(n, 3, h, w)} for n, h, w in [(1, 9, 9), (2, 300, 211)]]),
    ],
)
def test_memory_is_what_a_run_allocates(build, calls):
    model = trivet.load(build(), threads=3)
    for feeds in calls:
        assert model.memory(feeds).exact
        assert promised(model, feeds) == allocated(model, feeds)


def test_memory_is_what_the_process_grows_by_until_the_model_is_dropped():
    model, feeds = trivet.load(TWICE_SOFTMAX, threads=2), {"x": normal(9000, 1024)}
    model.run({"x": normal(8, 1024)})
    memory, before = model.memory(feeds), resident()
    outputs = model.run(feeds)
    needed, interpreter = memory.scratch + memory.outputs, 1 << 20
    assert 0.9 * needed < resident() - before < needed + interpreter
    del model
    assert resident() - before < outputs["y"].nbytes + interpreter


def test_a_count_that_depends_on_data_is_taken_at_its_most():
    model, full = trivet.load(NONZERO), {"x": ramp(300, 70)}
    memory = model.memory({"x": (300, 70)})
    assert (memory.exact, memory.at_most) == (False, True)
    assert memory.outputs == 2 * 8 * 300 * 70
    assert promised(model, full) == allocated(model, full)
    assert promised(model, full) > allocated(model, {"x": np.eye(300, 70, dtype=np.float32)})
    assert "memory: at most" in str(model.explain(full))


def test_the_limit_holds_a_call_to_what_its_data_needs():
    limit = trivet.load(NONZERO).memory({"x": (300, 70)}).total
    sparse, full = {"x": np.eye(300, 70, dtype=np.float32)}, {"x": ramp(300, 70)}
    assert trivet.load(NONZERO, memory_limit=limit).run(full)["y"].shape == (2, 21000)
    model = trivet.load(NONZERO, memory_limit=limit - 1)
    assert model.run(sparse)["y"].shape == (2, 70)
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        model.run(full)


def test_the_larger_branch_is_the_bound():
    def either(flag, x):
        return ops.cond(flag, lambda: [ops.concat([x, x, x], 0)], lambda: [-x])

    model = Toy(either, FLAG, floats(FREE)).model()
    long, short = ({"flag": np.array(flag), "x": ramp(5000)} for flag in (True, False))
    assert model.memory(short).at_most
    assert promised(model, short) == allocated(model, long) > allocated(model, short)


def test_a_size_that_shrinks_as_another_grows_is_bounded():
    def rest(x, n):
        return [ops.iota(x.shape[0] - ops.bind(n, 0, x.shape[0]))]

    model, feeds = Toy(rest, floats(FREE), COUNT).model(), {"x": ramp(900), "n": np.array(0)}
    assert promised(model, feeds) == allocated(model, feeds)


def test_a_bound_holds_in_every_turn_of_a_loop():
    def sums(x, count):
        def turn(i, total):
            return [total + ops.reduce(ops.true_positions(ops.less(0, x - total)), ops.SUM, [0])]

        x = ops.convert(x, count.dtype)
        return repeat(count, turn, count * 0)

    model, feeds = Toy(sums, floats(FREE), COUNT).model(), {"x": ramp(900), "count": np.array(3)}
    assert model.memory(feeds).at_most
    assert promised(model, feeds) == allocated(model, feeds)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: [ops.iota(ops.bind(n))],
        lambda x, n: repeat(n, lambda i, kept: [ops.concat([kept, x], 0)], x),
    ],
    ids=["a size from an input", "a state that grows"],
)
def test_without_a_bound_memory_is_only_what_is_known(function):
    model, feeds = Toy(function, floats(FREE), COUNT).model(), {"x": ramp(9), "n": np.array(50)}
    memory = model.memory(feeds)
    assert (memory.exact, memory.at_most) == (False, False)
    assert promised(model, feeds) < allocated(model, feeds)
    model.run(feeds | {"n": np.array(500)})
    measured = model.memory(feeds, run=True)
    model._variants.usual.engine._idle.clear()
    assert measured.exact and measured.scratch + measured.outputs == allocated(model, feeds)


def test_what_is_measured_is_the_least_limit_that_the_call_passes():
    feeds = {"x": np.eye(300, 70, dtype=np.float32)}
    needed = trivet.load(NONZERO).memory(feeds, run=True).total
    assert trivet.load(NONZERO, memory_limit=needed).run(feeds)["y"].shape == (2, 70)
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        trivet.load(NONZERO, memory_limit=needed - 1).run(feeds)


def test_an_output_that_data_sizes_counts_against_the_machines_memory(monkeypatch):
    sparse, full = {"x": np.eye(300, 70, dtype=np.float32)}, {"x": ramp(300, 70)}
    needed = trivet.load(NONZERO).memory(full).total
    monkeypatch.setattr("trivet.runtime.runner.machine_memory", lambda: needed - 1)
    model = trivet.load(NONZERO)
    with watched(model) as heap:
        with pytest.raises(trivet.ResourceError, match="this machine cannot give"):
            model.run(full)
        assert heap.held == 0
    assert model.run(sparse)["y"].shape == (2, 70)


def test_strings_have_no_bound():
    model = trivet.load(parse("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }"))
    memory = model.memory({"x": (3,)})
    assert (memory.exact, memory.at_most) == (False, False)


def test_scratch_is_kept_while_calls_use_it_and_given_back_after():
    model = trivet.load(TWICE_SOFTMAX, threads=1)
    small, large = {"x": normal(2, 1024)}, {"x": normal(200, 1024)}
    with watched(model) as heap:
        for feeds in [large, small, small, small] * 20:
            model.run(feeds)
        assert heap.allocations == 1
        for _ in range(32):
            model.run(small)
        assert heap.held < model.memory(small).scratch


def test_the_scratch_of_a_burst_of_callers_is_given_back():
    model, feeds = trivet.load(TWICE_SOFTMAX, threads=1), {"x": normal(200, 1024)}
    runner, together = model._variants.usual.engine, Barrier(4)
    run_steps = runner._run_steps
    with watched(model) as heap:
        runner._run_steps = lambda *arrays: together.wait(60) * 0 or run_steps(*arrays)
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(model.run, [feeds] * 4))
        runner._run_steps = run_steps
        assert len(heap.blocks) == 4
        for _ in range(32):
            model.run(feeds)
        assert len(heap.blocks) == 1


def test_scratch_that_is_kept_counts_against_the_limit():
    graph = """(float[a, 1024] x, float[b] z) => (float[a, 1024] y, float[b] w) {
        s = Softmax<axis = 0>(x) y = Softmax(s) w = Neg(z) }"""
    tall = {"x": normal(200, 1024), "z": normal(1)}
    short, long = ({"x": normal(9, 1024), "z": normal(n)} for n in (1, 300_000))
    limit = trivet.load(parse(graph), threads=1).memory(tall).total
    model = trivet.load(parse(graph), threads=1, memory_limit=limit)
    with watched(model) as heap:
        for feeds, allocations in [(tall, 1), (short, 1), (tall, 1), (long, 2), (tall, 3)]:
            outputs = model.run(feeds)
            assert heap.held + sum(y.nbytes for y in outputs.values()) <= limit
            assert heap.allocations == allocations
