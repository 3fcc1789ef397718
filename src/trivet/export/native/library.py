"""Writes a program as an object or a shared library, with its header."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trivet.errors import ResourceError
from trivet.export.files import replacing
from trivet.export.native import abi, elf, entries, header
from trivet.export.native.catalogue import catalogue
from trivet.export.native.linking import link_shared
from trivet.export.native.store import Store
from trivet.export.program import Program
from trivet.kir.validator import validate
from trivet.targets.cpu.isas import ISAS
from trivet.targets.cpu.llvm.backend import compile_object
from trivet.targets.cpu.llvm.emitter import emit


def write(compile: Callable[[], Program], path: Path, linker: list[str] | None) -> list[Path]:
    """With a linker it makes a shared library. A bad path is found before the time to compile."""
    if not path.name or path.suffix == ".h":
        raise ResourceError(
            f"{str(path)!r} cannot be the library's name.\n"
            f"Fix: give -o a name such as model.so or model.o. The header is written beside it."
        )
    marks = {path: elf.MAGIC, path.with_suffix(".h"): header.MARK}
    with replacing(marks) as (binary, text):
        program = compile()
        text.write_text(header.header(program), "ascii")
        if linker is None:
            _write_object(program, binary)
        else:
            _write_object(program, unlinked := binary.with_name(f"{binary.name}.o"))
            link_shared(linker, unlinked, binary, program.isa.architecture)
    return list(marks)


def _write_object(program: Program, path: Path) -> None:
    architecture = program.isa.architecture
    store = Store(architecture)
    functions = entries.functions(catalogue(program, store), store)
    for function in functions:
        validate(function, system=True)
    # These run before the CPU has been checked.
    oldest = next(isa for isa in ISAS.values() if isa.architecture == architecture)
    code = compile_object(emit(functions, oldest, plain=True), oldest)
    store.file.symbols += [
        replace(symbol, name=f"{program.name}_{symbol.name}", public=True)
        if symbol.name in abi.ENTRIES
        else symbol
        for symbol in store.file.merge(code, store.definitions)
    ]
    with path.open("wb") as file:
        store.file.write(file)
