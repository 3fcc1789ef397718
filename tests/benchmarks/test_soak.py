"""A short form of the soak, in a process that nothing else has used."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import pathlib, sys
from benchmarks import soak
soak.write_model(path := pathlib.Path(sys.argv[1]))
for readings in (soak.calls(path, 6000), soak.rounds(path, 30)):
    assert soak.is_flat(readings), readings
"""


def test_memory_stays_flat_over_calls_and_loads(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "model.onnx"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRIVET_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
