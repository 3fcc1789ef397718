"""Bytes with a known hash, in memory or in a file, that can be read again and can be pickled."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from blake3 import blake3

from trivet.errors import ModelError
from trivet.runtime.cache import digests
from trivet.runtime.cache.folder import SUFFIX, Folder, chosen_folder

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PIECE = 1 << 20
_TRIES = 3


class Unreadable(ModelError):
    """The model's file cannot be opened."""


class Unparsable(ModelError):
    """The bytes are not those of a model."""


class Held:
    """Bytes in memory."""

    def __init__(self, data: bytes) -> None:
        self.data, self.size, self.digest = data, len(data), blake3(data).hexdigest()

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        _check_size("the data", self.size, offset + length)
        part = np.frombuffer(self.data, np.uint8, length, offset)
        return part.copy() if offset else part  # which aligns it

    def mapped(self) -> NDArray[np.uint8]:
        return self.read(0, self.size)

    def confirm(self) -> None:
        """They cannot change."""


class File:
    """A file as it was when it was opened, so it may then be moved, replaced or deleted.

    Reading it once it has been changed in place is an error. So is any change to one that is not
    kept open, for want of descriptors.
    """

    def __init__(
        self, path: Path, folder: Folder | None, promised: tuple[str, int] | None = None
    ) -> None:
        """With the hash and size `promised`, a file that lacks them fails only if it is read."""
        self._name, self._descriptor = repr(str(path)), -1
        with reading(self._name):
            self._path, self._folder = path.absolute(), folder
        self._stamp: digests.Stamp | None = None
        self._mapping: weakref.ref[mmap.mmap] | None = None
        if can_keep_open():
            with suppress(ModelError):
                self._descriptor = self._open()
                weakref.finalize(self, os.close, self._descriptor)
                _kept_open.add(self)
        self.digest, self.size = promised or self._hash(afresh=False)

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        _check_size(self._name, self.size, offset + length)
        content = np.empty(length, np.uint8)
        with self._opened() as descriptor:
            for _ in range(_TRIES):
                if digests.stamp_of(descriptor) != self._stamp:
                    self.confirm()  # a new name, link or owner changes the stamp too
                done = 0
                while done < length and (
                    got := os.preadv(descriptor, [content[done:].data], offset + done)
                ):
                    done += got
                if done == length and digests.stamp_of(descriptor) == self._stamp:
                    return content
        raise self._changed()

    def mapped(self) -> NDArray[np.uint8]:
        """All of it, with no copy. The mapping lasts for as long as some view of it does."""
        if not self.size:
            return self.read(0, 0)
        with self._opened() as descriptor:
            if digests.stamp_of(descriptor) != self._stamp:
                self.confirm()
            if (mapping := self._mapping() if self._mapping else None) is None:
                mapping = mmap.mmap(descriptor, self.size, prot=mmap.PROT_READ)
                self._mapping = weakref.ref(mapping)
        return np.frombuffer(mapping, np.uint8)

    def confirm(self) -> None:
        """Hashes it again, which also sees a change that left its times as they were."""
        if self._hash(afresh=True)[0] != self.digest:
            self._stamp = None
            raise self._changed()

    def __reduce__(self) -> tuple[Any, ...]:
        """A large file goes by its path, if it is still there. So does one that was lost."""
        with suppress(ModelError):
            if self.size <= _PIECE or not self._stays_at_its_path():
                self.confirm()
                return Held, (self.read(0, self.size).tobytes(),)
        return _promised, (self._path, self.digest, self.size)

    def _stays_at_its_path(self) -> bool:
        with suppress(OSError, ModelError), self._opened() as descriptor:
            there = os.path.samestat(os.fstat(descriptor), self._path.stat())
            return there and self._path.suffix != SUFFIX  # what is in a cache may go at any time
        return False

    def _open(self) -> int:
        with reading(self._name):
            check_plain(self._name, self._path, self._path.stat().st_mode)
            return os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = self._descriptor if self._descriptor >= 0 else self._open()
        try:
            with reading(self._name):
                yield descriptor
        finally:
            if descriptor != self._descriptor:
                os.close(descriptor)

    def _hash(self, afresh: bool) -> tuple[str, int]:
        with self._opened() as descriptor:
            ways = partial(digests.hashed, descriptor), partial(digests.sampled, descriptor)
            for _ in range(_TRIES):
                stamp = digests.stamp_of(descriptor)
                digest = digests.remembered(self._folder, descriptor, *ways, afresh=afresh)
                if digests.stamp_of(descriptor) == stamp:
                    self._stamp = stamp
                    return digest, stamp[0]
        raise self._changed()

    def _changed(self) -> ModelError:
        return ModelError(f"{self._name} changed after it was opened.\nFix: load the model again.")


Contents = Held | File
_kept_open = weakref.WeakSet[File]()


def can_keep_open() -> bool:
    """A model may have a file for each tensor, and most descriptors are the program's to use."""
    return len(_kept_open) < os.sysconf("SC_OPEN_MAX") // 4


def pieces(contents: Contents) -> Iterator[memoryview]:
    for offset in range(0, contents.size, _PIECE):
        yield contents.read(offset, min(_PIECE, contents.size - offset)).data


def _promised(path: Path, digest: str, size: int) -> File:
    return File(path, chosen_folder(), (digest, size))


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise Unreadable(f"{name} cannot be read: {reason}.\nFix: check the path.") from None


def check_plain(name: str, path: Path, mode: int) -> None:
    if stat.S_ISDIR(mode):
        found = (file for file in path.glob("**/*") if file.suffix in (".onnx", ".tosa"))
        models = sorted(str(model.relative_to(path)) for model in found)
        fix = f"pass one of its models: {', '.join(models[:10])}" if models else "pass a model"
        raise ModelError(f"{name} is a folder.\nFix: {fix}.")
    if not stat.S_ISREG(mode):
        raise ModelError(f"{name} is not a plain file.\nFix: pass its bytes instead.")


def _check_size(name: str, size: int, wanted: int) -> None:
    if wanted > size:
        raise ModelError(
            f"{name} has {size:,} bytes, but must have at least {wanted:,}."
            f"\nFix: download or copy it again, since it was cut short."
        )
