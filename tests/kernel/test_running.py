"""Running, emitting, validating and profiling a kernel."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trivet
from trivet import kernel

X = np.float32([10, 20, 30, 40])


def picker(lanes=2):
    k = kernel.Builder("picker", lanes=lanes)
    x, at = k.buffer("x", "read", "float32", 4), k.buffer("at", "read", "int32", lanes)
    out = k.buffer("out", "write", "float32", lanes)
    with k.region("pick"):
        out[k.lane] = x[at[k.lane]]
    return k.build()


def test_the_package_is_imported_when_it_is_first_used():
    code = "import sys, trivet; assert 'trivet.kernel' not in sys.modules; trivet.kernel.library"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_index_outside_a_buffer_is_an_error_on_every_target(target):
    built = picker()
    for index in (4, -1):
        message = r"(?s)'pick'.*test_running.py:\d+\n +out\[k.lane\] = x\[at"
        with pytest.raises(trivet.ModelError, match=message) as caught:
            kernel.run(built, {"x": X, "at": [0, index]}, target)
        assert f"x[{index}]" in str(caught.value)
    assert kernel.run(built, {"x": X, "at": [3, 0]}, target)["out"].tolist() == [40, 10]


def test_threads_may_share_a_kernel(target):
    built = picker()
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda n: kernel.run(built, {"x": X + n, "at": [1, 2]}, target), range(8))
    assert [found["out"].tolist() for found in runs] == [[20 + n, 30 + n] for n in range(8)]


def test_a_race_quotes_both_lines():
    k = kernel.Builder("racing", lanes=2)
    tile, out = k.shared("tile", "int32", 2), k.buffer("out", "write", "int32", 2)
    tile[k.lane] = k.lane
    out[k.lane] = tile[1 - k.lane]
    with pytest.raises(trivet.ModelError, match="race") as caught:
        kernel.run(k.build(), {}, "interpreter")
    assert "\n    tile[k.lane] = k.lane\n" in str(caught.value)
    assert "\n    out[k.lane] = tile[1 - k.lane]\n" in str(caught.value)


def test_arrays_may_have_any_shape_and_strides():
    turned = np.broadcast_to(X.reshape(2, 2).T.astype(">f4"), (1, 2, 2))
    assert kernel.run(picker(), {"x": turned, "at": (1, 2)})["out"].tolist() == [30, 20]


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [
        ([X], "by name, not as a list"),
        ({"x": X}, "needs 'at'"),
        ({"x": X, "at": [0, 0], "y": X}, "has no buffer 'y'"),
        ({"x": X, "at": [0, 0], "out": X}, "only writes 'out'"),
        ({"x": X[:3], "at": [0, 0]}, "makes 3 elements, but must have 4"),
        ({"x": X.astype(float), "at": [0, 0]}, "has dtype float64, but must be float32"),
        ({"x": X, "at": [0.5, 0]}, "has dtype float64, but must be int32"),
    ],
)
def test_wrong_arrays_are_refused(arrays, problem):
    with pytest.raises(trivet.InputError, match=f"(?s){problem}.*Fix: "):
        kernel.run(picker(), arrays)


def test_wrong_arguments_are_refused():
    with pytest.raises(trivet.ResourceError, match="no target called 'tpu'"):
        kernel.run(picker(), {}, "tpu")
    with pytest.raises(trivet.InputError, match="no language called 'c'"):
        kernel.emit(picker(), "c")
    with pytest.raises(trivet.InputError, match=r"Builder.build\(\)"):
        kernel.run(kernel.Builder("unbuilt"), {})


def test_a_result_that_memory_cannot_hold_is_refused():
    k = kernel.Builder("huge")
    k.buffer("out", "write", "float64", 2**40)[0] = 1
    with pytest.raises(trivet.ResourceError, match="bytes"):
        kernel.run(k.build(), {})


def test_each_target_has_its_own_limits():
    wide = picker(lanes=512)
    kernel.validate(wide, "cuda")
    for refuse in (lambda: kernel.validate(wide, "webgpu"), lambda: kernel.emit(wide, "wgsl")):
        with pytest.raises(trivet.ModelError, match=r"512.*256"):
            refuse()
    with pytest.raises(trivet.ModelError, match="lanes"):
        kernel.run(picker(lanes=2**20), {"x": X, "at": np.zeros(2**20, np.int32)})


@pytest.mark.parametrize(
    ("language", "marks"),
    [
        ("llvm", ["define ", "fmul float"]),
        ("ptx", [".entry linear_tiled", ".shared", "bar.sync"]),
        ("wgsl", ["@workgroup_size(2", "var<workgroup>", "workgroupBarrier"]),
    ],
)
def test_each_language_is_emitted(language, marks):
    text = kernel.emit(kernel.library.linear_tiled(5, 4, 2), language)
    assert [mark for mark in marks if mark not in text] == []


def test_the_cpu_heeds_the_environment(monkeypatch):
    monkeypatch.setenv("TRIVET_ISA", "unknown")
    with pytest.raises(trivet.ResourceError, match="no instruction set called 'unknown'"):
        kernel.run(picker(), {"x": X, "at": [0, 1]})


def test_a_profile_counts_each_region_apart():
    k = kernel.Builder("counted", lanes=4, groups=3)
    x, out = k.buffer("x", "read", "float32", 4), k.buffer("out", "write", "float32", 12)
    with k.region("outer"):
        loaded = x[k.lane]
        with k.region("inner"):
            result = loaded * loaded + 1
            k.barrier()
    out[k.group * 4 + k.lane] = result
    counts = kernel.profile(k.build(), {"x": X})
    found = {name: (n.loaded, n.arithmetic, n.barriers, n.stored) for name, n in counts.items()}
    assert found == {"outer": (48, 0, 0, 0), "outer/inner": (0, 24, 3, 0), "": (0, 0, 0, 48)}
