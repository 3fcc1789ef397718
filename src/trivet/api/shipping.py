"""Writes a cache for other users and machines, which need no compiler to run from it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from trivet.api import compiler, shelving
from trivet.api.settings import Settings
from trivet.api.source import Source
from trivet.api.supply import Request
from trivet.errors import InputError, ResourceError, warn_of
from trivet.ir.graph import Module, NeedsCall
from trivet.plan.isa import Isa
from trivet.runtime import arguments, boundary
from trivet.runtime.cache import upkeep
from trivet.runtime.cache.folder import SHIPPED, Folder
from trivet.runtime.compiling import compiling
from trivet.runtime.executable import Interface, Signature
from trivet.runtime.native import default_float_mode
from trivet.targets import reference


def shipped_folder(path: str) -> Folder:
    expanded = os.path.expanduser(path)  # noqa: PTH111 (Path's raises for no such user)
    return Folder(Path(expanded).absolute(), limit=2**63, shipping=True)


def ship(
    source: Source, isas: Sequence[Isa], examples: Sequence[Mapping[str, Any]], threads: int
) -> tuple[Interface, int]:
    """Adds to the source's folder the usual variant, and those that the examples need.

    Nothing is run. Gives the model's interface, and how many variants each instruction set has.
    """
    folder, settings = source.folder, Settings(threads=threads)
    if folder is None:
        raise ResourceError(
            "this trivet cannot read its own source, by which a cache is keyed.\n"
            "Fix: install it as plain files, and not in an archive."
        )
    with compiling():
        requests = list(_distinct(source, examples))
        shelf = shelving.shelf_of(source, folder)
        for isa in isas:
            make = partial(compiler.compile_usual, source, isa, settings=settings)
            usual = shelf.usual(isa) or shelving.shelve(source, shelf, isa, make, usual=True)
            warn_of(usual.interface.advisories)
            for request in requests:
                make = partial(compiler.compile_for, source, isa, *request, settings=settings)
                special = shelving.shelve(source, shelf, isa, make, usual=False)
                warn_of(special.interface.advisories)
            shelving.write(folder, shelf.name(isa, SHIPPED), ())
    for item in upkeep.items(folder):
        if item.key in (shelf.key, source.first_key):
            with suppress(OSError):  # some file systems have no modes
                Path(folder.file(item.name)).chmod(0o644)
    return usual.interface, len(requests) + (usual.executable is not None)


def _distinct(source: Source, examples: Sequence[Mapping[str, Any]]) -> Iterator[Request]:
    """A call for each specialized variant that the examples need."""
    try:
        with default_float_mode():
            module: Module | None = compiler.import_usual(source)
    except NeedsCall as need:
        if not examples:
            raise InputError(
                f"this model has no code until it is called: {need}.\n"
                f"Fix: give the inputs of such a call with -i, or of several with --example."
            ) from None
        module, signature = None, need.signature
    else:
        assert module is not None
        signature = compiler.signature_of(module)
    assert signature is not None
    pending = [_request(signature, feeds) for feeds in examples]
    while pending := [x for x in pending if module is None or not _suits(module, signature, x)]:
        yield (request := pending.pop(0))
        with default_float_mode():
            module = compiler.import_for(source, *request)


def _request(signature: Signature, feeds: Mapping[str, Any]) -> Request:
    specs, arrays, shapes = signature.inputs + signature.defaults, {}, {}
    arguments.check_names(specs, feeds)
    for spec in (spec for spec in specs if spec.name in feeds):
        arrays[spec.name], shapes[spec.name] = boundary.stand_in(spec, feeds[spec.name])
    arguments.check_shapes(specs, shapes)
    return {**shapes, **signature.variable_shapes}, arrays


def _suits(module: Module, signature: Signature, request: Request) -> bool:
    ranks = tuple((parameter.name, parameter.type.rank) for parameter in module.parameters)
    interface = Interface(signature, "", ranks, dict(module.pinned))
    return interface.takes(*request) and reference.admits(module, request[0])
