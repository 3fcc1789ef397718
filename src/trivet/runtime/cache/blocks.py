"""Maps blocks of packed weights, so that all who use one share the system's one copy of it.

A block is named by its hash. It is checked when its file has changed, and once after each boot,
since only then does it come from the disk.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from blake3 import blake3

from trivet.runtime.cache.digests import remembered
from trivet.runtime.cache.folder import KEY_LENGTH, WEIGHTS, Folder

if TYPE_CHECKING:
    from numpy.typing import NDArray

HUGE_PAGE = 2 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_SPAN = ctypes.c_void_p, ctypes.c_size_t
_libc.mmap.argtypes = [*_SPAN, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.madvise.argtypes = [*_SPAN, ctypes.c_int]
_libc.munmap.argtypes = _SPAN


class _Mapping:
    """Unlike an `mmap.mmap`, it keeps no descriptor open."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, address, size).atexit = False  # calls may be running
        if size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            _libc.madvise(address, size, mmap.MADV_HUGEPAGE)
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1"}


_mappings = weakref.WeakValueDictionary[tuple[int, int, int], _Mapping]()


def mapped(descriptor: int) -> NDArray[np.uint8]:
    status = os.fstat(descriptor)
    identity = status.st_dev, status.st_ino, status.st_size
    if (mapping := _mappings.get(identity)) is None:
        mapping = _mappings[identity] = _Mapping(descriptor, status.st_size)
    return np.asarray(mapping)


def block_name(key: str, digest: str) -> str:
    return f"{key}.{digest[:KEY_LENGTH]}.{WEIGHTS}"


def open_block(folder: Folder, name: str) -> NDArray[np.uint8] | None:
    """None unless it is there and whole."""
    if (descriptor := folder.open(name)) is None:
        return None
    try:
        block = mapped(descriptor)
        found = remembered(folder, descriptor, lambda: _hashed(block), _boot)
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return block if name == block_name(name[:KEY_LENGTH], found) else None


def _hashed(block: NDArray[np.uint8]) -> str:
    """Reads through the mapping, which brings huge pages from the disk where `read` would not."""
    hasher = blake3()
    for start in range(0, block.size, HUGE_PAGE):
        piece = block[start : start + HUGE_PAGE]
        hasher.update(piece.data)
        _libc.madvise(piece.ctypes.data, piece.size, mmap.MADV_DONTNEED)
    return hasher.hexdigest()


def _boot() -> bytes:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:  # noqa: PTH123
        return file.read()
    return b""
