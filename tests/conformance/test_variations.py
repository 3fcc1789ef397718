"""The node tests, with their sizes left free or their operands made weights, give the same."""

from functools import cache

import numpy as np
import onnx
import pytest
from mutations import redeclare
from node_cases import feeds_of, node_cases, plain
from onnx import numpy_helper
from onnx.backend.test.runner import Runner

import trivet

_SEEDED = {"Bernoulli", "Dropout", "RandomUniformLike"}


@cache
def specimens():
    """For each operator on several tensors, its case with the most of them."""
    cases = [
        case
        for case in node_cases().values()
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type not in _SEEDED
        if all(isinstance(plain(x), np.ndarray) for x in case.data_sets[0][0])
        if len(case.model.graph.input) > 1
    ]
    cases.sort(key=lambda case: (len(case.model.graph.input), case.name))
    return {case.model.graph.node[0].op_type: case for case in cases}


def free_every_axis(model, feeds):
    for name, array in feeds.items():
        redeclare(model, name, array, free=True)


def keep_one_input(model, feeds):
    first, *rest = feeds
    redeclare(model, first, feeds[first], free=True)
    model.graph.initializer.extend(numpy_helper.from_array(feeds.pop(x), x) for x in rest)
    del model.graph.input[1:]


@pytest.mark.parametrize("vary", [free_every_axis, keep_one_input])
@pytest.mark.parametrize("kind", specimens())
def test_a_varied_node_case_passes(kind, vary):
    case, model = specimens()[kind], onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = case.data_sets[0]
    feeds = feeds_of(case, inputs)
    vary(model, feeds)
    outputs = list(trivet.load(model, threads=1).run(feeds).values())
    with np.errstate(all="ignore"):
        Runner.assert_similar_outputs([*map(plain, expected)], outputs, case.rtol, case.atol)
