"""The standard's own node tests. The list of known failures can only shrink."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from node_cases import feeds_of, node_cases, plain
from onnx.backend.test.runner import Runner

import trivet

KNOWN = {
    name: entry["reason"]
    for entry in tomllib.loads((Path(__file__).parent / "known_failures.toml").read_text())["known"]
    for name in entry["cases"]
}
MOST_KNOWN = 15
_ON_THE_HOST = ("Sequence", "String", "Regex", "ImageDecoder", "sequence_type", "elem_type: 8")


def needs_the_host(model):
    return any(word in str(model.graph) for word in _ON_THE_HOST)


def test_the_known_failures_exist_and_do_not_grow():
    assert KNOWN.keys() <= node_cases().keys()
    assert len(KNOWN) <= MOST_KNOWN


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.xfail(reason=KNOWN[name], strict=True)])
        if name in KNOWN
        else name
        for name in node_cases()
    ],
)
def test_a_node_case_passes(name):
    case = node_cases()[name]
    model = trivet.load(case.model, threads=1)
    for inputs, expected in case.data_sets:
        feeds = feeds_of(case, inputs)
        outputs = list(model.run(feeds).values())
        with np.errstate(all="ignore"):
            Runner.assert_similar_outputs([*map(plain, expected)], outputs, case.rtol, case.atol)
    native = all(step.native for step in model.explain(feeds).steps)
    assert native or needs_the_host(case.model)
