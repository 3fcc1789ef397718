"""The library's kernels give what NumPy does, on every target."""

from dataclasses import replace

import numpy as np
import pytest

import trivet
from trivet import kernel
from trivet.kernel import library

ENTRIES = library.entries()
TILED = [library.linear_tiled, library.linear_tiled_reference]


def test_the_registry_has_every_kernel_under_an_id_of_its_own():
    assert len({entry.id for entry in ENTRIES}) == len(ENTRIES)
    functions = set(library.__all__) - {"Entry", "entries"}
    assert {entry.id.partition(".")[0] for entry in ENTRIES} == functions


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.id)
def test_an_entry_gives_what_is_expected(entry, target):
    built = entry.builder()
    found = kernel.run(built, entry.inputs, target)
    assert entry.mismatch(found) is None
    if target in ("cpu", "cuda"):
        exact = kernel.run(built, entry.inputs, "interpreter")
        assert found["out"].tobytes() == exact["out"].tobytes()


@pytest.mark.parametrize("build", TILED)
def test_the_worked_example(build):
    x, w = np.arange(4, dtype=np.uint32), np.arange(16, dtype=np.uint32)
    built = build(in_dim=4, out_dim=4, tile=2, dtype="uint32")
    found = trivet.kernel.run(built, {"x": x, "w": w, "b": 0 * x}, target="reference")
    assert found["out"].tolist() == [56, 62, 68, 74]


@pytest.mark.parametrize(
    ("in_dim", "out_dim", "tile"), [(1, 1, 1), (7, 3, 1), (5, 9, 64), (1100, 259, 10**6)]
)
def test_any_tile_gives_the_wrapped_sum(in_dim, out_dim, tile, target):
    rng = np.random.default_rng(tile)
    x, w, b = (
        rng.integers(2**32, size=n, dtype="u4") for n in (in_dim, (in_dim, out_dim), out_dim)
    )
    built = library.linear_tiled(in_dim, out_dim, tile, "uint32")
    assert np.array_equal(kernel.run(built, {"x": x, "w": w, "b": b}, target)["out"], x @ w + b)


def test_rows_may_be_longer_than_a_workgroup():
    q, k, v = (np.random.default_rng(n).normal(size=(n, 260)) for n in (2, 300, 300))
    weights = np.exp(q @ k.T / 260**0.5)
    found = kernel.run(library.attention(2, 300, 260, dtype="float64"), {"q": q, "k": k, "v": v})
    assert np.allclose(found["out"].reshape(2, 260), weights / weights.sum(1, keepdims=True) @ v)


@pytest.mark.parametrize("build", TILED)
@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ((0, 4, 2), "in_dim is 0"),
        ((4, 0, 2), "out_dim is 0"),
        ((4, 4, 0), "tile is 0"),
        ((4.0, 4, 2), "in_dim is 4.0"),
        ((2**16, np.int32(2**16), 2), r"in_dim \* out_dim is 4,294,967,296, which is past 32 bits"),
        ((4, 4, 2, "float16"), "the dtype is 'float16'"),
    ],
)
def test_bad_sizes_are_refused_with_the_fix(build, sizes, problem):
    with pytest.raises(trivet.ModelError, match=rf"(?s){problem}.*\nFix: "):
        build(*sizes)


@pytest.mark.parametrize(
    ("expected", "found", "problem"),
    [
        (np.uint32([2**31, 1]), np.uint32([2**31 + 1, 1]), "out[0] is 2147483649, not 2147483648"),
        (np.uint32([1, 1]), np.uint32([1]), "out is uint32[1], not uint32[2]"),
        (np.float32([0, 1e3]), np.float32([9e-6, 1000.009]), None),
        (np.float32([0, 1]), np.float32([0, 1.25]), "out[1] is 1.25, not 1.0"),
        (np.float32([0]), np.float32([np.nan]), "out[0] is nan, not 0.0"),
    ],
)
def test_a_mismatch_is_named(expected, found, problem):
    entry = replace(ENTRIES[0], expected={"out": expected}, bound=1e-5)
    assert entry.mismatch({"out": found}) == problem
