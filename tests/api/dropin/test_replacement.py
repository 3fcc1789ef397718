"""`replace_onnxruntime`, in fresh processes."""

import subprocess
import sys
import types

import pytest

import trivet

PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys

def whose():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__.partition(".")[0]

if __name__ == "__main__":
    import trivet
    trivet.replace_onnxruntime()
    assert importlib.util.find_spec("onnxruntime").origin.startswith(sys.path[0])
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    trivet.replace_onnxruntime()
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert not sys.modules.keys() & {"onnx", "llvmlite", "trivet.ir"}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(whose(), pool.apply(whose))
"""


def test_the_shim_is_light_and_reaches_spawned_children(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = subprocess.check_output([sys.executable, tmp_path / "program.py"], text=True)
    assert printed == "trivet trivet\n"


def test_it_is_too_late_once_the_real_one_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", types.ModuleType("onnxruntime"))
    with pytest.raises(trivet.ResourceError, match="already imported"):
        trivet.replace_onnxruntime()
