"""Builds a relocatable ELF64 object. Contents are held by reference, and written straight out."""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE, ENUM_RELOC_TYPE_AARCH64, ENUM_RELOC_TYPE_x64

MAGIC = b"\x7fELF"
READ_ONLY: int = SH_FLAGS.SHF_ALLOC
WRITABLE: int = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE
EXECUTABLE: int = SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_EXECINSTR


class Machine(NamedTuple):
    number: int
    absolute: int
    """The relocation that puts an address in a word."""
    large: int
    """The flag of a section that code does not reach by a 32-bit offset."""


_MACHINES = {
    "x86_64": Machine(ENUM_E_MACHINE["EM_X86_64"], ENUM_RELOC_TYPE_x64["R_X86_64_64"], 1 << 28),
    "aarch64": Machine(ENUM_E_MACHINE["EM_AARCH64"], ENUM_RELOC_TYPE_AARCH64["R_AARCH64_ABS64"], 0),
}
_HEADER, _SECTION = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQIIQQ")
_SYMBOL, _RELOCATION = struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_PROGBITS, _SYMTAB, _STRTAB, _RELA = 1, 2, 3, 4
_KINDS = {"STT_NOTYPE": 0, "STT_OBJECT": 1, "STT_FUNC": 2, "STT_SECTION": 3}


@dataclass(frozen=True)
class Address:
    base: Section | str
    """A section of this object, or the name of a symbol that the linker finds elsewhere."""
    offset: int = 0

    def __add__(self, distance: int) -> Address:
        return Address(self.base, self.offset + distance)


@dataclass(frozen=True)
class Symbol:
    name: str
    address: Address
    size: int = 0
    kind: str = "STT_FUNC"
    public: bool = False


@dataclass(eq=False)
class Section:
    name: str
    flags: int
    type: int = _PROGBITS
    alignment: int = 1
    size: int = 0
    pieces: list[tuple[int, bytes | memoryview]] = field(default_factory=list)
    relocations: list[tuple[int, int, Address]] = field(default_factory=list)
    """The offset of each, its type and its target."""

    def add(self, data: bytes | memoryview, alignment: int = 1) -> Address:
        offset = self.size + -self.size % alignment
        self.pieces.append((offset, data))
        self.size = offset + memoryview(data).nbytes
        self.alignment = max(self.alignment, alignment)
        return Address(self, offset)


class ObjectFile:
    def __init__(self, architecture: str) -> None:
        self.machine = _MACHINES[architecture]
        self.symbols: list[Symbol] = []
        # Without this note, linkers make the stack executable.
        self._sections = [Section(".note.GNU-stack", 0)]

    def section(self, name: str, flags: int) -> Section:
        self._sections.append(Section(name, flags))
        return self._sections[-1]

    def merge(self, data: bytes, definitions: Mapping[str, Address]) -> list[Symbol]:
        """Takes in another object, given what it leaves undefined. Gives what it defines."""
        elf, starts = ELFFile(io.BytesIO(data)), {}
        for number, section in enumerate(elf.iter_sections()):
            if section["sh_flags"] & READ_ONLY:
                own = self.section(section.name, section["sh_flags"] & (WRITABLE | EXECUTABLE))
                starts[number] = own.add(section.data(), max(section["sh_addralign"], 1))
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        defined = {
            number: Symbol(
                s.name, starts[s["st_shndx"]] + s["st_value"], s["st_size"], s["st_info"]["type"]
            )
            for number, s in enumerate(symbols)
            if s["st_shndx"] in starts
        }
        for section in elf.iter_sections("SHT_RELA"):
            patched = starts[section["sh_info"]].base
            assert isinstance(patched, Section)
            for entry in section.iter_relocations():
                number = entry["r_info_sym"]
                found = defined.get(number)
                target = found.address if found else definitions[symbols[number].name]
                patched.relocations.append(
                    (entry["r_offset"], entry["r_info_type"], target + entry["r_addend"])
                )
        return [symbol for symbol in defined.values() if symbol.name]

    def write(self, file: BinaryIO) -> None:
        names = Section(".strtab", 0, _STRTAB)
        names.add(b"\0")
        table = Section(".symtab", 0, _SYMTAB)
        sections = [*self._sections, names, table]
        numbers = {section: number for number, section in enumerate(sections, 1)}
        bases, first_public = self._list_symbols(table, names, numbers)
        links = {table: (numbers[names], first_public)}
        for section in (section for section in self._sections if section.relocations):
            sections.append(listed := Section(f".rela{section.name}", 0, _RELA))
            links[listed] = numbers[table], numbers[section]
            for offset, type, target in section.relocations:
                listed.add(_RELOCATION.pack(offset, type, bases[target.base], target.offset), 8)
        titles = [names.add(section.name.encode() + b"\0").offset for section in sections]

        headers, end = [bytes(_SECTION.size)], _HEADER.size
        for title, section in zip(titles, sections, strict=True):
            start = end + -end % section.alignment
            for offset, data in section.pieces:
                file.seek(start + offset)
                file.write(data)
            end = start + section.size
            place = title, section.type, section.flags, 0, start, section.size
            entry = {_SYMTAB: _SYMBOL.size, _RELA: _RELOCATION.size}.get(section.type, 0)
            link, info = links.get(section, (0, 0))
            headers.append(_SECTION.pack(*place, link, info, section.alignment, entry))
        file.seek(end := end + -end % 8)
        file.writelines(headers)
        file.seek(0)
        kind = MAGIC + b"\2\1\1", 1, self.machine.number, 1  # 64-bit, little-endian, relocatable
        sizes = _HEADER.size, 0, 0, _SECTION.size, len(headers)
        file.write(_HEADER.pack(*kind, 0, 0, end, 0, *sizes, numbers[names]))

    def _list_symbols(
        self, table: Section, names: Section, numbers: Mapping[Section, int]
    ) -> tuple[dict[Section | str, int], int]:
        """Gives the symbol of each base of an address, and the first that is not local."""

        def add(symbol: Symbol) -> int:
            base, offset = symbol.address.base, symbol.address.offset
            name = names.add(symbol.name.encode() + b"\0").offset
            info = symbol.public << 4 | _KINDS[symbol.kind]
            home = numbers[base] if isinstance(base, Section) else 0
            entry = table.add(_SYMBOL.pack(name, info, 0, home, offset, symbol.size), 8)
            return entry.offset // _SYMBOL.size

        table.add(bytes(_SYMBOL.size), 8)
        bases: dict[Section | str, int] = {
            section: add(Symbol("", Address(section), kind="STT_SECTION"))
            for section in self._sections
        }
        first_public = 1 + len(bases) + sum(not symbol.public for symbol in self.symbols)
        for symbol in sorted(self.symbols, key=lambda symbol: symbol.public):
            add(symbol)
        for section in self._sections:
            for _, _, target in section.relocations:
                if isinstance(name := target.base, str) and name not in bases:
                    bases[name] = add(Symbol(name, Address(name), kind="STT_NOTYPE", public=True))
        return bases, first_public
