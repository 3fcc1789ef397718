"""The C header of an export. A model's names reach it only as identifiers and inert comments."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from trivet.errors import InputError
from trivet.export.program import Program
from trivet.runtime.executable import TensorSpec

MARK = b"/* Written by trivet export."
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_NOT_PLAIN = re.compile(r"[^\w .,:;+=<>()\[\]/%'-]", re.ASCII)
"""Without `*`, `?` and the backslash, text cannot open or end a comment, even by a trigraph."""


def header(program: Program) -> str:
    name, signature = program.name, program.signature
    return Template(_text("model.h")).substitute(
        name=name,
        isa=program.isa.name,
        architecture=program.isa.architecture,
        types=_text("types.h"),
        inputs=_positions(f"{name.upper()}_INPUT", signature.inputs),
        outputs=_positions(f"{name.upper()}_OUTPUT", signature.outputs),
        reset=_reset(program) if signature.variables else "",
    )


def prefix_from(text: str) -> str:
    """The nearest thing to `text` that can begin the names of a model's functions."""
    name = _words(text).lower()
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def check_prefix(name: str) -> None:
    if not _PREFIX.fullmatch(name):
        raise InputError(
            f"{name!r} cannot begin a name in C.\n"
            f"Fix: use letters, digits and single underscores, as in {prefix_from(name)}."
        )


def _reset(program: Program) -> str:
    """A function that writes each variable's initial value to the caller's buffer."""
    signature, checks, writes = program.signature, [], []
    first, shapes = len(signature.inputs) - len(signature.variables), signature.variable_shapes
    for position, variable in enumerate(signature.variables, first):
        size = math.prod(shapes[variable.port]) * variable.spec.dtype.itemsize
        tensor = f"inputs[{position}]"
        checks.append(f"    if ({tensor}.bytes < {size}u) return TRIVET_BUFFER_TOO_SMALL;")
        if variable.initial is None or not any(octets := variable.initial.tobytes()):
            writes.append(f"    memset({tensor}.data, 0, {size}u);")
            continue
        rows = (", ".join(map(str, octets[at : at + 16])) for at in range(0, size, 16))
        writes.append(f"    static const unsigned char initial{position}[] = {{")
        writes += [*(f"        {row}," for row in rows), "    };"]
        writes.append(f"    memcpy({tensor}.data, initial{position}, {size}u);")
    body = "\n".join(checks + writes)
    return Template(_text("reset.h")).substitute(
        name=program.name, count=len(signature.variables), body=body
    )


def _text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("ascii")


def _positions(stem: str, specs: Sequence[TensorSpec]) -> str:
    constants: dict[str, TensorSpec] = {}
    for position, spec in enumerate(specs):
        constant = f"{stem}_{_words(spec.name).upper() or position}"
        while constant in constants:
            constant += f"_{position}"
        constants[constant] = spec
    lines = [
        f"    {constant} = {position}, /* {_comment(str(spec))} */"
        for position, (constant, spec) in enumerate(constants.items())
    ]
    return "\n".join(["enum {", *lines, f"    {stem}S = {len(specs)}", "};"])


def _words(text: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def _comment(text: str) -> str:
    product = re.sub(r"(?<=\w)\*(?=\w)", " x ", text)
    return _NOT_PLAIN.sub(lambda found: f"<U+{ord(found[0]):04X}>", product)
