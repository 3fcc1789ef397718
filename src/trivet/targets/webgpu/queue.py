"""An open adapter's memory and queue, which threads take turns at."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.targets.gpu.device import Span
from trivet.targets.webgpu.adapters import guarded

WORD = 4
"""Copies are of whole words."""
_MOST_STAGED = 1 << 26
_MOST_INDEXED = 1 << 31


class Queue:
    def __init__(self, device: Any) -> None:
        self.device = device
        self.binding_bytes = min(device.limits["max-storage-buffer-binding-size"], _MOST_INDEXED)
        self._lock, self._process, self._staged = threading.Lock(), os.getpid(), 0

    @contextmanager
    def turn(self, action: str) -> Iterator[None]:
        """The other methods are called within one."""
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
        return self.device.create_buffer(size=size, usage=usage)

    def write(self, span: Span, data: Array) -> None:
        """It takes effect with the next submission."""
        whole = span.size - span.size % WORD
        if whole:
            self.device.queue.write_buffer(span.memory, span.offset, data[:whole])
        if whole < span.size:
            last = np.pad(data[whole:], (0, -span.size % WORD))
            self.device.queue.write_buffer(span.memory, span.offset + whole, last)
        self._staged += span.size

    def submit(self, encoder: Any) -> None:
        self.device.queue.submit([encoder.finish()])
        self._staged = 0

    def relieve(self) -> None:
        """Until they are submitted, the driver holds a copy of all writes."""
        if self._staged > _MOST_STAGED:
            self.submit(self.device.create_command_encoder())
