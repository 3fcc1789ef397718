"""FlatBuffers tables whose every offset is checked. The Python library has no verifier."""

from __future__ import annotations

from typing import Any

import numpy as np
from flatbuffers import number_types, table

_WORD = 4
_REUSE = 16
"""Offsets may share what they point to, so a small file can stand for a vast graph. This is how
many times its own size a file may have us decode."""
_SCALARS = {
    "bool": number_types.Uint8Flags,
    "int": number_types.Int32Flags,
    "unsigned": number_types.Uint32Flags,
    "long": number_types.Uint64Flags,
}


class Damaged(Exception):
    """What is wrong with a file, as a clause."""


class Buffer:
    def __init__(self, data: memoryview) -> None:
        self.data, self._allowance = data, _REUSE * len(data)

    def span(self, start: int, size: int) -> memoryview:
        if not 0 <= start <= len(self.data) - size:
            raise Damaged(
                f"it points to {size:,} bytes at offset {start:,}, but has only {len(self.data):,}"
            )
        return self.data[start : start + size]

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise Damaged(f"its parts overlap, to more than {_REUSE} times its size")

    def follow(self, at: int) -> int:
        self.span(at, _WORD)
        return int(table.Table(self.data, at).Indirect(at))


class Table:
    """Fields are given by slot, counted from 0. One that is absent has the schema's default."""

    def __init__(self, buffer: Buffer, at: int) -> None:
        self._buffer = buffer
        buffer.span(at, _WORD)
        buffer.spend(_WORD)
        self._table = table.Table(buffer.data, at)
        slots = at - self._table.Get(number_types.SOffsetTFlags, at)
        buffer.span(slots, _WORD)
        size = self._table.Get(number_types.VOffsetTFlags, slots)
        buffer.span(slots, size + size % 2)

    def scalar(self, slot: int, kind: str, default: int = 0) -> int:
        if (at := self._field(slot)) is None:
            return default
        flags: Any = _SCALARS[kind]
        self._buffer.span(at, flags.bytewidth)
        return int(self._table.Get(flags, at))

    def table(self, slot: int) -> Table | None:
        at = self._field(slot)
        return None if at is None else Table(self._buffer, self._buffer.follow(at))

    def bytes(self, slot: int) -> memoryview:
        return self._buffer.span(*self._vector(self._field(slot), 1))

    def ints(self, slot: int) -> tuple[int, ...]:
        data = self._buffer.span(*self._vector(self._field(slot), _WORD))
        self._buffer.spend(len(data))
        return tuple(np.frombuffer(data, "<i4").tolist())

    def text(self, slot: int) -> str:
        return self._text(self._field(slot))

    def texts(self, slot: int) -> tuple[str, ...]:
        return tuple(map(self._text, self._entries(slot)))

    def tables(self, slot: int) -> list[Table]:
        return [Table(self._buffer, self._buffer.follow(at)) for at in self._entries(slot)]

    def _field(self, slot: int) -> int | None:
        offset = self._table.Offset(_WORD + 2 * slot)
        return int(self._table.Pos + offset) if offset else None

    def _vector(self, field: int | None, each: int) -> tuple[int, int]:
        """Where its elements start, and their bytes."""
        if field is None:
            return 0, 0
        start = self._buffer.follow(field)
        self._buffer.span(start, _WORD)
        return start + _WORD, each * self._table.Get(number_types.UOffsetTFlags, start)

    def _entries(self, slot: int) -> range:
        start, size = self._vector(self._field(slot), _WORD)
        self._buffer.spend(len(self._buffer.span(start, size)))
        return range(start, start + size, _WORD)

    def _text(self, field: int | None) -> str:
        data = self._buffer.span(*self._vector(field, 1))
        self._buffer.spend(len(data))
        try:
            return str(data, "utf-8")
        except UnicodeDecodeError:
            raise Damaged("a name is not UTF-8") from None
