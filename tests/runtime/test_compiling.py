"""The process while one of its threads compiles."""

import gc
import subprocess
import sys
import weakref

import pytest

from trivet.runtime.compiling import compiling, remembered

FORKS_EARLY_IN_A_COMPILE = """
import os, signal, threading, onnx.parser, trivet
from trivet import passes
signal.alarm(100)
proto = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    g (float[n] x) => (float[n] y) { y = Neg(x) }''')
trivet.load(proto)
begun, forking, run = threading.Event(), threading.Event(), passes.run
def run_once_forking(*arguments):
    begun.set()
    forking.wait()
    return run(*arguments)
passes.run = run_once_forking
os.register_at_fork(before=forking.set)
threading.Thread(target=trivet.load, args=(proto,)).start()
begun.wait()
if (child := os.fork()) == 0:
    signal.alarm(100)
    os._exit(trivet.load(proto).compilations - 1)
assert os.waitpid(child, 0)[1] == 0
"""


class Cycle:
    def __init__(self):
        self.itself = self


def test_cycles_are_freed_when_the_outermost_block_ends_however_it_does():
    with pytest.raises(KeyboardInterrupt), compiling():
        dropped = weakref.ref(Cycle())
        with compiling():
            pass
        assert not gc.isenabled() and dropped() is not None
        raise KeyboardInterrupt
    assert gc.isenabled() and dropped() is None


def test_results_are_remembered_until_a_compile_ends():
    made = remembered(lambda number: Cycle())
    with compiling():
        kept = weakref.ref(made(1))
        assert made(1) is kept() is not made(2)
    assert kept() is None


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        with compiling():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_fork_waits_for_a_compile_and_its_child_can_compile():
    command = [sys.executable, "-Wignore", "-c", FORKS_EARLY_IN_A_COMPILE]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
