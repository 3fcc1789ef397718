"""What happens when the cache lacks a variant: one process compiles it, if it may and can."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from trivet.errors import ResourceError
from trivet.runtime.cache.writing import turn
from trivet.runtime.compiling import compiling

if TYPE_CHECKING:
    from trivet.api.supply import Request, Supply
    from trivet.api.variant import Compiled
    from trivet.ir.dtypes import Array
    from trivet.plan.weights import Keeper


def make(supply: Supply, request: Request | None, shared: Sequence[Array]) -> Compiled:
    source, folder = supply.source, supply.folder
    if supply.settings.target != "reference" and not supply.settings.compile:
        raise _refusal(supply, request, "compile is False")
    try:
        with compiling(), turn(folder, source.first_key) if source and folder else nullcontext():
            try:
                return supply.find(request) or _compile(supply, request, shared)
            finally:
                if source is not None:
                    source.release()
    except ImportError as error:
        raise _refusal(supply, request, f"the compiler cannot be imported ({error})") from error


def _compile(supply: Supply, request: Request | None, shared: Sequence[Array]) -> Compiled:
    from trivet.api import compiler, shelving
    from trivet.plan.weights import in_memory

    frontend, source, isa = supply.frontend, supply.source, supply.isa
    spare = partial(in_memory, shared=shared)

    def compile(keeper: Keeper) -> Compiled:
        if request is None:
            return compiler.compile_usual(frontend, isa, keeper, supply.settings)
        return compiler.compile_for(frontend, isa, *request, keeper, supply.settings)

    if source and supply.folder and isa:
        known, shelf = source.key(), shelving.shelf_of(source, supply.folder)
        if known is None and (found := supply.find(request)) is not None:
            return found
        compiled = shelving.shelve(source, shelf, isa, compile, spare, usual=request is None)
    else:
        compiled = compile(spare)
        if source is not None:
            source.learn(None)
            source.confirm()
    supply.compilations += compiled.plan.target != "reference" and not compiled.plan.deferred
    return compiled


def _refusal(supply: Supply, request: Request | None, reason: str) -> ResourceError:
    if supply.source is not None:
        supply.source.check_files()
    what, example = "this model", ""
    if request is not None:
        given = ", ".join(f"{name!r} is {shape}" for name, shape in request[0].items())
        what, example = f"this kind of call, in which {given}", " --example INPUTS.npz"
    if not supply.isas:
        return ResourceError(
            f"code for {supply.settings.target} is not cached, so it must be compiled for {what}, "
            f"but {reason}.\nFix: let this process compile."
        )
    if supply.folder is None:
        lack = f"code must be compiled for {what}, since there is no cache, but {reason}"
    else:
        names = " or ".join(isa.name for isa in supply.isas)
        lack = f"the cache {str(supply.folder.path)!r} has no {names} code for {what}, and {reason}"
    return ResourceError(
        f"{lack}.\nFix: run `trivet compile MODEL -o FOLDER{example}` with the same trivet and the "
        f"same model, and set TRIVET_CACHE=FOLDER. Or let this process compile."
    )
