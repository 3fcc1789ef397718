"""Runs the tests that need Ray, in the only place where it may be started."""

import subprocess
import sys
from pathlib import Path

from support.clusters import sealed


def test_on_a_cluster_of_two_nodes():
    inner = Path(__file__).with_name("on_two_nodes.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", inner]
    ran = sealed(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=540)
    assert ran.returncode == 0, ran.stdout
