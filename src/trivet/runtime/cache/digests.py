"""Hashes of files, which for large ones are redone only when their size, inode or times change."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from blake3 import blake3

from trivet.runtime.cache.folder import Folder, key_of

LARGE = 4 << 20
"""A file of this size takes about a millisecond to hash."""
SETTLED = 2_100_000_000
"""The nanoseconds after a change within which another may leave a file's times as they are."""
_PIECE = 1 << 18
_SAMPLES = 16

Stamp = tuple[int, int, int]


def stamp_of(descriptor: int) -> Stamp:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hashed(descriptor: int) -> str:
    hasher, piece, offset = blake3(), memoryview(bytearray(_PIECE)), 0
    while length := os.preadv(descriptor, [piece], offset):
        hasher.update(piece[:length])
        offset += length
    return hasher.hexdigest()


def sampled(descriptor: int) -> bytes:
    """Tells files apart on a system, such as an image, that gives all the same inodes and times."""
    size = os.fstat(descriptor).st_size
    samples = (os.pread(descriptor, 1024, size * part // _SAMPLES) for part in range(_SAMPLES))
    return blake3(b"".join(samples)).digest()


def remembered(
    folder: Folder | None,
    descriptor: int,
    work_out: Callable[[], str],
    witness: Callable[[], bytes],
    *,
    afresh: bool = False,
) -> str:
    """What `work_out` gives for this file, or gave when it and the `witness` were as they are."""
    began, stamp = time.time_ns(), stamp_of(descriptor)
    if folder is None or folder.shipping or stamp[0] < LARGE:
        return work_out()
    status, state = os.fstat(descriptor), repr(stamp).encode() + witness()
    name = f"{key_of(str(status.st_dev), str(status.st_ino))}.digest"
    known = folder.read(name)
    if known and known[0] == state and not afresh:
        return known[1].decode()
    result = work_out()
    trusted = began - stamp[2] > SETTLED and stamp_of(descriptor) == stamp
    if trusted and known != [state, result.encode()] and folder.is_writable():
        from trivet.runtime.cache import upkeep, writing

        with suppress(OSError):
            writing.write(folder, name, state, result.encode())
            upkeep.trim(folder)
    return result
