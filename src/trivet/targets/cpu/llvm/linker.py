"""Resolves the relocations of ELF objects, which leaves a flat image that runs at any page."""

from __future__ import annotations

import io
from collections.abc import Callable

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_AARCH64 as ARM
from elftools.elf.enums import ENUM_RELOC_TYPE_x64 as X86

from trivet.runtime.executable import Image

Patch = Callable[[int, int, int], int]
"""From the 32 bits at a place, the target's address and the place's own, the new 32 bits."""


class LinkError(AssertionError):
    """The code needs something from outside it. That is a fault in the compiler."""


def _field(word: int, value: int, position: int, bits: int) -> int:
    mask = (1 << bits) - 1
    return word & ~(mask << position) | (value & mask) << position


def _relative(word: int, target: int, place: int) -> int:
    return _field(0, target - place, 0, 32)


def _branch(word: int, target: int, place: int) -> int:
    return _field(word, (target - place) >> 2, 0, 26)


def _page(word: int, target: int, place: int) -> int:
    pages = (target >> 12) - (place >> 12)
    return _field(_field(word, pages, 29, 2), pages >> 2, 5, 19)


def _within_page(scale: int) -> Patch:
    return lambda word, target, place: _field(word, (target & 0xFFF) // scale, 10, 12)


_PATCHES: dict[str, dict[int, Patch]] = {
    "EM_X86_64": {X86["R_X86_64_PC32"]: _relative, X86["R_X86_64_PLT32"]: _relative},
    "EM_AARCH64": {
        ARM["R_AARCH64_PREL32"]: _relative,
        ARM["R_AARCH64_CALL26"]: _branch,
        ARM["R_AARCH64_JUMP26"]: _branch,
        ARM["R_AARCH64_ADR_PREL_PG_HI21"]: _page,
        ARM["R_AARCH64_ADD_ABS_LO12_NC"]: _within_page(1),
        ARM["R_AARCH64_LDST8_ABS_LO12_NC"]: _within_page(1),
        ARM["R_AARCH64_LDST16_ABS_LO12_NC"]: _within_page(2),
        ARM["R_AARCH64_LDST32_ABS_LO12_NC"]: _within_page(4),
        ARM["R_AARCH64_LDST64_ABS_LO12_NC"]: _within_page(8),
        299: _within_page(16),  # R_AARCH64_LDST128_ABS_LO12_NC, which pyelftools does not name
    },
}


def link(*objects: bytes) -> Image:
    """Lays objects end to end. None may refer to another."""
    code, entries = bytearray(), {}
    for data in objects:
        entries.update(_append(code, data))
    return Image(bytes(code), entries)


def _append(code: bytearray, data: bytes) -> dict[str, int]:
    """Adds an object to `code`, and gives the offsets of its functions."""
    elf = ELFFile(io.BytesIO(data))
    sections, starts = list(elf.iter_sections()), {}
    for number, section in enumerate(sections):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section.name != ".eh_frame":
            code += bytes(-len(code) % max(section["sh_addralign"], 1))
            starts[number] = len(code)
            code += section.data()
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    if undefined := [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"]:
        raise LinkError(f"kernels must call no library, but these call {', '.join(undefined)}")
    addresses = [starts.get(symbol["st_shndx"], 0) + symbol["st_value"] for symbol in symbols]
    patches = _PATCHES[elf["e_machine"]]
    for section in sections:
        if section["sh_type"] != "SHT_RELA" or section["sh_info"] not in starts:
            continue
        for relocation in section.iter_relocations():
            if (patch := patches.get(relocation["r_info_type"])) is None:
                raise LinkError(f"relocation {relocation['r_info_type']} needs a load address")
            place = starts[section["sh_info"]] + relocation["r_offset"]
            target = addresses[relocation["r_info_sym"]] + relocation["r_addend"]
            word = int.from_bytes(code[place : place + 4], "little")
            code[place : place + 4] = patch(word, target, place).to_bytes(4, "little")
    return {
        symbol.name: address
        for symbol, address in zip(symbols, addresses, strict=True)
        if symbol["st_info"]["type"] == "STT_FUNC"
    }
