"""Errors cross from one process to another."""

import importlib
import pickle

import pytest

import trivet
from trivet.frontends.onnx.problems import Unforeseen
from trivet.ir.graph import Misfit
from trivet.ops.indexing import IndexOutOfRange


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
    Unforeseen: ("Add", raised()),
}


@pytest.mark.parametrize("kind", dict.fromkeys(kinds()), ids=lambda kind: kind.__name__)
def test_an_error_pickles_with_all_that_it_carries(kind):
    error = kind(*ARGUMENTS.get(kind, ["what went wrong"]))
    error.add_note("a note")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))
