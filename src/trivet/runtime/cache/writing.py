"""Writes to a cache folder: whole files or none, and one compile at a time for each model."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from trivet.runtime.cache.folder import KEY_LENGTH, Folder, sealed

LOCK = f"{'0' * KEY_LENGTH}.lock"
PARTIAL = "partial"
PATIENCE = 120.0
"""The seconds to wait for another process's compile. One that was stopped would never end."""


class Draft:
    """A file that nobody reads until it is named. Its lock tells that its writer is alive.

    It is not synced: what a power cut leaves half written fails its check, like any other damage.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = Path(folder.file(f"{os.urandom(KEY_LENGTH // 2).hex()}.{PARTIAL}"))

    def __enter__(self) -> Draft:
        _prepare(self._folder)
        self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
        with suppress(OSError):
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        return self

    def write(self, data: bytes | memoryview) -> None:
        left = memoryview(data)
        while left:
            left = left[os.write(self.descriptor, left) :]

    def name(self, name: str) -> None:
        self._path.replace(self._folder.file(name))

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self.descriptor)


def write(folder: Folder, name: str, *sections: bytes) -> None:
    with Draft(folder) as draft:
        draft.write(sealed(name, *sections))
        draft.name(name)


def check_fits(folder: Folder, size: int) -> None:
    if size > folder.limit:
        raise OSError(errno.EFBIG, f"{size:,} bytes are more than TRIVET_CACHE_SIZE allows")


@contextmanager
def turn(folder: Folder, key: str) -> Iterator[None]:
    """Waits until no other process has a turn with this key. Threads must see to their own.

    The lock is on one byte of one file, so the system frees it when its process dies and no forked
    child inherits it. It only saves work: where there is none to be had, the block runs anyway.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            _prepare(folder)
            descriptor = os.open(folder.file(LOCK), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + PATIENCE
            while not _take(descriptor, int(key[:7], 16)) and time.monotonic() < deadline:
                time.sleep(0.02)
        yield


def _take(descriptor: int, position: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _prepare(folder: Folder) -> None:
    if not folder.path.is_dir():
        if folder.path.is_file():
            raise NotADirectoryError(errno.ENOTDIR, "it is a file")
        folder.path.mkdir(0o700, parents=True, exist_ok=True)
        if folder.shipping:
            folder.path.chmod(0o755)
    if not folder.is_writable():
        raise PermissionError(errno.EACCES, "it is read-only")
