"""The formats of `trivet export`, and the compiling that comes before each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trivet.api.compiler import Frontend, compile_for, compile_usual
from trivet.api.programs import program_for, program_of
from trivet.api.settings import Settings
from trivet.api.variant import Arrays, Compiled
from trivet.errors import InputError, UnsupportedError, warn_of
from trivet.export.files import replacing
from trivet.export.native import library
from trivet.export.native.linking import find_linker
from trivet.export.program import Build, Program, refuse_python
from trivet.export.stablehlo.module import HEADING, to_stablehlo
from trivet.plan.isa import Isa
from trivet.plan.weights import in_memory
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Signature, TensorSpec
from trivet.runtime.machine import available_threads
from trivet.runtime.table import Register, work_out_sizes
from trivet.view import program as view


class Example(NamedTuple):
    """A call that the export must have code for. Arrays are needed where they decide structure."""

    shapes: Shapes
    arrays: Arrays


@dataclass(frozen=True)
class Request:
    frontend: Frontend
    path: Path
    name: str
    isa: Isa
    examples: Sequence[Example] = ()
    linker: str | None = None


def _object(request: Request) -> list[Path]:
    return library.write(partial(compile_program, request), request.path, linker=None)


def _shared(request: Request) -> list[Path]:
    linker = find_linker(request.isa.architecture, request.linker)
    return library.write(partial(compile_program, request), request.path, linker)


FORMATS: dict[str, Callable[[Request], list[Path]]] = {"so": _shared, "object": _object}
"""Those of machine code. Each writes its files, and gives their paths."""


def write_stablehlo(frontend: Frontend, path: Path, example: Example | None = None) -> view.Program:
    """With an example, the text is for its shapes alone. Gives the program that was written."""
    if example is None:
        program = program_of(frontend)
    else:
        program = program_for(frontend, *_checked(_declared(frontend), example))
    text = to_stablehlo(program)
    with replacing({path: HEADING.encode()}) as (draft,):
        draft.write_text(text, "ascii")
    return program


def _declared(frontend: Frontend) -> Signature:
    return compile_usual(frontend, None).interface.signature


def compile_program(request: Request) -> Program:
    frontend, isa, settings = request.frontend, request.isa, Settings(threads=available_threads())
    usual = compile_usual(frontend, isa, settings=settings)
    declared, names = usual.interface.signature, [name for name, _ in usual.interface.ranks]
    specs = declared.inputs + declared.defaults
    examples = [_checked(declared, example) for example in request.examples]
    if usual.executable is None and not examples:
        refuse_python(replace(declared, outputs=()))
        raise InputError(
            f"this model has no code until it is called: {usual.plan.deferred}.\n"
            f"Fix: give such a call with -i or --example. The export runs every call like it."
        )
    builds = [] if usual.executable is None else [_build(usual)]
    if examples and list(examples[0].shapes) != names:
        builds, names = [], list(examples[0].shapes)
    for example in examples:
        if list(example.shapes) != names:
            raise InputError(
                f"one example has the inputs {names}, and another {list(example.shapes)}.\n"
                f"Fix: give each the same inputs, or export the model once for each."
            )
        if not any(_serves(build, example) for build in builds):
            held = [array for build in builds for array in build.executable.constants.values()]
            keeper = partial(in_memory, shared=held)
            builds.append(_build(compile_for(frontend, isa, *example, keeper, settings)))
    inputs = tuple(replace(spec, optional=False) for spec in specs if spec.name in names)
    ports = tuple(replace(x.spec, name=x.port) for x in declared.variables)
    signature = Signature(inputs + ports, (*_outputs(builds), *ports), variables=declared.variables)
    refuse_python(signature, [build.executable for build in builds])
    return Program(request.name, isa, signature, usual.interface.fingerprint, tuple(builds))


def _build(compiled: Compiled) -> Build:
    assert compiled.executable is not None
    warn_of(compiled.interface.advisories)
    return Build(compiled.interface, compiled.executable)


def _checked(signature: Signature, example: Example) -> Example:
    """With its inputs in the model's order, and then any variables."""
    specs = signature.inputs + signature.defaults
    arguments.check_names(specs, example.shapes)
    given = [spec for spec in specs if spec.name in example.shapes]
    refuse_python(Signature(tuple(given), ()))
    arguments.check_shapes(given, example.shapes)
    arrays = (spec for spec in given if spec.name in example.arrays)
    return Example(
        {spec.name: example.shapes[spec.name] for spec in given} | signature.variable_shapes,
        {spec.name: arguments.as_array(spec, example.arrays[spec.name]) for spec in arrays},
    )


def _serves(build: Build, example: Example) -> bool:
    interface, executable = build
    if not interface.takes(*example):
        return False
    registers = executable.registers.tolist()
    registers[Register.THREADS] = 1
    for port, shape in zip(executable.inputs, example.shapes.values(), strict=True):
        for register, size in zip(port.shape, shape, strict=True):
            registers[register] = size
    return work_out_sizes(executable.table[: executable.sizing].tolist(), registers) is None


def _outputs(builds: Sequence[Build]) -> Iterator[TensorSpec]:
    """What is true of each in every variant."""
    for first, *others in zip(*(b.interface.signature.outputs for b in builds), strict=True):
        shape = first.shape
        for other in others:
            if (other.kind, other.dtype) != (first.kind, first.dtype):
                raise UnsupportedError(
                    f"an output is {first} for one example, but {other} for another.\n"
                    f"Fix: export the model once for each."
                )
            if shape is None or other.shape is None or len(shape) != len(other.shape):
                shape = None
                continue
            pairs = enumerate(zip(shape, other.shape, strict=True))
            shape = tuple(a if a == b else f"{first.name}_{axis}" for axis, (a, b) in pairs)
        yield replace(first, shape=shape)
