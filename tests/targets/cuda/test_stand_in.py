"""The calls to the driver, made through the real bindings to a stand-in for it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="the stand-in needs Linux and gcc"
)

NO_GPU = """import numpy, trivet, support.cuda_driver
support.cuda_driver.DRIVER.install()
try: trivet.jit(numpy.exp, target="cuda")(numpy.ones(2))
except trivet.ResourceError as error: print(error)"""


def python(*arguments, visible):
    """A new process, since the bindings look for the driver only once."""
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    command, tests = [sys.executable, *arguments], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=tests, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tests_of_the_driver_pass():
    plugins = "-p", "support.cuda_driver", "-p", "no:cacheprovider"
    report = python("-m", "pytest", *plugins, "targets/cuda/test_driver.py", visible="0")
    assert "skipped" not in report


def test_a_driver_with_no_gpu_is_an_error():
    assert "finds no GPU (CUDA_ERROR_NO_DEVICE in cuInit)" in python("-c", NO_GPU, visible="")
