"""Models that would run forever, or be too large, are stopped with an error."""

import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import Exporter, normal, parse

import trivet
from trivet.frontends.onnx import limits

RUNAWAY = """(bool go, float x) => (float y) { y = Loop(, go, x) <
    body = b (int64 i, bool c, float s) => (bool d, float t) { d = Identity(c) t = Neg(s) }> }"""


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_runaway_loop_stops_at_the_timeout(target):
    model = trivet.load(parse(RUNAWAY), target=target)
    with pytest.raises(trivet.ResourceError, match=r"timeout of 0\.3 s"):
        model.run({"go": np.array(True), "x": np.float32(1)}, timeout=0.3)
    assert model.run({"go": np.array(False), "x": np.float32(2)}, timeout=1000)["y"] == 2


@pytest.mark.parametrize("threads", [1, 3])
def test_a_timeout_stops_a_kernel_that_has_begun(threads):
    graph = """(float[n, 1] a, float[1, n] b) => (float[n] y) <int64[1] axes = {1}> {
        d = Sub(a, b) e = Sin(d) y = ReduceSum<keepdims = 0>(e, axes) }"""
    model = trivet.load(parse(graph), threads=threads)
    assert len(model.explain().steps) == 1
    with pytest.raises(trivet.ResourceError, match=r"timeout of 0\.05 s"):
        model.run({"a": normal(500_000, 1), "b": normal(1, 500_000)}, timeout=0.05)
    assert model.run({"a": [[2.0]] * 99, "b": [[2.0] * 99]}, timeout=99)["y"].tolist() == [0] * 99


@pytest.mark.parametrize("timeout", [0, -1, "soon", float("nan")])
def test_a_timeout_must_be_a_positive_number(timeout):
    with pytest.raises(trivet.InputError, match="timeout"):
        trivet.load(parse(RUNAWAY)).run({"go": False, "x": 1.0}, timeout=timeout)


@pytest.mark.parametrize("timeout", [float("inf"), 10**400], ids=["infinite", "past any float"])
def test_a_timeout_may_be_of_any_length(timeout):
    assert trivet.load(parse(RUNAWAY)).run({"go": False, "x": 1.0}, timeout=timeout)["y"] == 1


def test_a_timeout_in_the_place_of_the_outputs_is_refused():
    with pytest.raises(trivet.InputError, match=r"no output 5\.0"):
        trivet.load(parse(RUNAWAY)).run({"go": False, "x": 1.0}, 5.0)


def test_a_runaway_loop_stops_at_ctrl_c(tmp_path):
    onnx.save(parse(RUNAWAY), tmp_path / "model.onnx")
    script = """import signal, sys, threading, trivet
signal.signal(signal.SIGINT, signal.default_int_handler)
model = trivet.load(sys.argv[1])
model.run({"go": False, "x": 1.0})
threading.Timer(0.3, lambda: print("running", flush=True)).start()
try:
    model.run({"go": True, "x": 1.0})
except KeyboardInterrupt:
    print("stopped", model.run({"go": False, "x": 2.0})["y"])
"""
    command = [sys.executable, "-c", script, tmp_path / "model.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped 2.0\n"
        finally:
            child.kill()


def test_state_that_doubles_stops_at_the_memory_limit():
    text = """(float[n] x) => (float[m] y) <bool go = {1}> { y = Loop(, go, x) <
        body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
            d = Identity(c) t = Concat<axis=0>(s, s) }> }"""
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        trivet.load(parse(text), memory_limit=1 << 24).run({"x": normal(3)})


def test_a_sequence_that_never_stops_growing_stops_at_the_memory_limit():
    text = """(float[n] x) => (seq(float[n]) y) <bool go = {1}> {
        e = SequenceEmpty() y = Loop(, go, e) <
        body = b (int64 i, bool c, seq(float[n]) s) => (bool d, seq(float[n]) t) {
            d = Identity(c) t = SequenceInsert(s, x) }> }"""
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        trivet.load(parse(text), memory_limit=1 << 22).run({"x": normal(1000)})


@pytest.mark.parametrize("given", ["constant", "input"])
def test_more_than_the_machine_has_is_refused_before_allocating(given):
    head = "(int64[2] s) => (float[a,b] y)"
    if given == "constant":
        head = "() => (float[a,b] y) <int64[2] s = {10000000, 1000000}>"
    model = trivet.load(parse(head + "{ y = ConstantOfShape(s) }"))
    with pytest.raises(trivet.ResourceError, match=r"40,000,000,000,\d{3} bytes"):
        model.run({"s": np.array([10**7, 10**6])} if given == "input" else {})


def test_constants_that_double_are_not_folded_without_end(monkeypatch):
    monkeypatch.setattr("trivet.ir.constants._SPARE_BYTES", 1 << 14)
    g = Exporter()
    x = g.Identity(np.float32([1, 2]))
    for _ in range(45):
        x = g.Concat(x, g.Neg(x), axis=0)
    model = trivet.load(g.model(y=x))
    assert model.memory().weights < 1 << 20
    with pytest.raises(trivet.ResourceError):
        model.run({})


def functions(body, count):
    header = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    texts = [f"{header} F{n} (a) => (c) {{ {body.format(f'own.F{n + 1}')} }}" for n in range(count)]
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "own": 1]>'
        "g (float[2] x) => (float[2] y) { y = own.F0(x) }"
        + "".join(texts)
        + f"{header} F{count} (a) => (c) {{ c = Neg(a) }}"
    )


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(trivet.ResourceError, match="deep"):
        trivet.load(functions("c = own.F0(a)", 1))


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    assert limits.MOST_NODES < 2**20
    with pytest.raises(trivet.ResourceError, match="nodes"):
        trivet.load(functions("b = {0}(a) c = {0}(b)", 20))


def test_a_tensor_of_too_many_axes_is_refused():
    g = Exporter()
    with pytest.raises(trivet.ResourceError, match="41 axes"):
        trivet.load(g.model(y=g.Unsqueeze(g.input("x", np.float32, [2]), np.arange(40))))


def test_a_newer_opset_is_no_reason_to_refuse():
    proto = parse("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=99)
    proto.ir_version = 99
    assert trivet.load(proto).run({"x": np.float32([-1, 2])})["y"].tolist() == [0, 2]
