"""A cache folder, and reading its files.

Each is named `KEY.DETAIL.trivet`, where all the files of one model have the same key. None is
changed once it has its name, so reading needs no lock.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from trivet.errors import ResourceError

SUFFIX = ".trivet"
KEY_LENGTH = 32
USUAL, SPECIAL, SHIPPED, WEIGHTS = "usual", "special", "shipped", "weights"
"""Kinds of file. A detail ends with its kind."""
DEFAULT_LIMIT = 10 << 30
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class Folder(NamedTuple):
    path: Path
    limit: int = DEFAULT_LIMIT
    """The bytes past which the models that were used longest ago make way."""
    shipping: bool = False
    """Whether it is being written for other users and machines."""

    def file(self, name: str) -> str:
        return f"{self.path}/{name}{SUFFIX}"

    def is_writable(self) -> bool:
        """One that is marked read-only is left alone even by root."""
        with suppress(OSError):
            return bool(self.path.stat().st_mode & 0o222) and os.access(self.path, os.W_OK)
        return False

    def names(self, prefix: str = "") -> list[str]:
        try:
            listed = os.listdir(self.path)  # noqa: PTH208 (a Path for each would be slow)
        except OSError:
            return []
        ours = (name for name in listed if name.startswith(prefix) and name.endswith(SUFFIX))
        return sorted(name.removesuffix(SUFFIX) for name in ours)

    def open(self, name: str) -> int | None:
        """A descriptor. Files hold code, so one that a stranger could have put here is not had."""
        try:
            owners = os.geteuid(), 0, self.path.stat().st_uid
            descriptor = os.open(self.file(name), os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_uid in owners:
            return descriptor
        os.close(descriptor)
        return None

    def read(self, name: str) -> list[bytes] | None:
        """The sections `sealed` under this name, if they are whole. It counts as a use."""
        if (descriptor := self.open(name)) is None:
            return None
        try:
            with open(descriptor, "rb", buffering=0) as file:  # noqa: PTH123
                seal, content = file.read(32), file.readall()
                if self.is_writable():
                    with suppress(OSError):
                        os.utime(descriptor)
        except (OSError, MemoryError):
            return None
        if seal != _seal(name, content):
            return None
        sections, start = [], 0
        while start < len(content):
            end = start + 8 + int.from_bytes(content[start : start + 8], "little")
            sections.append(content[start + 8 : end])
            start = end
        return sections


def sealed(name: str, *sections: bytes) -> bytes:
    content = b"".join(len(section).to_bytes(8, "little") + section for section in sections)
    return _seal(name, content) + content


def _seal(name: str, content: bytes) -> bytes:
    return blake3(name.encode()).update(content).digest()


def key_of(*parts: str) -> str:
    return blake3("\n".join(parts).encode()).hexdigest()[:KEY_LENGTH]


def chosen_folder() -> Folder | None:
    """The one that the environment asks for, which need not exist yet."""
    named = os.environ.get("TRIVET_CACHE", "")
    if named.strip().lower() == "off":
        return None
    home = os.environ.get("XDG_CACHE_HOME", "")
    default = f"{home if home.startswith('/') else '~/.cache'}/trivet"
    text = os.environ.get("TRIVET_CACHE_SIZE", "").strip()
    if (limit := size_of(text) if text else DEFAULT_LIMIT) is None:
        raise ResourceError(
            f"TRIVET_CACHE_SIZE is {text!r}, but must be a size such as 500M or 20G.\n"
            f"Fix: give such a size, or unset it. To keep nothing, set TRIVET_CACHE=off."
        )
    try:
        return Folder(Path(named if named.strip() else default).expanduser().absolute(), limit)
    except (RuntimeError, OSError):  # there is no home, or no working directory
        return None


def size_of(text: str) -> int | None:
    """The bytes that text such as 1000000, 512M or 1.5GiB stands for, if they are above 0."""
    unit = text.lower().lstrip("0123456789.")
    number, letter = text[: len(text) - len(unit)], unit[:1]
    if letter not in _UNITS or unit[1:] not in ("", "b", "ib"):
        return None
    try:
        return int(float(number) * _UNITS[letter]) or None
    except (ValueError, OverflowError):
        return None
