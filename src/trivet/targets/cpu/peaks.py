"""Measures the most that this machine's cores can multiply and add, and can read from memory."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, reduce
from itertools import cycle

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dtypes import Array, DType
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access, Expr, Kernel
from trivet.kir.semantics import DOTS
from trivet.kir.validator import validate
from trivet.ops.contractions import multiply_add
from trivet.plan.providers import Isa
from trivet.runtime.machine import machine_memory
from trivet.runtime.native import LoadedImage, allocate
from trivet.targets.cpu.compiler import build_image
from trivet.targets.cpu.tiers import unit_of

_TRY = 0.02
_LEAD = 0.0005
"""The seconds that each thread is given to start, so that all set off together."""
_TURNS = 1 << 18
"""Of the arithmetic loop: about a millisecond."""
_STREAMED = 1 << 29
"""Bytes, which are more than a last-level cache holds."""
_STREAMS = 8
"""That a thread reads side by side. One alone does not keep the memory busy."""

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)


class Probe:
    """A kernel that does `amount` of work, with a thread for each of `operands`."""

    def __init__(self, kernel: Kernel, isa: Isa, amount: int, operands: Sequence[Array]) -> None:
        self._code = LoadedImage(build_image([kernel], isa))
        self._entry = _Entry(self._code.entries[kernel.name])
        self._amount, self._operands, self._total = amount, operands, kernel.buffers[-1]

    def rate(self) -> float:
        """The work of all threads in a second, by the better of two short tries.

        New threads may share a CPU for a while, and pinned ones may be two of one core.
        """
        allowed = os.sched_getaffinity(0)
        return max(map(self._try, ([allowed], [{cpu} for cpu in sorted(allowed)])))

    def _try(self, places: Sequence[set[int]]) -> float:
        start = time.perf_counter() + _LEAD * len(self._operands)
        with ThreadPoolExecutor(len(self._operands)) as pool:
            made = pool.map(partial(self._repeat, start), self._operands, cycle(places))
            runs, ends = zip(*made, strict=True)
        return float(self._amount * sum(runs) / (max(ends) - start))

    def _repeat(self, start: float, operand: Array, cpus: set[int]) -> tuple[int, float]:
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)  # of this thread alone
        total = np.empty(dims.evaluate(self._total.length, {}), self._total.dtype.numpy)
        arguments, runs = (ctypes.c_void_p * 2)(operand.ctypes.data, total.ctypes.data), 0
        time.sleep(max(start - time.perf_counter(), 0))
        while (now := time.perf_counter()) < start + _TRY or not runs:
            self._entry(arguments, None, None, None)
            runs += 1
        return runs, now


def arithmetic(isa: Isa, dtype: DType, threads: int) -> Probe:
    """Counts operations, at two for each multiply-add. Sums in i32 are of packed factors."""
    unit, k = unit_of(isa), KernelBuilder("multiply_adds")
    chains, width = unit.registers * 3 // 4, unit.width(dtype)
    numbers = k.buffer("numbers", dtype, chains * width, Access.READ)
    sums = [k.variable(k.load(numbers, chain * width, width)) for chain in range(chains)]
    factor = k.load(numbers, 0, width)
    dot = unit.dots[0] if unit.dots and dtype is dtypes.i32 else None
    with k.loop(0, _TURNS):
        for chain in sums:
            x = chain.value
            chain.value = k.apply(dot, x, factor, x) if dot else multiply_add(x, factor, x)
    kernel = _finish(k, [chain.value for chain in sums])
    zeros = [np.zeros(chains * width, dtype.numpy)] * threads
    products = width * (dtype.size // DOTS[dot].left.size if dot else 1)
    return Probe(kernel, isa, 2 * _TURNS * chains * products, zeros)


def bandwidth(isa: Isa, threads: int) -> Probe:
    """Counts bytes of data that no cache holds."""
    width, k = unit_of(isa).width(dtypes.i32), KernelBuilder("streams")
    turns = min(_STREAMED, machine_memory() // 8) // (threads * _STREAMS * width * 4) | 1
    numbers = k.buffer("numbers", dtypes.i32, _STREAMS * turns * width, Access.READ)
    sums = [k.variable(k.constant(0, dtypes.i32, width)) for _ in range(_STREAMS)]
    with k.loop(0, turns) as turn:
        for stream, total in enumerate(sums):
            total.value += k.load(numbers, (stream * turns + turn) * width, width)
    shares = allocate(threads * _STREAMS * turns * width * 4).reshape(threads, -1)
    shares.fill(1)  # pages that were never written are all one page
    return Probe(_finish(k, [total.value for total in sums]), isa, shares.shape[1], list(shares))


def _finish(k: KernelBuilder, sums: Sequence[Expr]) -> Kernel:
    """Stores their total, so that none of the work can be left out."""
    total = reduce(Expr.__add__, sums)
    k.store(k.buffer("total", total.dtype, total.width, Access.WRITE), 0, total)
    validate(kernel := k.finish())
    return kernel
