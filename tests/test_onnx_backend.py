"""`trivet.onnx_backend`."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import parse

import trivet

SUBTRACT = parse("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
A, B = np.float32([5, 7]), np.float32([1, 2])


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = trivet.onnx_backend.prepare(SUBTRACT, threads=1, rtol=1e-3)
    assert prepared.run([A, B])[0].tolist() == [4, 5]
    assert prepared.run({"b": A, "a": B})["y"].tolist() == [-4, -5]
    with pytest.raises(trivet.InputError, match="3 inputs"):
        prepared.run([A, B, B])


def test_a_node_runs_with_blank_inputs_and_at_any_opset():
    run = trivet.onnx_backend.run_node
    newest = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert run(newest, [A, np.float32(6)]).y.tolist() == [5, 6]
    older = helper.make_node("Clip", ["x"], ["y"], max=6.0)
    assert run(older, A, opset_version=7).y.tolist() == [5, 6]


def test_what_it_supports():
    backend = trivet.onnx_backend
    assert backend.is_compatible(SUBTRACT)
    assert backend.is_compatible(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    assert not backend.is_compatible(parse("(float[1] x) => (float[1] y) { y = Unheard(x) }"))
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA:1")) == (True, False)
    with pytest.raises(trivet.ResourceError, match="CUDA"):
        backend.run_model(SUBTRACT, [A, B], "CUDA")
