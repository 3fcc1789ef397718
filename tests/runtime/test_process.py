"""The runtime as part of a process: importing, forking, exiting and sharing cores."""

import subprocess
import sys
import textwrap

import pytest

from trivet.runtime import machine

LOADED = """
import os, signal, threading, numpy as np, onnx.parser, trivet
proto = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 21]>
    g (float[n,n] x) => (float[n,n] y) { y = MatMul(x, x) }''')
model, feeds = trivet.load(proto, threads=3), {"x": np.ones((200, 200), np.float32)}
def works(model=model):
    return (model.run(feeds)["y"] == 200).all()
def keep_working():
    while works():
        pass
assert works()
"""


def assert_exits_cleanly(*scripts):
    command = [sys.executable, "-Wignore", "-c", "\n".join(map(textwrap.dedent, scripts))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")


def test_importing_trivet_leaves_the_compiler_out():
    assert_exits_cleanly("""
        import sys, trivet
        assert not {"llvmlite", "onnx", "huggingface_hub", "trivet.ir"} & sys.modules.keys()
    """)


def test_a_child_forked_during_a_call_runs_and_compiles_with_workers_of_its_own():
    script = """
        threading.Thread(target=keep_working, daemon=True).start()
        for _ in range(4):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                fine = works() and works(trivet.load(proto, threads=2))
                os._exit(0 if fine and len(os.listdir("/proc/self/task")) >= 3 else 1)
            assert os.waitpid(child, 0)[1] == 0 and works()
    """
    assert_exits_cleanly(LOADED, script)


def test_idle_workers_sleep_until_they_are_called():
    script = """
        import time
        signal.alarm(60)
        wide, before = trivet.load(proto, threads=5), set(os.listdir("/proc/self/task"))
        assert works(wide)
        workers = set(os.listdir("/proc/self/task")) - before
        assert len(workers) == 2
        def states():
            lines = [line for task in workers for line in open(f"/proc/self/task/{task}/status")]
            return "".join(line for line in lines if line.startswith(("State", "voluntary")))
        def at_rest():
            while True:
                seen = states()
                time.sleep(0.1)
                if "running" not in seen and states() == seen:
                    return seen
        first = at_rest()
        assert works(wide) and at_rest() != first
    """
    assert_exits_cleanly(LOADED, script)


@pytest.mark.parametrize(
    "ending",
    [
        "del works, keep_working, model",
        "for _ in range(3): threading.Thread(target=keep_working, daemon=True).start()\nworks()",
    ],
    ids=["workers spinning", "calls in progress"],
)
def test_the_process_exits_cleanly(ending):
    assert_exits_cleanly(LOADED, ending)


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 8),
        ({"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_thread_count_follows_affinity_and_quota(tmp_path, monkeypatch, files, threads):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda process: range(8))
    assert machine.available_threads() == threads


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "500000 100000"}),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "a/c/cpu.max": "100000 100000"}),
        (
            "2:cpuset:/b\n1:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "3000", "cpu/a/cpu.cfs_period_us": "1000"},
        ),
    ],
)
def test_the_least_quota_of_our_cgroup_and_those_above_it_holds(
    tmp_path, monkeypatch, membership, files
):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda process: range(8))
    assert machine.available_threads() == 3
