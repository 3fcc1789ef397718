"""A small model with weights, and ways to load it in other processes."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
from onnx import numpy_helper
from onnx_models import parse

import trivet

_WITHOUT_COMPILER = """
import sys
sys.modules.update(dict.fromkeys(["llvmlite", "onnx", "google", "elftools", "ml_dtypes"]))
import numpy as np, trivet
"""


def table(seed=0, rows=128):
    return np.random.default_rng(seed).integers(0, 99, (rows, 64)).astype(np.float32)


def lookup(seed=0, rows=128):
    """A call in which `b` has one row, and `i` has more, needs a variant of its own."""
    proto = parse(
        "(int64[n] i, float[m,64] b) => (float[k,64] y) { p = Gather(w, i) y = Add(p, b) }"
    )
    proto.graph.initializer.append(numpy_helper.from_array(table(seed, rows), "w"))
    return proto


def saved(path, seed=0, rows=128):
    path.write_bytes(lookup(seed, rows).SerializeToString())
    return path


def feeds(rows=128, *, unusual=False):
    return {"i": np.arange(rows), "b": np.ones((1 if unusual else rows, 64), np.float32)}


def checked(model, seed=0, rows=128, *, unusual=False):
    """How often the model has compiled, once it has given every one of its weights rightly."""
    found = model.run(feeds(rows, unusual=unusual))["y"]
    np.testing.assert_array_equal(found, table(seed, rows) + 1)
    return model.compilations


def compilations(source, seed=0, rows=128, *, unusual=False, **settings):
    return checked(trivet.load(source, **settings), seed, rows, unusual=unusual)


def forked(function, *arguments):
    """A started process, whose exit code is what the function returns."""
    process = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(100 + function(*arguments)), daemon=True
    )
    process.start()
    return process


def result(process):
    process.join(120)
    assert process.exitcode >= 100
    return process.exitcode - 100


def without_compiler(code, *arguments, **environment):
    """What the code prints, in a new process that can import none of the compiler's packages."""
    command = [sys.executable, "-c", _WITHOUT_COMPILER + code, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr
