"""The guard pages that the other tests rely on really catch an overrun."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# A slice trusts its builder, so this one reads an element that does not exist.
OVERRUN = """
import resource, sys
import numpy as np
from support.programs import plan_unfused
from support.sketch import Sketch
from trivet import ops
from trivet.ir.dtypes import f32

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
kind, start, side = sys.argv[1:]
with Sketch() as s:
    x, n = s.tensor(f32, (5,)), s.free([5])
    source = {"input": x, "intermediate": -x, "constant": s.weights(f32, (5,))}[kind]
    module = s.module(ops.slice(source, [int(start)], [n], [1]))
plan_unfused(module).run(s.call().inputs, side=side)
"""


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("intermediate 0 end", 0),
        ("input 1 end", -signal.SIGSEGV),
        ("constant 1 end", -signal.SIGSEGV),
        ("intermediate 1 end", -signal.SIGSEGV),
        ("intermediate -1 start", -signal.SIGSEGV),
    ],
)
def test_one_element_too_far_is_a_crash(arguments, status):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", OVERRUN, *arguments.split()]
    assert subprocess.run(command, env=environment).returncode == status
