"""Memory that the driver allocates: the GPU's, and the host's that a GPU can copy directly."""

from __future__ import annotations

import ctypes

import numpy as np

from trivet.runtime.memory import Memory, check_memory
from trivet.targets.cuda.driver import Context, api, call, failure
from trivet.targets.gpu.device import Span

_LARGEST = 1 << 62
"""No GPU has so much, and the bindings raise OverflowError for far more."""


class DeviceMemory:
    def __init__(self, context: Context, size: int) -> None:
        with context.current():
            status, pointer = api.cuMemAlloc(min(max(size, 1), _LARGEST))
            if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                free, total = call(api.cuMemGetInfo)
                raise failure(status, f"for {size:,} bytes, with {free:,} of {total:,} free")
            if status != api.CUresult.CUDA_SUCCESS:
                raise failure(status, f"for {size:,} bytes")
        self.address = int(pointer)
        context.free_with(self, api.cuMemFree, pointer)


class PinnedMemory:
    """`bytes` is a view, which must not outlive it."""

    def __init__(self, context: Context, size: int) -> None:
        check_memory(Memory(0, size, 0, exact=False), None)
        with context.current():
            self.address = int(call(api.cuMemHostAlloc, size, 0))
        context.free_with(self, api.cuMemFreeHost, self.address)
        self.bytes = np.asarray(memoryview((ctypes.c_uint8 * size).from_address(self.address)))


def address(span: Span) -> int:
    memory: DeviceMemory = span.memory
    return memory.address + span.offset
