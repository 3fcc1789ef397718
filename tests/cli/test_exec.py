"""`trivet exec`."""

import signal
import subprocess
import sys

import pytest


def executed(*command):
    line = [sys.executable, "-m", "trivet", "exec", *command]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_the_command_gets_the_shim_and_its_own_arguments():
    program = "import onnxruntime as o, sys; print(o.get_build_info()[:6], *sys.argv[1:]); exit(7)"
    done = executed("--", sys.executable, "-c", program, "--json", "--", "-h")
    assert (done.returncode, done.stdout) == (7, "trivet --json -- -h\n")


def test_signals_have_their_usual_effect():
    assert executed("sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_command_that_is_not_there(cli):
    assert cli("exec", "--", "no-such-program").failed_with("'no-such-program' cannot be started")


@pytest.mark.parametrize("line", ["exec", "exec --"])
def test_no_command_is_wrong_usage(cli, line):
    assert cli(*line.split()).status == 2
