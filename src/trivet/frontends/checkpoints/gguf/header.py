"""Parses a GGUF's header. The gguf package's reader takes seconds over a vocabulary."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.checkpoints.tensors import cut_short, damaged
from trivet.frontends.contents import Contents

_U32, _STRING, _ARRAY, _U64 = 4, 8, 9, 10
_NUMBERS = {kind: np.dtype(f"<{code}") for kind, code in enumerate("BbHhIif?--Qqd") if code != "-"}
_LENGTH = struct.Struct("<Q")
_MOST_ITEMS = 1 << 24
"""Sixty times the largest vocabularies."""
_MOST_AXES = 4


class Entry(NamedTuple):
    shape: tuple[int, ...]
    """The innermost axis comes last."""
    kind: int
    start: int
    """In the file."""


class Header(NamedTuple):
    metadata: dict[str, Any]
    entries: dict[str, Entry]


def parse(name: str, file: Contents) -> Header:
    cursor = _Cursor(name, file.mapped().data)
    if bytes(cursor.take(4)) != b"GGUF":
        raise ModelError(
            f"{name} is not a GGUF file.\nFix: pass a .gguf or .safetensors file, or a folder."
        )
    if (version := cursor.value(_U32)) not in (2, 3):
        what = f"of version {version}" if version & 0xFFFF or not version else "big-endian"
        raise UnsupportedError(
            f"{name} is a GGUF that is {what}.\nFix: use a little-endian one of version 2 or 3."
        )
    tensors, keys = cursor.count("tensors"), cursor.count("keys")
    metadata: dict[str, Any] = {}
    entries: dict[str, Entry] = {}
    for _ in range(keys):
        key = cursor.new_name(metadata)
        metadata[key] = cursor.value(cursor.value(_U32))
    for _ in range(tensors):
        key, rank = cursor.new_name(entries), cursor.value(_U32)
        if not 0 < rank <= _MOST_AXES or not all(shape := cursor.values(_U64, rank)):
            raise damaged(name, f"tensor {key!r} has no elements, or too many axes")
        entries[key] = Entry(tuple(shape[::-1]), cursor.value(_U32), cursor.value(_U64))
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise damaged(name, f"its alignment is {alignment!r}")
    data = cursor.at + -cursor.at % alignment
    return Header(metadata, {key: x._replace(start=data + x.start) for key, x in entries.items()})


class _Cursor:
    def __init__(self, name: str, data: memoryview) -> None:
        self._name, self._data, self.at = name, data, 0

    def take(self, length: int) -> memoryview:
        start, self.at = self.at, self.at + length
        if self.at > len(self._data):
            raise cut_short(self._name, len(self._data), self.at)
        return self._data[start : self.at]

    def count(self, what: str) -> int:
        count: int = self.value(_U64)
        if count > _MOST_ITEMS:
            raise damaged(self._name, f"it claims {count:,} {what}")
        return count

    def new_name(self, known: dict[str, Any]) -> str:
        [name] = self._strings(1)
        if name in known:
            raise damaged(self._name, f"it has {name!r} twice")
        return name

    def value(self, kind: int) -> Any:
        return self.values(kind, 1)[0]

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        if kind in _NUMBERS:
            dtype = _NUMBERS[kind]
            return list(np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist())
        if kind == _STRING:
            return self._strings(count)
        if kind != _ARRAY or depth == _MOST_AXES:
            raise damaged(self._name, f"its metadata has a value of type {kind}")
        return [self.values(self.value(_U32), self.count("items"), depth + 1) for _ in range(count)]

    def _strings(self, count: int) -> list[str]:
        data, at, size, found = self._data, self.at, len(self._data), []
        for _ in range(count):
            start = at + _LENGTH.size
            at = start if start > size else start + _LENGTH.unpack_from(data, at)[0]
            if at - start > _MOST_ITEMS * 8:  # some files hold a whole tokenizer.json
                raise damaged(self._name, f"it claims a string of {at - start:,} bytes")
            if at > size:
                raise cut_short(self._name, size, at)
            found.append(str(data[start:at], "utf-8", "replace"))
        self.at = at
        return found
