"""`python -m benchmarks`, on a zoo of two tiny models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(tmp_path):
    for name, rows in (("free", "n"), ("fixed", "1")):
        graph = f"g (float[{rows}, 3] x) => (float[{rows}, 3] y) {{ y = Relu(x) }}"
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + graph)
        (tmp_path / name).mkdir()
        onnx.save(model, tmp_path / name / "model.onnx")
        np.savez(tmp_path / name / "inputs.npz", x=np.ones((1, 3), np.float32))

    def run(*arguments):
        command = [sys.executable, "-m", "benchmarks", "--zoo", tmp_path, "--rounds=1", *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    return run


def test_batches_are_raced_only_where_there_is_a_free_axis(benchmarks):
    done = benchmarks("--section", "batch")
    assert done.returncode == 0, done.stderr
    titles, _, only = (x.strip("| ").split(" | ") for x in done.stdout.splitlines() if "|" in x)
    cells = dict(zip(titles, only, strict=True))
    assert (cells["Model"], float(cells["Error"])) == ("`free`", 0)


def test_a_section_that_fails_says_why_and_the_others_go_on(benchmarks, tmp_path):
    (tmp_path / "free" / "model.onnx").write_bytes(b"not a model")
    done = benchmarks("--section", "speed", "overhead", "--model", "free")
    assert done.returncode == 1
    assert "**This section failed:**" in done.stdout and "| trivet µs |" in done.stdout


def test_an_unknown_model_is_wrong_usage(benchmarks):
    done = benchmarks("--section", "speed", "--model", "free", "other")
    assert done.returncode == 2 and "no model called other" in done.stderr
