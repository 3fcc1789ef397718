"""Errors cross from one process to another."""

import importlib
import pickle

import pytest

import trivet
from trivet import ops
from trivet.frontends.onnx.problems import Unforeseen
from trivet.ir.graph import Misfit, Node
from trivet.ops.indexing import IndexOutOfRange
from trivet.serve.failures import Failure
from trivet.transforms.replay import Lacking


def raised():
    with pytest.raises(trivet.Error) as caught:
        trivet.load(b"", threads=0)
    return caught.value


def kinds(base=trivet.Error):
    return [base, *(kind for own in base.__subclasses__() for kind in kinds(own))]


for module in ("api.dropin.exceptions", "frontends.onnx"):
    importlib.import_module(f"trivet.{module}")
ARGUMENTS = {
    Misfit: ("no fit", "node 'a'"),
    IndexOutOfRange: (7, 3),
    Failure: (404, "no such model", "model", "model_not_found"),
    Unforeseen: ("Add", raised()),
    Lacking: (Node(ops.add, (), {}, ("f.py:3",)), "derivative", "stop it."),
    trivet.MissingOutputError.__base__: ("add", 0, 1, "it is lost"),
    trivet.MissingOutputError: ("add", 2, 1),
    trivet.NonStaticExtentError: ("add", 0, 1, trivet.Extent("unknown", None)),
    trivet.InvalidDimensionError: ("add", 0, 1, "n - 2", "it is negative"),
}


@pytest.mark.parametrize("kind", dict.fromkeys(kinds()), ids=lambda kind: kind.__name__)
def test_an_error_pickles_with_all_that_it_carries(kind):
    error = kind(*ARGUMENTS.get(kind, ["what went wrong"]))
    error.add_note("a note")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
