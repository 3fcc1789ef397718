"""An open adapter's memory and queue, which threads take turns at."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.targets.gpu.device import ALIGNMENT, Span
from trivet.targets.webgpu.adapters import guarded

_WORD = 4
"""Copies are of whole words."""
_MAPPED_STEP = 8
_MOST_INDEXED = 1 << 31


class Dispatch(NamedTuple):
    pipeline: Any
    group: Any
    extent: tuple[int, int]


class Copy(NamedTuple):
    source: Span
    target: Span


Transfer: TypeAlias = tuple[Span, Array]
"""Bytes on the device, and as many on the host."""


class Queue:
    def __init__(self, device: Any) -> None:
        self.device = device
        self._lock, self._process = threading.Lock(), os.getpid()
        self._promises: list[Any] = []
        """The driver calls back even after an interrupted wait, so its promise must live on."""

    def check_binding(self, kernel: str, size: float) -> None:
        most = min(self.device.limits["max-storage-buffer-binding-size"], _MOST_INDEXED)
        if size > most:
            raise ResourceError(
                f"kernel '{kernel}' needs a tensor of {size:,} bytes, and this WebGPU adapter "
                f"binds at most {most:,}.\n"
                f"Fix: pass smaller inputs if it grows with them, or use another adapter or target."
            )

    @contextmanager
    def turn(self, action: str) -> Iterator[None]:
        """`buffer` and `run` are called within one."""
        if os.getpid() != self._process:
            raise ResourceError(
                "WebGPU was in use before this process was forked, and its driver cannot be "
                "shared.\nFix: start workers with spawn, or use WebGPU only after the fork."
            )
        with self._lock, guarded(action):
            yield

    def buffer(self, size: int, usage: str = "STORAGE|COPY_SRC|COPY_DST") -> Any:
        if size > (most := self.device.limits["max-buffer-size"]):
            raise ResourceError(
                f"this call needs {size:,} bytes in one piece, and the WebGPU adapter gives at "
                f"most {most:,}.\nFix: pass smaller inputs, or use another target."
            )
        mapped = usage.startswith("MAP_WRITE")
        return self.device.create_buffer(size=size, usage=usage, mapped_at_creation=mapped)

    def run(
        self,
        uploads: Sequence[Transfer],
        commands: Sequence[Dispatch | Copy] = (),
        downloads: Sequence[Transfer] = (),
    ) -> None:
        """One submission. It stages the uploads itself: if wgpu fails to, it loses the device."""
        sending, sent = self._staging(uploads, "MAP_WRITE|COPY_SRC")
        receiving, received = self._staging(downloads, "MAP_READ|COPY_DST")
        for place, (_, data) in zip(sent, uploads, strict=True):
            whole = place.size - place.size % _MAPPED_STEP
            if whole:
                sending.write_mapped(data[:whole], place.offset)
            if whole < place.size:
                rest = np.pad(data[whole:], (0, -place.size % _WORD))
                sending.write_mapped(rest, place.offset + whole)
        sending.unmap()
        first = map(Copy, sent, (span for span, _ in uploads))
        last = map(Copy, (span for span, _ in downloads), received)
        self.device.queue.submit([self._encode([*first, *commands, *last])])
        if not downloads:
            self._wait(self.device.queue.on_submitted_work_done_async())
            return
        self._wait(receiving.map_async("READ_NOSYNC"))  # plain READ makes a submission of its own
        contents = receiving.read_mapped(copy=False)
        for place, (_, data) in zip(received, downloads, strict=True):
            data[...] = np.frombuffer(contents, np.uint8, place.size, place.offset)
        receiving.unmap()

    def _staging(self, transfers: Sequence[Transfer], usage: str) -> tuple[Any, list[Span]]:
        sizes = [span.size for span, _ in transfers]
        *places, end = starts(sizes)
        buffer = self.buffer(max(end, ALIGNMENT), usage)
        return buffer, [Span(buffer, *pair) for pair in zip(places, sizes, strict=True)]

    def _encode(self, commands: Sequence[Dispatch | Copy]) -> Any:
        """WebGPU cannot submit a command buffer twice."""
        encoder, compute = self.device.create_command_encoder(), None
        for command in commands:
            if isinstance(command, Dispatch):
                compute = compute or encoder.begin_compute_pass()
                compute.set_pipeline(command.pipeline)
                compute.set_bind_group(0, command.group)
                compute.dispatch_workgroups(*command.extent)
            elif size := command.source.size:
                if compute:
                    compute.end()
                compute, (source, target) = None, command
                encoder.copy_buffer_to_buffer(*source[:2], *target[:2], size + -size % _WORD)
        if compute:
            compute.end()
        return encoder.finish()

    def _wait(self, promise: Any) -> None:
        self._promises.append(promise)
        promise.sync_wait()
        self._promises.remove(promise)


def starts(sizes: Iterable[int]) -> list[int]:
    """Where each piece starts when they are laid end to end, and then where the last ends."""
    return [0, *itertools.accumulate(size + -size % ALIGNMENT for size in sizes)]
