"""The CPU as a device, for kernels of many lanes. Their workgroups run on the thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trivet.ir import dims
from trivet.ir.dtypes import Array
from trivet.kir.invariants import with_invariants
from trivet.kir.lanes import serialized
from trivet.kir.limits import Limits
from trivet.kir.nodes import LOCAL_ALIGNMENT, Kernel
from trivet.plan.isa import Isa
from trivet.runtime import native
from trivet.runtime.machine import default_isa, default_threads
from trivet.runtime.memory import Memory, check_memory
from trivet.runtime.native import LoadedImage, address_of
from trivet.runtime.pool import shared_pool
from trivet.runtime.table import Opcode, Register, Status
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import driver_image, image_builder
from trivet.targets.gpu.device import Failure, Launch, Span

LIMITS = Limits("cpu", lanes=1024, shared_bytes=1 << 20)
_SITES = 1 << 32
"""For each launch, so that the site of a failure gives both the launch and the check."""


class Cpu:
    limits = LIMITS
    discrete = False

    def __init__(self, isa: Isa, threads: int) -> None:
        self.isa, self.threads = isa, threads

    def allocate(self, size: int) -> Array:
        return _allocate(size)

    def write(self, span: Span, data: Array) -> None:
        _bytes(span)[...] = data

    def load(self, kernels: Sequence[Kernel]) -> _Code:
        return _Code(kernels, self.isa, self.threads)


class _Code:
    def __init__(self, kernels: Sequence[Kernel], isa: Isa, threads: int) -> None:
        with image_builder(isa) as builder:
            # Two kernels may have one name, or that of a function of the C library.
            self.plain = {
                kernel: replace(with_invariants(serialized(kernel)), name=f"kernel_{position}")
                for position, kernel in enumerate(kernels)
            }
            self.image = builder.finish(self.plain.values())
            self.pool = shared_pool(driver_image(isa))
        self.loaded, self.threads = LoadedImage(self.image), threads

    def record(
        self,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
        once: bool,
    ) -> _Batch:
        return _Batch(self, uploads, launches, downloads)


class _Batch:
    """A table for the native step loop. It holds all that the table has the address of."""

    def __init__(
        self,
        code: _Code,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
    ) -> None:
        self._code, self._launches = code, tuple(launches)
        self._uploads, self._downloads = tuple(uploads), tuple(downloads)
        self._threads = min(code.threads, max((launch.grid for launch in launches), default=1))
        stride = max(map(self._scratch_bytes, launches), default=0)
        self._scratch = _allocate(stride * self._threads)
        registers, table = [0] * Register.FIRST_FREE, []
        registers[Register.THREADS] = self._threads
        registers[Register.CODE], registers[Register.POOL] = code.loaded.address, code.pool.address

        def held(*values: int) -> range:
            registers.extend(values)
            return range(len(registers) - len(values), len(registers))

        scratch = held(address_of(self._scratch), stride)
        for number, (kernel, grid, spans, scalars) in enumerate(launches):
            plain = code.plain[kernel]
            sizes = [dims.evaluate(x, scalars) for x in (*plain.scalars, *plain.invariants)]
            arguments = held(*(address_of(x.memory) + x.offset for x in spans), *sizes)
            table += [Opcode.LAUNCH, number * _SITES, code.image.entries[plain.name], *held(grid)]
            table += [*scratch, len(arguments), *arguments]
        self._registers = np.array(registers, np.int64)
        self._table = np.array([*table, Opcode.RETURN, 0, 0, 0], np.int64)
        self._run = code.pool.builtins.bind(address_of(self._table), ())

    def __call__(self, uploads: Sequence[Array], downloads: Sequence[Array]) -> Failure | None:
        for span, data in zip(self._uploads, uploads, strict=True):
            _bytes(span)[...] = data
        if self._code.pool.threads < self._threads:
            self._code.pool.grow(self._threads)
        registers = self._registers.copy()
        while (status := self._run(registers)) == Status.PAUSED:
            pass
        if status == Status.FAILED:
            launch, check = divmod(int(registers[Register.SITE]), _SITES)
            return Failure(launch, check, int(registers[Register.FOUND]))
        for span, data in zip(self._downloads, downloads, strict=True):
            data[...] = _bytes(span)
        return None

    def _scratch_bytes(self, launch: Launch) -> int:
        size = self._code.plain[launch.kernel].local_layout()[1]
        return max(dims.evaluate(dims.round_up(size, LOCAL_ALIGNMENT), launch.scalars), 0)


def _allocate(size: int) -> Array:
    check_memory(Memory(0, size, 0, exact=False), None)
    return native.allocate(size)


def _bytes(span: Span) -> Array:
    return np.asarray(span.memory[span.offset : span.offset + span.size])


def opened() -> Cpu:
    return Cpu(isas.capped(default_isa()), default_threads())
