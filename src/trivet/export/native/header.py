"""The C header of an export. A model's names reach it only as identifiers and inert comments."""

from __future__ import annotations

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
    types, model = (
        resources.files(__package__).joinpath(name).read_text("ascii")
        for name in ("types.h", "model.h")
    )
    name, signature = program.name, program.signature
    return Template(model).substitute(
        name=name,
        isa=program.isa.name,
        architecture=program.isa.architecture,
        types=types,
        inputs=_positions(f"{name.upper()}_INPUT", signature.inputs),
        outputs=_positions(f"{name.upper()}_OUTPUT", signature.outputs),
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
