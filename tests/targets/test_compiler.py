"""Kernels are compiled in several modules, on other threads, while more are built."""

import ctypes
import threading

import numpy as np
import pytest

from trivet.ir import dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.runtime.native import LoadedImage
from trivet.targets.cpu import compiler
from trivet.targets.cpu.isas import ISAS, runnable
from trivet.targets.cpu.llvm import backend


def filling(number):
    """A kernel with a constant of its own, which the linker has to find."""
    k = KernelBuilder(f"fill_{number}")
    out = k.buffer("out", dtypes.f32, 4, Access.WRITE)
    k.store(out, 0, k.constant([number, 1, 2, 3], dtypes.f32))
    return k.finish()


KERNELS = [filling(number) for number in range(6)]


@pytest.fixture(autouse=True)
def _a_module_for_each_kernel(monkeypatch):
    monkeypatch.setattr(compiler, "_MODULE_STATEMENTS", 1)


def built(isa, threads):
    with compiler.image_builder(isa, threads) as image:
        image.add(KERNELS[0])
        return image.finish(KERNELS)


@pytest.mark.parametrize("isa", ["sse2", "avx512", "neon"])
def test_the_image_does_not_depend_on_the_threads(isa):
    assert built(ISAS[isa], 4) == built(ISAS[isa], 1)


def test_each_module_finds_its_own_constants():
    image = LoadedImage(built(runnable(None)[0], 3))
    for number in range(len(KERNELS)):
        out = np.zeros(4, np.float32)
        kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(image.entries[f"fill_{number}"])
        assert kernel((ctypes.c_int64 * 1)(out.ctypes.data)) == 0
        assert out.tolist() == [number, 1, 2, 3]


def test_it_does_without_threads_where_the_system_has_none(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert built(ISAS["avx2"], 4) == built(ISAS["avx2"], 1)


def test_an_interruption_leaves_no_thread_behind():
    before = threading.enumerate()
    with pytest.raises(KeyboardInterrupt), compiler.image_builder(ISAS["avx2"], 4) as image:
        for kernel in KERNELS:
            image.add(kernel)
        raise KeyboardInterrupt
    assert threading.enumerate() == before


def test_a_failure_on_another_thread_reaches_the_caller(monkeypatch):
    failed = threading.Event()

    def fail(text, isa):
        failed.set()
        raise MemoryError

    monkeypatch.setattr(backend, "_compile", fail)
    with compiler.image_builder(ISAS["avx2"], 2) as image:
        image.add(KERNELS[0])
        assert failed.wait(60)
        with pytest.raises(MemoryError):
            image.finish(KERNELS)
