"""The text of a shader needs no device, and is right for any names, buffers and indices."""

import numpy as np
import pytest
from support import lanes
from support.sweep import seeds
from support.webgpu import launch

from trivet.ir.dims import Symbol
from trivet.ir.dtypes import f32, i8, i32, i64
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.targets.webgpu import wgsl


def reversal(name="reverse", source="x", target="y", region="swap"):
    k = KernelBuilder(name, lanes=4)
    x, y = k.buffer(source, f32, 4, Access.READ), k.buffer(target, f32, 4, Access.WRITE)
    with k.region(region):
        k.store(tile := k.shared("tile", f32, 4), k.lane, k.load(x, k.lane))
        k.barrier()
        k.store(y, k.lane, k.load(tile, 3 - k.lane))
    return k.finish()


def test_the_text_declares_lanes_shared_memory_and_barriers():
    text = wgsl.emit(reversal())
    assert "@compute @workgroup_size(4)" in text
    assert "var<workgroup> b2: array<f32, 4>;" in text
    assert "b0: array<f32>; // 'x'" in text
    assert (text.count("workgroupBarrier();"), text.count("storageBarrier();")) == (1, 0)


def test_names_stay_in_comments(device):
    kernel = reversal("main\n}", "var", "mul_f32(", "*/\u2028fail(\u00e9")
    x = np.float32([1, 2, 3, 4])
    assert launch(device, kernel, x, x)[1].tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("seed", seeds(8))
def test_a_random_kernel_gives_what_the_interpreter_does(device, seed):
    kernel, arrays = lanes.random_kernel(seed, vectors=False)
    np.testing.assert_equal(launch(device, kernel, *arrays), launch("interpreter", kernel, *arrays))


def test_neighbouring_lanes_store_bytes_of_one_word(device):
    k = KernelBuilder("bytes", lanes=3)
    y = k.buffer("y", i8, 7, Access.UPDATE)
    k.store(y, 2 * k.lane + 1, -k.load(y, 2 * k.lane + 1))
    assert launch(device, k.finish(), np.arange(7, dtype=np.int8))[0].tolist() == [
        0,
        -1,
        2,
        -3,
        4,
        -5,
        6,
    ]


def test_a_kernel_may_have_more_buffers_than_the_adapter_binds(pretend):
    k, types = KernelBuilder("many", lanes=3), [f32, i8, i64, i32] * 3
    for dtype in types:
        y = k.buffer("y", dtype, 3, Access.UPDATE)
        k.store(y, k.lane, k.load(y, k.lane) * -2)
    arrays = [(np.arange(3) + n).astype(dtype.numpy) for n, dtype in enumerate(types)]
    np.testing.assert_equal(
        launch(pretend(bindings=8), k.finish(), *arrays), [-2 * x for x in arrays]
    )


@pytest.mark.parametrize("n", [5, 2**31 + 3, -(2**45) - 1])
def test_an_index_may_pass_32_bits_and_rounds_down(device, n):
    k, size = KernelBuilder("indices", lanes=2), Symbol("n", None)
    y, place = k.buffer("y", i64, 4, Access.WRITE), size * (k.lane + 1) - 9
    k.store(y, k.lane, k.index(place // 7))
    k.store(y, k.lane + 2, k.index(place % 7))
    (found,) = launch(device, k.finish(), np.zeros(4, np.int64), scalars={size: n})
    assert found.tolist() == [(n - 9) // 7, (2 * n - 9) // 7, (n - 9) % 7, (2 * n - 9) % 7]
