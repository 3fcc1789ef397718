"""The verifier names each way in which a pass can break a graph."""

from dataclasses import replace

import pytest
from support.sketch import Sketch

from trivet import ops
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import f32, i32
from trivet.ir.graph import TensorType
from trivet.ir.verifier import BrokenGraph, verify


def with_nodes(module, *positions):
    nodes = tuple(module.graph.nodes[position] for position in positions)
    return replace(module, graph=replace(module.graph, nodes=nodes))


def retyped(module, value, dtype, shape):
    value.type = TensorType(dtype, shape)
    return module


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda m: with_nodes(m, 1, 0), "uses undefined"),
        (lambda m: with_nodes(m, 0), "result uses undefined"),
        (lambda m: with_nodes(m, 0, 0, 1), "a second time"),
        (lambda m: replace(m, output_names=()), "outputs and their names"),
        (lambda m: replace(m, states={0: 0}), "a state changes type"),
        (lambda m: retyped(m, m.graph.outputs[0], f32, (7,)), "its contract says"),
        (lambda m: retyped(m, m.graph.inputs[0], i32, (2, 3)), "not i32"),
        (lambda m: retyped(m, m.graph.inputs[0], f32, (Symbol("n"), 3)), "unbound size"),
    ],
)
def test_a_broken_graph_is_refused(damage, complaint):
    with Sketch() as s:
        module = s.module(ops.reshape(ops.exp(s.tensor(f32, (2, 3))), (6,)))
    with pytest.raises(BrokenGraph, match=f"after meddling: .*{complaint}"):
        verify(damage(module), "meddling")
