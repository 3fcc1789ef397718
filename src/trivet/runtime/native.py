"""Memory that machine code needs: executable pages, aligned weights, and the C library."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import ResourceError
from trivet.runtime.executable import Image

if TYPE_CHECKING:
    from numpy.typing import NDArray

libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
libc.free.argtypes = [ctypes.c_void_p]
libc.free.restype = None
libc.calloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
libc.calloc.restype = ctypes.c_void_p

_HUGE_PAGE = 2 << 20


class LoadedImage:
    """An image in executable memory, which is released with this object."""

    def __init__(self, image: Image) -> None:
        self._pages = _pages(len(image.code))
        self._pages.write(image.code)
        self.address = address_of(np.frombuffer(self._pages, np.uint8))
        self.entries = {name: self.address + offset for name, offset in image.entries.items()}
        if libc.mprotect(self.address, len(self._pages), mmap.PROT_READ | mmap.PROT_EXEC):
            raise ResourceError(
                f"this system does not let a process make code executable: "
                f"{os.strerror(ctypes.get_errno())}.\nFix: allow it (SELinux calls it execmem), "
                f'or load with target="reference".'
            )


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed bytes that start on a page, and lie on huge pages if they are many."""
    if size < _HUGE_PAGE:
        return np.frombuffer(_pages(size), np.uint8)[:size]
    pages = _pages(size + _HUGE_PAGE)
    block = np.frombuffer(pages, np.uint8)
    start = -address_of(block) % _HUGE_PAGE
    with suppress(AttributeError, OSError):  # no further than `size`, or a huge page would overhang
        pages.madvise(mmap.MADV_HUGEPAGE, start, size)
    return block[start : start + size]


def trim_heap() -> None:
    """Gives the system the free pages that glibc's allocator would keep."""
    with suppress(AttributeError):
        libc.malloc_trim(ctypes.c_size_t(0))


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Undoes, for this thread and this block, a rounding or flushing mode that a library set."""
    if sys.platform != "linux":
        yield
        return
    libm = ctypes.CDLL(None if hasattr(libc, "fesetenv") else "libm.so.6")
    saved = ctypes.create_string_buffer(256)
    libm.fegetenv(saved)
    libm.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
    try:
        yield
    finally:
        libm.fesetenv(saved)


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def function_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.c_void_p.from_buffer(library[name]).value or 0


def _pages(size: int) -> mmap.mmap:
    try:
        return mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise ResourceError(
            f"{size:,} bytes could not be allocated: {error.strerror}.\nFix: free some memory."
        ) from None
