"""Runs an executable with a guard page against each of its buffers, so an overrun is a crash."""

import ctypes
import mmap
from functools import cache

import numpy as np

from trivet.runtime.native import LoadedImage, address_of, libc
from trivet.runtime.pool import ThreadPool
from trivet.runtime.table import LARGEST_SIZE, Pool, Register, Status, work_out_sizes
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import driver_image

POISON = 0x7B
"""As a float or an index it is huge. A NaN could hide behind one that is expected."""
_PROT_NONE = 0


class RunFailed(Exception):
    """Its arguments are the status, and the index that was out of range if one was."""


def fenced_bytes(size, side="end"):
    """Poisoned bytes that end, or start, at a page which cannot be touched."""
    page = mmap.PAGESIZE
    room = max(-(-size // page), 1) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (0, page + room):
        assert libc.mprotect(address_of(block) + guard, page, _PROT_NONE) == 0
    inside = block[page + room - size if side == "end" else page :][:size]
    inside[:] = POISON
    return inside


def fenced_empty(shape, dtype, side="end"):
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    return fenced_bytes(size, side).view(dtype).reshape(shape)


def fenced(array, side="end"):
    copy = fenced_empty(array.shape, array.dtype, side)
    copy[...] = array
    return copy


class _FencedPool(ThreadPool):
    """A pool whose step loop takes each segment from `fenced_bytes`."""

    def __init__(self):
        super().__init__(driver_image(isas.host()))
        self.segments, self.side = {}, "end"
        word = ctypes.c_int64
        self._callbacks = {
            Pool.ALLOCATE: ctypes.CFUNCTYPE(word, word, word, word)(self._allocate),
            Pool.FREE: ctypes.CFUNCTYPE(None, word)(self._free),
            Pool.ADVISE: ctypes.CFUNCTYPE(word, word, word, word)(lambda *_: 0),
        }
        for position, callback in self._callbacks.items():
            self.words[position] = ctypes.cast(callback, ctypes.c_void_p).value

    def _allocate(self, place, alignment, size):
        segment = fenced_bytes(size, self.side)
        self.segments[address_of(segment)] = segment
        ctypes.c_int64.from_address(place).value = address_of(segment)
        return 0

    def _free(self, address):
        self.segments.pop(address, None)


_pool = cache(_FencedPool)


def run_fenced(executable, inputs, threads=1, side="end"):
    """The outputs. Plan with `share=False`, so that each intermediate has its own segment."""
    pool, code = _pool(), LoadedImage(executable.kernels)
    pool.grow(threads)
    pool.side = side
    words = executable.registers.tolist()
    words[Register.THREADS], words[Register.ROOM] = threads, LARGEST_SIZE
    words[Register.CODE], words[Register.POOL] = code.address, pool.address
    buffers = {register: fenced(x, side) for register, x in executable.constants.items()}
    for port, array in zip(executable.inputs, inputs, strict=True):
        buffers[port.address] = fenced(array, side)
        for register, size in zip(port.shape, array.shape, strict=True):
            words[register] = size
    assert work_out_sizes(executable.table[: executable.sizing].tolist(), words) is None
    results = list(zip(executable.results, executable.output_dtypes, strict=True))
    for result, dtype in results:
        if result.known and result.state is None:
            shape = [words[size] for size in result.port.shape]
            buffers[result.port.address] = fenced_empty(shape, dtype, side)
    for register, buffer in buffers.items():
        words[register] = address_of(buffer)
    registers = np.array(words, np.int64)
    try:
        while status := pool.run(address_of(executable.table), address_of(registers)):
            if status != Status.PAUSED:
                raise RunFailed(Status(status), int(registers[Register.FOUND]))
        outputs = [np.empty(registers[list(r.port.shape)], dtype) for r, dtype in results]
        for output, (result, _) in zip(outputs, results, strict=True):
            ctypes.memmove(address_of(output), int(registers[result.port.address]), output.nbytes)
    finally:
        pool.segments.clear()
    states = {result.state for result in executable.results}
    for position, (port, array) in enumerate(zip(executable.inputs, inputs, strict=True)):
        intact = buffers[port.address].tobytes() == array.tobytes()
        assert intact or position in states, f"input {position} was overwritten"
    return outputs
