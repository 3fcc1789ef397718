"""Puts code, constants, records and weights in the sections of an object."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trivet.export.native import elf
from trivet.export.native.elf import Address, ObjectFile, Symbol
from trivet.ir.dtypes import Array
from trivet.plan.arena import ALIGNMENT
from trivet.runtime.executable import Image

Word = int | Address

_PAGE = 4096


class Store:
    """Only records hold addresses, so the loader writes to no page of code or of weights."""

    def __init__(self, architecture: str) -> None:
        self.file = file = ObjectFile(architecture)
        self._code = file.section(".text.images", elf.EXECUTABLE)
        self._constants = file.section(".rodata", elf.READ_ONLY)
        self._records = file.section(".data.rel.ro", elf.WRITABLE)
        # x86-64 linkers put this section last, where its size cannot push code from its data.
        self._weights = file.section(".lrodata", elf.READ_ONLY | file.machine.large)
        self._weights.alignment = _PAGE
        self._stored: dict[bytes, Address] = {}
        self._placed: dict[tuple[int, int], Address] = {}
        self._imports: dict[str, Address] = {}
        self._symbols: dict[Address, str] = {}

    @property
    def definitions(self) -> dict[str, Address]:
        return {name: address for address, name in self._symbols.items()}

    def symbol(self, address: Address) -> str:
        """The name by which code that is still to be compiled knows an address."""
        return self._symbols.setdefault(address, f"place{len(self._symbols)}")

    def imported(self, name: str) -> Address:
        """A word that holds the address of another object's function."""
        if name not in self._imports:
            self._imports[name] = self.words([Address(name)])
        return self._imports[name]

    def image(self, image: Image, prefix: str) -> Address:
        """Its functions get local symbols, for profilers and debuggers."""
        start = self._code.add(image.code, _PAGE)
        ends = dict(itertools.pairwise(sorted({*image.entries.values(), len(image.code)})))
        self.file.symbols += [
            Symbol(f"{prefix}.{name}", start + offset, ends[offset] - offset)
            for name, offset in image.entries.items()
        ]
        return start

    def constant(self, data: bytes) -> Address:
        if data not in self._stored:
            self._stored[data] = self._constants.add(data, 8)
        return self._stored[data]

    def text(self, text: str) -> Address:
        return self.constant(text.encode(errors="backslashreplace") + b"\0")

    def weight(self, array: Array) -> Address:
        """Is not copied, and is stored once if variants share it."""
        if (key := (array.ctypes.data, array.nbytes)) not in self._placed:
            self._placed[key] = self._weights.add(array.reshape(-1).view(np.uint8).data, ALIGNMENT)
        return self._placed[key]

    def name_weights(self, name: str) -> int:
        """Gives them one local symbol, once all are in, and tells their bytes."""
        size = self._weights.size
        self.file.symbols.append(Symbol(name, Address(self._weights), size, "STT_OBJECT"))
        return size

    def words(self, words: Sequence[Word]) -> Address:
        numbers = np.array([0 if isinstance(word, Address) else word for word in words], "<i8")
        addresses = {n: word for n, word in enumerate(words) if isinstance(word, Address)}
        if not addresses:
            return self.constant(numbers.tobytes())
        start, absolute = self._records.add(numbers.tobytes(), 8), self.file.machine.absolute
        self._records.relocations += [
            (start.offset + 8 * position, absolute, target)
            for position, target in addresses.items()
        ]
        return start

    def records(self, records: Sequence[Mapping[Any, Word]]) -> Address:
        """An array. Each record gives every word of its layout, by position."""
        return self.words([record[word] for record in records for word in range(len(record))])
