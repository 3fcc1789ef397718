"""`trivet compile` and `trivet cache`."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from cached_models import compilations, feeds, saved, table, without_compiler

import trivet
from trivet.targets.cpu import isas

LEAST = isas.runnable()[-1].name
FOREIGN = next(
    isa.name for isa in isas.ISAS.values() if isa.architecture != isas.host().architecture
)


@pytest.fixture
def model():
    np.savez("usual.npz", **feeds())
    np.savez("unusual.npz", **feeds(unusual=True))
    return str(saved(Path("model.onnx")))


def listing(folder):
    return {file.name: (file.stat().st_ino, file.stat().st_size) for file in folder.iterdir()}


def test_a_shipped_cache_serves_a_better_machine_with_no_compiler(cli, model, tmp_path):
    mask = os.umask(0o077)
    try:
        examples = "-i", "usual.npz", *("--example", "unusual.npz") * 2
        done = cli(
            "compile", model, "-o", "out", "--isa", f"{FOREIGN},{LEAST}", *examples, "--json"
        )
    finally:
        os.umask(mask)
    assert (done.json["isas"], done.json["variants"]) == ([FOREIGN, LEAST], 2)
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o755
    assert {stat.S_IMODE(file.stat().st_mode) for file in Path("out").iterdir()} == {0o644}
    moved = Path(shutil.copytree("out", tmp_path / "moved"))
    moved.chmod(0o555)
    before = listing(moved)
    code = """
from trivet.cli import main
assert main(["run", sys.argv[1], "-i", "unusual.npz", "-o", "y.npz", "--threads", "3"]) == 0
model = trivet.load(sys.argv[1])
print(model.explain().isa, model.fingerprint, main(["check", sys.argv[1]]))
"""
    printed = without_compiler(code, shutil.copy(model, "renamed.onnx"), TRIVET_CACHE=moved)
    assert f"{LEAST} {done.json['fingerprint']} 1" in printed and "cannot be imported" in printed
    np.testing.assert_array_equal(np.load("y.npz")["y"], table() + 1)
    assert listing(moved) == before


def test_code_for_another_architecture_is_not_taken(cli, model, cache_folder):
    assert (
        "Wrote 1 variant for"
        in cli("compile", model, "-o", str(cache_folder), "--isa", FOREIGN).out
    )
    with pytest.raises(trivet.ResourceError, match="has no"):
        trivet.load(model, compile=False)


def test_a_model_that_needs_a_call_needs_an_example(cli, save, cache_folder):
    model = save("(float[2,3] x, int64[1] a) => (float[] y) { y = ReduceSum<keepdims=0>(x, a) }")
    command = "compile", model, "-o", str(cache_folder)
    assert cli(*command).failed_with("no code until it is called", "--example")
    np.savez("call.npz", **(call := {"x": np.ones((2, 3), np.float32), "a": [1]}))
    assert cli(*command, "--example", "call.npz", "--json").json["variants"] == 1
    assert trivet.load(model, compile=False).run(call)["y"].tolist() == [3, 3]


def test_what_cannot_be_shipped_is_refused(cli, model):
    np.savez("wrong.npz", i=[1], b=np.ones((1, 3), np.float32))
    assert cli("compile", model, "-o", model).failed_with("cannot be written to")
    assert cli("compile", model, "-o", "out", "--isa", "mmx").failed_with("'mmx'")
    assert cli("compile", model, "-o", "out", "-i", "wrong.npz").failed_with("must be 64")
    assert cli("compile", "absent.onnx", "-o", "out").failed_with("cannot be read")
    assert cli("compile", model, "-o", "").status == 2
    assert not Path("out").exists() and compilations(model) == 1


def test_clearing_removes_only_our_files(cli, model, cache_folder):
    assert cli("cache", "info", "--json").json["bytes"] == cli("cache", "clear").status == 0
    compilations(model, unusual=True)
    info = cli("cache", "info", "--json").json
    assert (info["folder"], info["models"], info["variants"]) == (str(cache_folder), 1, 2)
    assert info["bytes"] == sum(size for _, size in listing(cache_folder).values())
    assert f"{info['bytes']:,} of at most" in cli("cache", "info").out
    theirs = ["notes.trivet", "a" * 32 + ".weights", "model.usual.trivet"]
    for name in theirs:
        (cache_folder / name).write_text("mine")
    (cache_folder / (folder := "b" * 32 + ".weights.trivet")).mkdir()
    (cache_folder / (link := "c" * 32 + ".weights.trivet")).symlink_to(Path(model).absolute())
    assert f"Removed {info['bytes']:,} bytes" in cli("cache", "clear").out
    assert listing(cache_folder).keys() == {*theirs, folder, link}


def test_a_cache_that_is_off_says_so(cli, monkeypatch):
    monkeypatch.setenv("TRIVET_CACHE", "off")
    assert cli("cache", "clear").out == "The cache is off.\n"
    assert cli("cache", "info", "--json").json["folder"] is None
