"""What holds for every command: exit statuses, quiet endings and a safe terminal."""

import os
import subprocess
import sys

import pytest

import trivet
from trivet.cli import run


def test_version(cli):
    assert cli("--version").out == f"trivet {trivet.__version__}\n"


def test_help_does_not_import_the_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "trivet", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trivet.cli" in imported
    assert not imported & {"onnx", "llvmlite", "trivet.ir", "trivet.api.compiler"}


@pytest.mark.parametrize(
    "line",
    [
        "",
        "fly",
        "run",
        "run m --threads 0",
        "run m --target abacus",
        "run m --memory-limit lots",
        "run m --shape 1,2",
        "run m --shape x=-1",
        "run m --shape x=1 -i x.npy",
        "explain m --stage polished",
        "bench m --against abacus",
    ],
)
def test_wrong_usage_exits_with_2(cli, line):
    outcome = cli(*line.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert "usage:" in outcome.err


@pytest.mark.parametrize("command", ["run", "check", "explain", "bench"])
def test_an_error_exits_with_1_and_a_fix(cli, command):
    outcome = cli(command, "absent.onnx")
    assert outcome.failed_with("ModelError: 'absent.onnx' cannot be read")
    assert not outcome.out


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "trivet", "kernels"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_interrupt_ends_quietly(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run.options, "frontend", interrupt)
    outcome = cli("run", "model.onnx")
    assert (outcome.status, outcome.out, outcome.err) == (130, "", "")


@pytest.mark.parametrize("line", ["run", "run --json", "check", "explain --stage imported"])
def test_control_characters_in_names_are_escaped(cli, save, line):
    path = save("(float[2] x) => (float[2] y) { y = Neg(x) }", output="\x1b[2J\r\x9b\u202e")
    outcome = cli(*line.split(), path)
    assert outcome.status == 0
    assert (outcome.out + outcome.err).replace("\n", "").isprintable()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(cli, add, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert bool(cli("check", add).err) == terminal
