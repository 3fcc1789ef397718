"""Calls share nothing with each other, or with the caller's state."""

import ctypes
import gc
import platform
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from onnx_models import VOCABULARY, encoder, normal, parse, tokens

import trivet
from trivet.runtime.pool import ThreadPool
from trivet.runtime.table import Status
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import driver_image

everywhere = pytest.mark.parametrize("target", ["cpu", "reference"])


def test_many_threads_call_one_model():
    model = trivet.load(encoder(), threads=3)
    calls = [tokens(1 + i % 4, 3 + 3 * i) for i in range(12)]
    expected = [model.run(feeds)["hidden"] for feeds in calls]

    def check(turn):
        feeds, hidden = calls[turn % 12], expected[turn % 12]
        if turn % 7 == 0:
            with pytest.raises(trivet.InputError, match=f"index {VOCABULARY + turn} "):
                model.run(feeds | {"ids": feeds["mask"] * (VOCABULARY + turn)})
        np.testing.assert_array_equal(model.run(feeds)["hidden"], hidden)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(check, range(300)))


def test_threads_that_need_one_specialization_compile_it_once():
    model = trivet.load(parse("(float[a] x, float[b] z) => (float[c] y) { y = Add(x, z) }"))
    with ThreadPoolExecutor(6) as callers:
        sums = list(callers.map(lambda n: model.run({"x": [1] * n, "z": [2]}), range(2, 20)))
    assert [found["y"].tolist() for found in sums] == [[3] * n for n in range(2, 20)]
    assert model.compilations == 2


@everywhere
def test_the_caller_owns_every_output(target):
    graph = """(float[3] x) => (float[3] x, float[3] w, float[3] a, float[3] b, int64[1,n] found)
        <float[3] w = {1, 2, 3}> { a = Neg(x) b = Identity(a) found = NonZero(x) }"""
    model, x = trivet.load(parse(graph), target=target), np.float32([4, 0, 5])
    first = model.run({"x": x})
    kept = {name: y.copy() for name, y in first.items()}
    for y in model.run({"x": x[::-1] * 2}).values():
        assert y.flags.owndata
        assert y.flags.c_contiguous
        y[...] = 9
    np.testing.assert_equal(first, kept)
    np.testing.assert_equal(model.run({"x": x}), kept)


def test_dropping_a_model_frees_it_at_once():
    model = trivet.load(encoder(), threads=2)
    model.run(tokens(2, 5))
    runner = model._variants.usual.engine
    held = [model, runner, runner._code, *runner._idle, *runner.executable.constants.values()]
    watched = list(map(weakref.ref, held))
    gc.disable()
    try:
        del model, runner, held
        assert all(reference() is None for reference in watched)
    finally:
        gc.enable()


@contextmanager
def flushing_and_rounding_up():
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved)
    changed[7] |= 0x8040 | 0x4000  # MXCSR
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the mode as x86-64 holds it")
@everywhere
def test_the_callers_float_mode_neither_changes_bits_nor_is_changed(target):
    proto = parse("""(float[n] x) => (float[n] y) <float a = {1e-30}, float b = {3e-9}> {
        tiny = Mul(a, b) y = Mul(x, tiny) }""")
    feeds, tiny = {"x": normal(200_000)}, np.float32(1e-30) * np.float32(3e-9)
    expected = feeds["x"] * tiny
    with flushing_and_rounding_up():
        found = trivet.load(proto, target=target, threads=3).run(feeds)["y"]
        flushed = feeds["x"] * tiny
    assert expected.any()
    assert not flushed.any()
    assert found.tobytes() == expected.tobytes()


def test_a_call_after_a_failed_or_other_one_has_its_own_sizes():
    model, kept = trivet.load(encoder(), threads=2), {}
    for shape in [(2, 5), (2, 5), (3, 9), (2, 5), (3, 9), (3, 9)]:
        feeds = tokens(*shape)
        hidden = model.run(feeds)["hidden"]
        np.testing.assert_array_equal(hidden, kept.setdefault(shape, hidden))
        with pytest.raises(trivet.InputError, match="index 777 "):
            model.run({"ids": np.full((3, 9), 777), "mask": np.ones((3, 9), np.int64)})


def test_the_native_entry_refuses_what_is_not_its_arrays():
    runner = trivet.load(
        parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    )._variants.usual.engine
    call = runner.prepare({"x": (2,)})
    for inputs in ([], [[1.0, 2.0]], [normal(2), normal(2)]):
        with pytest.raises(TypeError):
            runner.run(call, inputs)


def test_calls_leave_no_reference_to_their_arrays():
    model, x = trivet.load(parse("(float[2] x) => (float[2] y) { y = Neg(x) }")), normal(2)
    arrays = [weakref.ref(x), weakref.ref(model.run({"x": x})["y"])]
    del x
    assert [array() for array in arrays] == [None, None]


def test_a_run_that_pauses_between_steps_gives_the_same_bits(monkeypatch):
    feeds = tokens(30, 40)
    expected = trivet.load(encoder()).run(feeds)
    monkeypatch.setattr("trivet.targets.cpu.driver.loop._STINT", -1)
    pool = ThreadPool(driver_image.__wrapped__(isas.host()))
    monkeypatch.setattr("trivet.runtime.runner.shared_pool", lambda driver: pool)
    model, statuses = trivet.load(encoder(), threads=1), []
    runner = model._variants.usual.engine
    run_steps = runner._run_steps
    runner._run_steps = lambda *arrays: statuses.append(run_steps(*arrays)) or statuses[-1]
    np.testing.assert_equal(model.run(feeds), expected)
    assert statuses.count(Status.PAUSED) > 5
