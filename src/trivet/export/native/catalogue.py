"""Lays a program out as the records that the entry points walk. Each layout counts 64-bit words."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trivet.errors import UnsupportedError
from trivet.export.native import abi, messages
from trivet.export.native.abi import Description, Outcome, Spec
from trivet.export.native.elf import Address
from trivet.export.native.store import Store, Word
from trivet.export.program import Build, Program
from trivet.runtime.executable import Executable, GuardSite, IndexSite, Port, TensorSpec
from trivet.runtime.table import Opcode, Register


class Slot(enum.IntEnum):
    """An input or output of the model."""

    LABEL = 0
    """Such as `input 'x'`."""
    DTYPE = 1
    DTYPE_NAME = 2
    ELEMENT_BYTES = 3
    RANK = 4
    SHAPE = 5


class Variant(enum.IntEnum):
    TABLE = 0
    SIZING = 1
    """The first part of the table, as a table of its own."""
    BODY = 2
    """The position at which the rest starts."""
    REGISTERS = 3
    REGISTER_COUNT = 4
    SOURCES = 5
    RESULTS = 6
    SEGMENTS = 7
    SEGMENT_COUNT = 8
    SITES = 9


class Source(enum.IntEnum):
    """An input of a variant."""

    ADDRESS = 0
    RANK = 1
    SHAPE = 2
    """The register of each axis."""
    PIN = 3
    """If not 0, the shape that it must have, followed by the elements."""
    PIN_BYTES = 4


class Result(enum.IntEnum):
    ADDRESS = 0
    RANK = 1
    SHAPE = 2
    LATE_AXES = 3
    """A bit for each axis that only the run can tell."""
    DIRECT = 4
    """Whether kernels write it straight to the caller's buffer."""
    STATE = 5
    """The input that it updates, or -1."""


class Segment(enum.IntEnum):
    ADDRESS = 0
    SIZE = 1
    """The register that holds its bytes before the run, or `Register.ZERO`."""
    LATE = 2
    """Whether only the run can tell them."""


class Site(enum.IntEnum):
    OUTCOME = 0
    FORMAT = 1
    FIRST = 2
    """The registers that hold the two numbers of either format."""
    SECOND = 3
    INVALID = 4
    """The register that is 0 if the call may be valid, and just needs other code."""
    OTHER_FORMAT = 5


@dataclass(frozen=True)
class Catalogue:
    """Where the entry points find a program."""

    program: Program
    description: Address
    inputs: Address
    outputs: Address
    variants: Address
    driver: Mapping[str, Address]


def catalogue(program: Program, store: Store) -> Catalogue:
    signature, image = program.signature, program.builds[0].executable.driver
    driver = store.image(image, program.name)
    variants = [_variant(program, build, store) for build in program.builds]
    description: dict[Description, Word] = {
        Description.FINGERPRINT: store.text(program.fingerprint),
        Description.ISA: store.text(program.isa.name),
        Description.WEIGHT_BYTES: store.name_weights(f"{program.name}.weights"),
        Description.INPUT_COUNT: len(signature.inputs),
        Description.INPUTS: store.records([_spec(x, store) for x in signature.inputs]),
        Description.OUTPUT_COUNT: len(signature.outputs),
        Description.OUTPUTS: store.records([_spec(y, store) for y in signature.outputs]),
    }
    return Catalogue(
        program,
        store.records([description]),
        store.records([_slot("input", x, store) for x in signature.inputs]),
        store.records([_slot("output", y, store) for y in signature.outputs]),
        store.records(variants),
        {name: driver + offset for name, offset in image.entries.items()},
    )


def _rank(spec: TensorSpec) -> int:
    return abi.UNKNOWN if spec.shape is None else len(spec.shape)


def _shape(spec: TensorSpec, store: Store) -> Address:
    return store.words([n if isinstance(n, int) else abi.UNKNOWN for n in spec.shape or ()])


def _spec(spec: TensorSpec, store: Store) -> dict[Spec, Word]:
    names: list[Word] = [store.text(n) if isinstance(n, str) else 0 for n in spec.shape or ()]
    return {
        Spec.NAME: store.text(spec.name),
        Spec.ELEMENT_BYTES: spec.dtype.itemsize,
        Spec.TYPE: _rank(spec) << 32 | abi.dtype_code(spec.dtype),
        Spec.SHAPE: _shape(spec, store),
        Spec.AXIS_NAMES: store.words(names),
    }


def _slot(side: str, spec: TensorSpec, store: Store) -> dict[Slot, Word]:
    return {
        Slot.LABEL: store.text(f"{side} {messages.quoted(spec.name)}"),
        Slot.DTYPE: abi.dtype_code(spec.dtype),
        Slot.DTYPE_NAME: store.text(abi.dtype_constant(spec.dtype)),
        Slot.ELEMENT_BYTES: spec.dtype.itemsize,
        Slot.RANK: _rank(spec),
        Slot.SHAPE: _shape(spec, store),
    }


def _variant(program: Program, build: Build, store: Store) -> dict[Variant, Word]:
    executable, signature = build.executable, program.signature
    ports = [*executable.inputs, *(result.port for result in executable.results)]
    for spec, port in zip(signature.inputs + signature.outputs, ports, strict=True):
        if len(port.shape) > abi.MOST_AXES:
            raise UnsupportedError(
                f"{spec.name!r} has {len(port.shape)} axes, and a tensor in C has at most "
                f"{abi.MOST_AXES}.\nFix: reshape it in the model."
            )
    registers: list[Word] = executable.registers.tolist()
    registers[Register.CODE] = store.image(executable.kernels, program.name)
    for register, array in executable.constants.items():
        registers[register] = store.weight(array)
    table = executable.table.tolist()
    segments = [
        {Segment.ADDRESS: s.address, Segment.SIZE: s.size or 0, Segment.LATE: s.size is None}
        for s in executable.segments
    ]
    return {
        Variant.TABLE: store.words(table),
        Variant.SIZING: store.words([*table[: executable.sizing], Opcode.RETURN, 0, 0, 0]),
        Variant.BODY: executable.sizing,
        Variant.REGISTERS: store.words(registers),
        Variant.REGISTER_COUNT: len(registers),
        Variant.SOURCES: store.records([*_sources(signature.inputs, build, store)]),
        Variant.RESULTS: store.records([*_results(executable, store)]),
        Variant.SEGMENTS: store.records(segments),
        Variant.SEGMENT_COUNT: len(segments),
        Variant.SITES: store.records([*_sites(signature.inputs, executable, store)]),
    }


def _port(port: Port, store: Store) -> dict[int, Word]:
    """The words that a `Source` and a `Result` both begin with."""
    return dict(enumerate([port.address, len(port.shape), store.words(port.shape)]))


def _sources(specs: Sequence[TensorSpec], build: Build, store: Store) -> Iterator[dict[int, Word]]:
    for spec, port in zip(specs, build.executable.inputs, strict=True):
        record = _port(port, store) | {Source.PIN: 0, Source.PIN_BYTES: 0}
        if (pin := build.interface.pinned.get(spec.name)) is not None:
            shape = b"".join(size.to_bytes(8, "little") for size in pin.shape)
            record[Source.PIN] = store.constant(shape + pin.tobytes())
            record[Source.PIN_BYTES] = pin.nbytes
        yield record


def _sizing(executable: Executable) -> list[list[int]]:
    instructions: list[list[int]] = executable.table[: executable.sizing].reshape(-1, 4).tolist()
    return instructions


def _results(executable: Executable, store: Store) -> Iterator[dict[int, Word]]:
    early = {Register.ZERO, *executable.registers.nonzero()[0].tolist()}
    early.update(size for port in executable.inputs for size in port.shape)
    early.update(result for opcode, result, _, _ in _sizing(executable) if opcode != Opcode.REQUIRE)
    for result in executable.results:
        late = (axis for axis, size in enumerate(result.port.shape) if size not in early)
        yield _port(result.port, store) | {
            Result.LATE_AXES: sum(1 << axis for axis in late),
            Result.DIRECT: result.known,
            Result.STATE: -1 if result.state is None else result.state,
        }


def _sites(
    specs: Sequence[TensorSpec], executable: Executable, store: Store
) -> Iterator[dict[Site, Word]]:
    axes = {
        register: (spec.name, axis, register)
        for spec, port in zip(specs, executable.inputs, strict=True)
        for axis, register in enumerate(port.shape)
    }
    compared = {site: ab for opcode, site, *ab in _sizing(executable) if opcode == Opcode.REQUIRE}
    for number, site in enumerate(executable.sites):
        invalid: int = Register.THREADS  # which is never 0
        if isinstance(site, IndexSite):
            failure = messages.bad_index(site)
        else:
            assert isinstance(site, GuardSite)
            failure = messages.failed_guard(site, before_run=number in compared)
            if failure.outcome is Outcome.WRONG_SHAPE:
                invalid = site.invalid
            if not site.condition.subject:  # the table's own check of an input's axis
                failure = messages.odd_axis(*next(axes[r] for r in compared[number] if r in axes))
        other = messages.not_exported(failure.cause.text)
        yield {
            Site.OUTCOME: failure.outcome,
            Site.FORMAT: store.text(failure.format),
            Site.FIRST: failure.cause.registers[0],
            Site.SECOND: failure.cause.registers[1],
            Site.INVALID: invalid,
            Site.OTHER_FORMAT: 0 if invalid == Register.THREADS else store.text(other),
        }
