"""Runs the command in this process, on tiny models, in a folder of each test's own."""

import json
from dataclasses import dataclass

import onnx
import pytest

from trivet.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def failed_with(self, *parts):
        return self.status == 1 and all(part in self.err for part in (*parts, "\nFix: "))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRIVET_ISA", raising=False)


@pytest.fixture
def cli(capfd):
    def call(*argv):
        try:
            status = main(argv)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return call


@pytest.fixture
def save():
    """Writes a graph in ONNX's text form, with any arrays as weights, and gives the path."""

    def write(graph, output=None, **weights):
        header = '<ir_version: 10, opset_import: ["": 20, "custom": 1]> model '
        model = onnx.parser.parse_model(header + graph)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
        if output is not None:
            model.graph.output[0].name = model.graph.node[-1].output[0] = output
        onnx.save(model, "model.onnx")
        return "model.onnx"

    return write


@pytest.fixture
def add(save):
    return save("(float[n, 3] a, float[m, 3] b) => (float[n, 3] y) { y = Add(a, b) }")
