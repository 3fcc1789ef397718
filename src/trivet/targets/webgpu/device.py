"""A WebGPU adapter as a device. There is one for the process."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import Any

from trivet.errors import UnsupportedError
from trivet.ir import dims, dtypes
from trivet.ir.dtypes import Array
from trivet.kir import flow, nodes
from trivet.kir.nodes import Buffer, Expr, Kernel
from trivet.targets.gpu.device import Launch, Span, isa_of
from trivet.targets.webgpu import LIMITS, adapters
from trivet.targets.webgpu.batches import Batch
from trivet.targets.webgpu.dialect import Dialect
from trivet.targets.webgpu.programs import Program
from trivet.targets.webgpu.queue import Queue

_OPENING = threading.Lock()


class WebGpu:
    isa = isa_of("webgpu")

    def __init__(self, queue: Queue, dialect: Dialect) -> None:
        self.queue, self.dialect = queue, dialect
        self.name: str = queue.device.adapter.summary
        self.discrete: bool = queue.device.adapter.info["adapter_type"] == "DiscreteGPU"
        allowed = queue.device.limits
        self.limits = LIMITS._replace(
            lanes=min(
                allowed["max-compute-invocations-per-workgroup"],
                allowed["max-compute-workgroup-size-x"],
            ),
            shared_bytes=allowed["max-compute-workgroup-storage-size"],
            buffer_bytes=None,
        )
        """`load` answers for dtypes and sizes of buffers, as a model is not at fault for those."""

    def allocate(self, size: int) -> Any:
        with self.queue.turn(f"set aside {size:,} bytes"):
            return self.queue.buffer(size)

    def write(self, span: Span, data: Array) -> None:
        with self.queue.turn(f"take {span.size:,} bytes"):
            self.queue.run([(span, data)])

    def load(self, kernels: Sequence[Kernel]) -> Code:
        for kernel in kernels:
            for buffer in kernel.buffers:
                self.queue.check_binding(
                    kernel.name, dims.bounds(buffer.length)[0] * buffer.dtype.size
                )
            if not self.dialect.doubles and _has_doubles(kernel):
                raise UnsupportedError(
                    f"kernel '{kernel.name}' computes in f64, which the WebGPU adapter "
                    f"'{self.name}' lacks.\nFix: convert to f32, or use another adapter or target."
                )
        with self.queue.turn("compile"):
            programs = {x: Program(x, self.queue.device, self.dialect) for x in kernels}
        return Code(self, programs)


class Code:
    def __init__(self, device: WebGpu, programs: dict[Kernel, Program]) -> None:
        self._device, self._programs = device, programs

    def record(
        self,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
        once: bool,
    ) -> Batch:
        queue, turns = self._device.queue, self._device.dialect.iterations
        with queue.turn("prepare a run"):
            pipelines = [self._programs[x.kernel].pipeline(x.scalars) for x in launches]
            return Batch(queue, uploads, launches, pipelines, downloads, turns)


def _has_doubles(kernel: Kernel) -> bool:
    body = nodes.walk(kernel.body)
    values = [x for part in body for x in (flow.defined(part), *flow.values_used(part))]
    typed = [*kernel.buffers, *kernel.shared, *kernel.locals]
    return any(x.dtype is dtypes.f64 for x in (*typed, *values) if isinstance(x, Buffer | Expr))


def opened() -> WebGpu:
    with _OPENING:
        return _open()


@functools.cache
def _open() -> WebGpu:
    device = adapters.open_best()
    return WebGpu(Queue(device), adapters.dialect_of(device))
