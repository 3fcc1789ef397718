"""The process's one pool of native worker threads. It is never freed, and survives `fork`."""

from __future__ import annotations

import ctypes
import os
import signal
import threading
import time

from trivet.errors import ResourceError
from trivet.runtime.builtin import Builtins
from trivet.runtime.executable import Image
from trivet.runtime.native import LoadedImage, function_address, libc
from trivet.runtime.table import LIBRARY, POOL_WORDS, Pool, Seat

_LINE = 128


class ThreadPool:
    """The step loop's code and the words that it shares with the workers."""

    def __init__(self, driver: Image) -> None:
        self._code = LoadedImage(driver)
        # Workers may still be spinning, and calls running, when Python tears its objects down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        block: int = libc.calloc(8 * POOL_WORDS + _LINE, 1)
        self.address = block + -block % _LINE
        self.words = (ctypes.c_int64 * POOL_WORDS).from_address(self.address)
        native = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
        self.run, self.release = (native(self._code.entries[x]) for x in ("run", "release"))
        self.builtins = Builtins(self._code.entries)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Starts with no workers, as a forked child must."""
        ctypes.memset(self.address, 0, 8 * POOL_WORDS)
        self.threads = 1
        self._growing = threading.Lock()
        for position, name in enumerate(LIBRARY):
            self.words[position] = function_address(libc, name)
        self.words[Pool.CLOCK] = time.CLOCK_MONOTONIC
        libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * Pool.MUTEX), None)

    def grow(self, threads: int) -> None:
        """Starts workers until a call can use this many threads, its own included."""
        with self._growing:
            # A thread inherits this mask, which leaves signals to Python's own threads.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                while self.threads < threads:
                    self._start_worker()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _start_worker(self) -> None:
        first = Pool.SEATS + Seat.WORDS * self.threads
        self.words[first + Seat.NUMBER] = self.threads
        libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * (first + Seat.WAKE)), None)
        handle, entry = ctypes.c_void_p(), ctypes.c_void_p(self._code.entries["worker"])
        seat = ctypes.c_void_p(self.address + 8 * first)
        if code := libc.pthread_create(ctypes.byref(handle), None, entry, seat):
            raise ResourceError(
                f"thread {self.threads + 1} could not be started: {os.strerror(code)}.\n"
                f"Fix: load with threads={self.threads}."
            )
        self.threads += 1


_pools: dict[None, ThreadPool] = {}


def shared_pool(driver: Image) -> ThreadPool:
    return _pools.get(None) or _pools.setdefault(None, ThreadPool(driver))
