"""The kernel interpreter as a device, so that a GPU's plan can be checked on any machine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from trivet.ir.dtypes import Array
from trivet.kir.interpreter import CheckFailed, interpret
from trivet.kir.limits import Limits
from trivet.kir.nodes import Kernel
from trivet.runtime.memory import out_of_memory
from trivet.targets.gpu.device import Batch, Failure, Launch, Span, isa_of


class Interpreter:
    isa = isa_of("interpreter")
    """The same features as CUDA, and so the same kernels."""
    limits = Limits("interpreter", lanes=1024, shared_bytes=1 << 20)
    discrete = False

    def allocate(self, size: int) -> Array:
        try:
            return np.zeros(size, np.uint8)
        except (MemoryError, ValueError):
            raise out_of_memory(size) from None

    def write(self, span: Span, data: Array) -> None:
        _bytes(span)[...] = data

    def load(self, kernels: Sequence[Kernel]) -> Interpreter:
        return self

    def record(
        self,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
        once: bool,
    ) -> Batch:
        return partial(self._run, uploads, launches, downloads)

    def _run(
        self,
        places: Sequence[Span],
        launches: Sequence[Launch],
        results: Sequence[Span],
        uploads: Sequence[Array],
        downloads: Sequence[Array],
    ) -> Failure | None:
        for span, data in zip(places, uploads, strict=True):
            self.write(span, data)
        for number, (kernel, _, spans, scalars) in enumerate(launches):
            pairs = zip(spans, kernel.buffers, strict=True)
            try:
                interpret(kernel, [_bytes(x).view(b.dtype.numpy) for x, b in pairs], scalars)
            except CheckFailed as failed:
                return Failure(number, failed.check, failed.found)
        for span, data in zip(results, downloads, strict=True):
            data[...] = _bytes(span)
        return None


def _bytes(span: Span) -> Array:
    return np.asarray(span.memory[span.offset : span.offset + span.size])


def opened() -> Interpreter:
    return Interpreter()
