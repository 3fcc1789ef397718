"""What a model tells of itself: its signature, plan, memory and fingerprint."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from onnx_models import WIDTH, Exporter, encoder, normal, parse, tokens

import trivet
from trivet import TensorSpec


@pytest.fixture(scope="module")
def model():
    return trivet.load(encoder(), threads=2)


def test_free_axes_have_the_models_names(model):
    axes = ("batch", "length")
    assert model.inputs == [TensorSpec(name, np.dtype(np.int64), axes) for name in ("ids", "mask")]
    assert model.outputs == [TensorSpec("hidden", np.dtype(np.float32), (*axes, WIDTH))]


def test_outputs_can_be_chosen_and_keep_the_models_order():
    graph = (
        "(float[2] x) => (float[2] b, float[2] a, float[2] c) { a = Neg(x) b = Abs(x) c = Exp(x) }"
    )
    model, feeds = trivet.load(parse(graph)), {"x": normal(2)}
    assert list(model.run(feeds)) == ["b", "a", "c"]
    assert list(model.run(feeds, outputs=["c", "b"])) == ["b", "c"]
    with pytest.raises(trivet.InputError, match="no output 'd'"):
        model.run(feeds, outputs=["d"])


def test_the_plan_is_plain_data_in_the_models_names(model):
    plan = model.explain(tokens(2, 9))
    described = json.loads(json.dumps(plan.to_dict()))
    assert described == plan.to_dict()
    assert described["memory"]["total"] == model.memory(tokens(2, 9)).total
    for step in described["steps"]:
        assert step["native"] is True
        assert len(step["fingerprint"]) == 64
        assert step["provider"] in str(plan)
        assert all(refusal["provider"] and refusal["reason"] for refusal in step["rejected"])
    named = {name for step in described["steps"] for name in step["nodes"]}
    nodes = encoder().graph.node
    assert {n.name for n in nodes if n.op_type in ("MatMul", "Softmax", "Erf")} <= named
    assert any(step["rejected"] for step in described["steps"])


def test_the_limit_admits_exactly_what_memory_reports(model):
    needed = model.memory(tokens(3, 17)).total
    limited = trivet.load(encoder(), threads=2, memory_limit=needed)
    for shape in [(3, 17), (1, 2), (3, 17)]:
        limited.run(tokens(*shape))
        with pytest.raises(trivet.ResourceError, match=f"memory_limit is {needed:,}"):
            limited.run(tokens(3, 18))
    with pytest.raises(trivet.ResourceError, match="of weights"):
        trivet.load(encoder(), memory_limit=1000)


def test_memory_answers_for_calls_that_could_never_run(model):
    assert model.memory({"ids": (2**40, 8), "mask": (2**40, 8)}).outputs == 2**43 * WIDTH * 4


@pytest.mark.parametrize("shape", [(2,), (2, -1), (2, 1.5), "2x3", None])
def test_memory_refuses_what_is_no_shape_of_the_input(model, shape):
    with pytest.raises(trivet.InputError, match="'ids'"):
        model.memory({"ids": shape, "mask": (2, 3)})


def test_the_fingerprint_is_the_same_in_another_process(model):
    script = "import sys, trivet; print(trivet.load(sys.stdin.buffer.read()).fingerprint)"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=encoder().SerializeToString(),
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert printed.decode().strip() == model.fingerprint


def test_the_fingerprint_follows_weights_and_attributes_but_not_node_names():
    def fingerprint(last_weight=1.0, alpha=0.1, axis=0, name=""):
        g, weights = Exporter(), normal(40, 40)
        weights[-1, -1] = last_weight
        product = g.MatMul(g.input("x", np.float32, ["n", 40]), weights)
        proto = g.model(y=g.Softmax(g.LeakyRelu(product, alpha=alpha), axis=axis))
        proto.graph.node[0].name = name
        return trivet.load(proto).fingerprint

    changes = [{}, {"last_weight": 1 + 2**-23}, {"alpha": 0.10000001}, {"axis": 1}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)
    assert fingerprint(name="other") == fingerprint()
