"""`trivet bench`."""

import os
import sys
from pathlib import Path

from trivet.api.dropin.replacement import SHIM


def test_races_onnxruntime(cli, add):
    report = cli("bench", add, "--against", "onnxruntime", "--turns", "2", "--json").json
    ours, theirs = report["engines"]
    assert (ours["engine"], theirs["engine"], theirs["error"]) == ("trivet", "onnxruntime", 0)
    assert theirs["speed"] == theirs["latency_ms"] / ours["latency_ms"]


def test_a_missing_peer_says_what_to_install(cli, add, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert cli("bench", add, "--against", "openvino").failed_with("pip install openvino")


def test_peers_that_fail_or_die_are_reported(cli, add, tmp_path, monkeypatch):
    Path("openvino.py").write_text("import os; os._exit(3)")
    Path("onnxruntime.py").write_text(
        "import os; print('noise'); raise ValueError(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    outcome = cli("bench", add, "--against", "onnxruntime,openvino", "--turns", "1")
    assert outcome.status == 0
    assert "onnxruntime could not run this model: ValueError: 1" in outcome.out
    assert "openvino ended with status 3" in outcome.out


def test_trivets_own_error_ends_the_race(cli, add):
    outcome = cli("bench", add, "--shape", "a=2,3", "--shape", "b=5,3")
    assert outcome.failed_with("InputError", "must equal")


def test_the_shim_is_never_taken_for_the_peer(cli, add, tmp_path, monkeypatch):
    Path("onnxruntime.py").write_text("raise ValueError('the real one')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(SHIM), str(tmp_path)]))
    assert "the real one" in cli("bench", add, "--against", "onnxruntime", "--turns", "1").out
    monkeypatch.setattr(sys, "path", [str(SHIM)])
    assert cli("bench", add, "--against", "onnxruntime").failed_with("pip install onnxruntime")
