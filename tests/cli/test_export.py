"""`trivet export`: its files, its examples and its refusals."""

from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from support.exports import Library, need

from trivet.api.exporting import FORMATS
from trivet.cli.export import SUFFIXES

SUMS = "(float[n, m] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }"


def listing():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_every_format_has_a_suffix():
    assert list(SUFFIXES) == [*FORMATS, "stablehlo"]


def test_an_object_needs_no_tool_and_is_the_same_each_time(cli, add, monkeypatch):
    monkeypatch.setenv("PATH", "")
    report = cli("export", add, "-o", "lib2 sums.o", "--isa", "neon", "--json").json
    first = listing()
    sizes = {name: len(first[name]) for name in ("lib2 sums.o", "lib2 sums.h")}
    assert report == {"format": "object", "isa": "neon", "name": "model_2_sums", "files": sizes}
    with Path("lib2 sums.o").open("rb") as file:
        assert ELFFile(file)["e_machine"] == "EM_AARCH64"
    assert b"MODEL_2_SUMS_INPUT_B = 1, /* b: float32[m, 3] */" in first["lib2 sums.h"]
    assert cli("export", add, "-o", "lib2 sums.o", "--isa", "neon").status == 0
    assert listing() == first


def test_a_model_that_an_input_shapes_asks_for_an_example_and_takes_it(cli, save):
    need("cc")
    model, x = save(SUMS), np.ones((2, 3), np.float32)
    assert cli("export", model, "-o", "sums.so").failed_with("input 'axes'", "--example")
    np.savez("rows.npz", x=x, axes=[0])
    np.savez("columns.npz", x=x, axes=[1])
    done = cli("export", model, "-o", "sums.so", "-i", "rows.npz", "--example", "columns.npz")
    assert done.status == 0 and "sums_" in done.out
    with Library(Path("sums.so").absolute()) as library:
        assert library.run(x, np.array([0]))[0].tolist() == [[2, 2, 2]]
        assert library.run(x, np.array([1]))[0].tolist() == [[3], [3]]


def test_a_wrong_example_is_refused(cli, add):
    assert cli("export", add, "-o", "x.o", "--shape", "a=2,3", "--shape", "b=5,3").failed_with("5")
    np.savez("call.npz", a=np.ones((2, 3)), b=np.ones((2, 3)))
    assert cli("export", add, "-o", "x.o", "-i", "call.npz").failed_with("'a' has dtype float64")


def test_what_runs_in_python_is_named(cli, save):
    model = save("""(float[2] x, string[2] s) => (string[2] y) {
        [spell] t = Cast<to = 8>(x)
        [join] y = StringConcat(t, s)
    }""")
    outcome = cli("export", model, "-o", "x.o")
    assert outcome.failed_with("UnsupportedError", "'spell'", "'join'", "input 's'", "output 'y'")
    assert list(listing()) == [model]


@pytest.mark.parametrize("output", ["model.onnx", "link.o", "mine.o", "mine.h", ".", "no/x.o"])
def test_no_other_file_is_overwritten(cli, add, output):
    Path("link.o").symlink_to(add)
    Path("mine.h").write_text("int mine;\n")
    before = listing()
    assert cli("export", add, "-o", output, "--format", "object").failed_with("-o")
    assert listing() == before


def test_a_missing_linker_says_what_to_install(cli, add, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for isa in ("sse2", "neon"):
        assert cli("export", add, "-o", "x.so", "--isa", isa).failed_with("apt-get install gcc")
    assert cli("export", add, "-o", "x.so", "--linker", "nowhere").failed_with("'nowhere'")


def test_a_failed_link_leaves_the_old_library(cli, add):
    Path("x.so").write_bytes(b"\x7fELF old")
    before = listing()
    assert cli("export", add, "-o", "x.so", "--linker", "false").failed_with("could not link")
    assert listing() == before


def test_a_bad_name_or_isa_is_refused(cli, add):
    assert cli("export", add, "-o", "x.o", "--name", "a-b").failed_with("as in a_b")
    assert cli("export", add, "-o", "x.o", "--isa", "mips").failed_with("neon")


def test_stablehlo_has_dynamic_axes_unless_shapes_are_given(cli, add):
    done = cli("export", add, "-o", "add.txt", "--format", "stablehlo")
    assert done.status == 0 and "'n' are dynamic" in done.out and "--shape" in done.out
    assert "public @main(%v0: tensor<?x3xf32>" in Path("add.txt").read_text()
    report = cli("export", add, "-o", "add.mlir", "--shape", "a=2,3", "--json").json
    files = {"add.mlir": Path("add.mlir").stat().st_size}
    assert report == {"format": "stablehlo", "files": files, "free_axes": [], "pinned": []}
    assert "?" not in Path("add.mlir").read_text()


def test_stablehlo_takes_one_example_and_says_what_it_pinned(cli, save):
    model = save(SUMS)
    assert cli("export", model, "-o", "sums.mlir").failed_with("input 'axes'", "-i")
    np.savez("rows.npz", x=np.ones((2, 3), np.float32), axes=[0])
    assert "values of input 'axes'" in cli("export", model, "-o", "sums.mlir", "-i", "rows.npz").out
    assert "-> (tensor<1x3xf32>" in Path("sums.mlir").read_text()
    both = ["--example", "rows.npz"] * 2
    assert cli("export", model, "-o", "sums.mlir", *both).failed_with("one call")


def test_stablehlo_that_is_refused_changes_no_file(cli, add, save):
    before = listing()
    assert cli("export", add, "-o", add, "--format", "stablehlo").failed_with("exists")
    assert cli("export", add, "-o", "add.mlir", "--isa", "neon").failed_with("--isa")
    assert listing() == before
    model = save("(float[n] x) => (int64[] y) { y = NonZero(x) }")
    assert cli("export", model, "-o", "found.mlir").failed_with("'true_positions'")
    assert listing().keys() == before.keys()
