"""What the entry points of an export do, called as a C program calls them."""

import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx_models import normal, parse
from support.exports import Library, Refused, export, shape_of, tensors

import trivet
from trivet import ops
from trivet.export.native.abi import UNKNOWN
from trivet.ir import dtypes
from trivet.ir.builder import Builder
from trivet.ir.graph import Module, Parameter, TensorType
from trivet.runtime.machine import available_threads

MIXED = parse("""
(float[n, 3] a, float[m, 3] b, int64[k] ids) => (float[k, k] gram, int64[1, c] hits)
<int64 zero = {0}>
{
    [sum] s = Add(a, b)
    [pick] rows = Gather(s, ids)
    columns = Transpose(rows)
    gram = MatMul(rows, columns)
    positive = Greater(ids, zero)
    hits = NonZero(positive)
}""")


def call(rows=4, picks=(3, 0, 1)):
    return normal(rows, 3), normal(rows, 3, seed=1), np.array(picks, np.int64)


def assert_same_bits(outputs, model, arrays):
    expected = model.run({spec.name: x for spec, x in zip(model.inputs, arrays, strict=True)})
    described = [
        [(y.dtype, y.shape, y.tobytes()) for y in ys] for ys in (outputs, expected.values())
    ]
    assert described[0] == described[1]


def refused(outcome, text):
    return pytest.raises(Refused, match=f"^{outcome}: .*{re.escape(text)}")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return export(MIXED, tmp_path_factory.mktemp("export") / "mixed.so")


@pytest.fixture(scope="module")
def model():
    return trivet.load(MIXED, threads=3)


@pytest.fixture
def library(path):
    with Library(path, threads=3) as loaded:
        yield loaded


@pytest.mark.parametrize(("rows", "picks"), [(1, [0]), (4, [3, 0, -1]), (50, np.arange(700) % 50)])
def test_one_export_gives_pythons_bits_at_every_size(library, model, rows, picks):
    assert_same_bits(library.run(*call(rows, picks)), model, call(rows, picks))
    assert library.description.fingerprint.decode() == model.fingerprint


def test_measuring_needs_no_data_and_tells_what_it_cannot_know(library):
    inputs = tensors(*call(40, range(20)))
    for tensor in inputs:
        tensor.data, tensor.bytes = None, 0
    (gram, hits), memory = library.measure(inputs)
    assert (shape_of(gram), gram.bytes) == ((20, 20), 1600)
    assert (shape_of(hits), hits.bytes) == ((1, UNKNOWN), 0)
    assert (memory.output_bytes, memory.exact) == (1600, 0)
    library.call("measure", library.model, inputs, None, None)


def test_outputs_go_to_the_callers_buffers_and_no_further(library):
    gram, hits = np.full(12, 7, np.float32), np.full(3, 7, np.int64)
    library.call("run", library.model, tensors(*call()), outputs := tensors(gram, hits))
    assert [(shape_of(y), y.bytes) for y in outputs] == [((3, 3), 48), ((1, 2), 24)]
    assert gram.tolist() == [*library.run(*call())[0].flat, 7, 7, 7]
    assert hits.tolist() == [0, 2, 7]


def test_a_buffer_that_is_too_small_gets_its_shape_and_leaves_nothing_to_free(library):
    outputs = tensors(None, np.zeros(1, np.int64))
    with refused("BUFFER_TOO_SMALL", "output 'hits' has 8 bytes, but its shape needs 16"):
        library.call("run", library.model, tensors(*call()), outputs)
    assert (outputs[0].data, outputs[0].bytes, shape_of(outputs[1])) == (None, 0, (1, 2))


@pytest.mark.parametrize(
    ("field", "value", "outcome", "text"),
    [
        ("dtype", 13, "WRONG_DTYPE", "input 'b' has the dtype 13, but must have TRIVET_FLOAT32"),
        ("rank", 1, "WRONG_SHAPE", "input 'b' has 1 axes, but must have 2"),
        ("shape", (4, 2), "WRONG_SHAPE", "axis 1 of input 'b' is 2, but must be 3"),
        ("shape", (-4, 3), "WRONG_SHAPE", "axis 0 of input 'b' is -4"),
        (
            "shape",
            (2, 3),
            "WRONG_SHAPE",
            "axis 0 of input 'b' is 2, but must equal axis 0 of input 'a', which is 4 "
            "(needed by node 'sum')",
        ),
        ("shape", (1, 3), "NOT_EXPORTED", "no code for a call in which axis 0 of input 'b' is 1"),
        ("shape", (0, 3), "NOT_EXPORTED", "no code for a call in which axis 0 of input 'b' is 0"),
        ("bytes", 47, "BUFFER_TOO_SMALL", "input 'b' has 47 bytes, but its shape needs 48"),
        ("data", None, "INVALID_ARGUMENT", "the data of input 'b' is NULL"),
        ("data", 2, "INVALID_ARGUMENT", "input 'b' is not aligned to 4 bytes"),
    ],
)
def test_a_wrong_input_is_named_and_the_model_goes_on(library, model, field, value, outcome, text):
    inputs = tensors(*call())
    setattr(inputs[1], field, value)
    with refused(outcome, text):
        library.call("run", library.model, inputs, library.blank_outputs())
    assert_same_bits(library.run(*call()), model, call())


def test_an_index_out_of_range_is_named(library):
    text = "index 9 from input 'ids' is outside the 4 entries that node 'pick' picks from"
    with refused("INDEX_OUT_OF_RANGE", text):
        library.run(*call(4, [1, 9]))


def test_null_and_overlapping_arguments_are_refused(library):
    inputs, outputs, shared = tensors(*call()), library.blank_outputs(), np.zeros(16, np.int64)
    for arguments, text in [
        ((None, inputs, outputs), "model is NULL"),
        ((library.model, None, outputs), "inputs is NULL"),
        ((library.model, inputs, None), "outputs is NULL"),
        ((library.model, inputs, tensors(inputs.arrays[1][1:], None)), "memory with input 'b'"),
        ((library.model, inputs, tensors(shared[:8], shared[7:])), "memory with output 'gram'"),
    ]:
        with refused("INVALID_ARGUMENT", text):
            library.call("run", *arguments)
    library.call("run", library.model, inputs, tensors(shared[:8], shared[8:]))


def test_bad_options_are_refused(path):
    with refused("INVALID_ARGUMENT", "threads is 5000"):
        Library(path, threads=5000)
    with refused("INVALID_ARGUMENT", "reserved"):
        Library(path, reserved=(0, 0, 0, 0, 1))


def test_a_memory_limit_holds_for_each_call(path):
    with Library(path, threads=1, memory_limit=100_000) as library:
        for _ in range(2):
            assert library.run(*call(4, [1] * 100))[0].shape == (100, 100)
            with refused("OUT_OF_MEMORY", "needs 160000 bytes at once, which would pass its limit"):
                library.run(*call(4, [1] * 200))


def test_sizes_that_overflow_are_refused(library):
    inputs = tensors(*call())
    inputs[2].shape, inputs[2].bytes = (2**40,), 2**64 - 1
    with refused("OUT_OF_MEMORY", "bytes"):
        library.call("run", library.model, inputs, library.blank_outputs())


def test_concurrent_calls_do_not_disturb_each_other(library, model):
    calls = [call(5 + n % 7, np.arange(100 + 20 * (n % 9)) % 5) for n in range(100)]
    with ThreadPoolExecutor(4) as callers:
        for outputs, arrays in zip(
            callers.map(lambda x: library.run(*x), calls), calls, strict=True
        ):
            assert_same_bits(outputs, model, arrays)


@pytest.mark.parametrize("threads", [0, 1, 5])
def test_loading_starts_the_threads_asked_for(path, threads):
    before = set(Path("/proc/self/task").iterdir())
    with Library(path, threads=threads):
        started = set(Path("/proc/self/task").iterdir()) - before
    assert len(started) == (threads or available_threads()) - 1


def test_a_forked_child_can_run_and_unload(library):
    arrays = call(4, [1, 2] * 200)
    expected = library.run(*arrays)[0].tobytes()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            with library:
                same = library.run(*arrays)[0].tobytes() == expected
            os._exit(0 if same else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_loop_is_stopped_at_the_timeout_and_sizes_from_data_are_checked(tmp_path):
    source = parse("""
    (int64 turns, int64[1] shape, float[4] x) => (float[n] y)
    {
        total = Loop(turns, "", x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w)
            { on = Identity(go)  w = Neg(v) }>
        [mould] y = Reshape(total, shape)
    }""")
    with Library(export(source, tmp_path / "loop.so"), timeout_ns=300_000_000) as library:
        x = normal(4)
        assert library.run(np.array(3), np.array([4]), x)[0].tolist() == (-x).tolist()
        with refused("FAILED_CHECK", "(needed by node 'mould')"):
            library.run(np.array(3), np.array([5]), x)
        with refused("TIMED_OUT", "timeout of 300000000 ns"):
            library.run(np.array(2**62), np.array([4]), x)


def test_each_example_adds_code_for_the_calls_like_it(tmp_path):
    source = parse("""
    (float[n, m] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }""")
    examples = [{"x": normal(2, 3), "axes": np.array(axes)} for axes in ([0], [0, 1])]
    model = trivet.load(source, threads=2)
    with Library(export(source, tmp_path / "sums.so", *examples), threads=2) as library:
        for arrays in [(normal(9, 5), example["axes"]) for example in examples]:
            assert_same_bits(library.run(*arrays), model, arrays)
            _, memory = library.measure(tensors(*arrays))
            expected = model.memory({"x": arrays[0], "axes": arrays[1]})
            assert (memory.scratch_bytes, memory.exact) == (expected.scratch, 1)
        with refused("NOT_EXPORTED", "input 'axes', which decides the structure, has these values"):
            library.run(normal(2, 3), np.array([1]))


def test_an_example_adds_a_broadcast_to_the_usual_code(tmp_path, model):
    broadcast = normal(4, 3), normal(1, 3), np.array([2, 1])
    example = dict(zip(["a", "b", "ids"], broadcast, strict=True))
    with Library(export(MIXED, tmp_path / "both.so", example)) as library:
        for arrays in (broadcast, call(), broadcast):
            assert_same_bits(library.run(*arrays), model, arrays)


def test_a_state_is_updated_in_place_only_if_it_is_passed_as_the_output_too(tmp_path):
    def doubling(sizes):
        type = TensorType(dtypes.f32, (3,))
        with Builder(sizes) as builder:
            x = builder.input(type)
            graph = builder.finish([ops.add(x, x)])
        return Module(graph, (Parameter("x", type, (None,)),), ("y",), states={0: 0})

    state = np.array([1, 2, 3], np.float32)
    with Library(export(doubling, tmp_path / "state.so")) as library:
        assert library.run(state)[0].tolist() == [2, 4, 6] and state.tolist() == [1, 2, 3]
        library.call("run", library.model, tensors(state), tensors(state))
    assert state.tolist() == [2, 4, 6]
