"""`trivet bench`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import trivet
from trivet.api.dropin.replacement import SHIM
from trivet.cli.engines.process import Job, started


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


def test_a_peers_process_holds_nothing_of_trivet(add, tmp_path, monkeypatch):
    Path("openvino.py").write_text(
        "import os, sys\nraise ValueError('trivet' in sys.modules, os.getenv('ONEDNN_MAX_CPU_ISA'))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(trivet.ResourceError, match=r"ValueError: \(False, 'AVX2'\)"):
        with started("openvino", Job(add, {}, isa="avx2")):
            pass


def test_a_profile_rates_each_step_against_the_peaks(cli, save):
    graph = "(float[n, 8] x) => (float[n, 64] y) { [layer] p = MatMul(x, w) y = Softmax(p) }"
    model = save(graph, w=np.ones((8, 64), np.float32))
    report = cli("bench", model, "--shape", "x=5,8", "--profile", "--turns", "1", "--json").json
    profile = report["profile"]
    product, *others = profile["steps"]
    assert (product["node"], product["kind"], product["runs"]) == ("layer", "dot", 1)
    assert product["gops"] == pytest.approx(2 * 5 * 8 * 64 / product["ms"] / 1e6)
    assert product["gops_of_peak"] == product["gops"] / profile["peaks"]["gops"]["f32"]
    assert product["gbps_of_peak"] == product["gbps"] / profile["peaks"]["gbps"]
    assert {step["gops"] for step in others} == {None}
    assert sum(total["ms"] for total in profile["summary"]) == pytest.approx(profile["steps_ms"])


def test_a_profile_lists_the_slowest_steps_and_totals_host_steps_too(cli, save):
    model = save(
        "(string[2] a, float[2] x) => (string[2] y, float[2] z) "
        "{ y = StringConcat(a, a) z = Neg(x) }"
    )
    report = cli("bench", model, "--profile", "--top", "1", "--turns", "1").out
    steps, totals = report.split("\n\n")[2:4]
    assert len(steps.splitlines()) == 3 and "which --top 2 shows" in steps
    assert " host " in totals and "elementwise" in totals


def test_the_reference_target_has_no_profile(cli, add):
    assert cli("bench", add, "--profile", "--target", "reference").failed_with("--profile")
