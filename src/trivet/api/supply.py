"""Gets a model's code from the cache, or else from the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from trivet.api.shelf import Shelf
from trivet.api.source import Source
from trivet.api.variant import Arrays, Compiled, Variant
from trivet.errors import ResourceError
from trivet.runtime.compiling import compiling
from trivet.targets.cpu import isas

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.settings import Settings
    from trivet.ir.dtypes import Array
    from trivet.plan.weights import Keeper
    from trivet.runtime.arguments import Shapes

Request = tuple["Shapes", Arrays]
"""The call that a variant is wanted for."""
_COMPILER = ("llvmlite", "onnx", "google", "elftools", "ml_dtypes")


class Supply:
    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self._frontend, self._settings = frontend, settings
        self._isas = isas.runnable(settings.isa) if settings.target == "cpu" else []
        self._isa = self._isas[0] if self._isas else None
        self._source = source = frontend if isinstance(frontend, Source) else None
        self._folder = source.folder if source and self._isas and not settings.instrument else None
        self.compilations = 0

    def get(self, request: Request | None = None, shared: Sequence[Array] = ()) -> Compiled:
        """The usual variant, or one for a call. It may use the `shared` packed weights."""
        try:
            return self._find(request) or self._make(request, shared)
        finally:
            if self._source is not None:
                self._source.release()

    def _find(self, request: Request | None) -> Compiled | None:
        """Code for less than the machine has will do if it was shipped, or none may be made."""
        if not (self._folder and self._source and (key := self._source.key())):
            return None
        shelf = Shelf(self._folder, key)
        for isa in self._isas:
            if (
                isa not in (self._isa, self._isas[0])
                and self._settings.compile
                and not shelf.is_shipped(isa)
            ):
                continue
            if request is not None:
                for found in shelf.specialized(isa, *request):
                    if Variant(found, self._settings).prepare(*request) is not None:
                        return found
            elif (usual := shelf.usual(isa)) is not None:
                self._isa = isa  # so that later variants share its weights
                return usual
        return None

    def _make(self, request: Request | None, shared: Sequence[Array]) -> Compiled:
        if self._isas and not self._settings.compile:
            raise self._missing(request, "compile is False")
        with compiling(), self._turn():
            if (found := self._find(request)) is not None:
                return found
            try:
                return self._compile(request, shared)
            except ModuleNotFoundError as error:
                if (package := str(error.name).partition(".")[0]) not in _COMPILER:
                    raise
                raise self._missing(request, f"{package} is not installed") from None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if not (self._folder and self._source):
            yield
            return
        from trivet.runtime.cache.writing import turn

        with turn(self._folder, self._source.first_key):
            yield

    def _compile(self, request: Request | None, shared: Sequence[Array]) -> Compiled:
        from trivet.api import compiler, shelving
        from trivet.plan.weights import in_memory

        frontend, source, isa, settings = self._frontend, self._source, self._isa, self._settings
        build: Callable[[Keeper, Settings], Compiled] = (
            partial(compiler.compile_usual, frontend, isa)
            if request is None
            else partial(compiler.compile_for, frontend, isa, *request)
        )

        def compile(keeper: Keeper) -> Compiled:
            compiled = build(keeper, settings)
            if source is not None:
                source.outline()
                source.files.confirm()
            self.compilations += compiled.executable is not None
            return compiled

        spare = partial(in_memory, shared=shared)
        if not (self._folder and source and isa):
            return compile(spare)
        known, shelf = source.key(), shelving.shelve_outline(source, self._folder)
        if known is None and (found := self._find(request)) is not None:
            return found
        return shelving.shelve(shelf, isa, compile, spare, usual=request is None)

    def _missing(self, request: Request | None, reason: str) -> ResourceError:
        what, inputs = "this model", ""
        if request is not None:
            given = ", ".join(f"{name!r} is {shape}" for name, shape in request[0].items())
            what, inputs = f"this kind of call, of whose inputs {given}", " -i INPUTS.npz"
        where = (
            f"the cache {str(self._folder.path)!r} has"
            if self._folder
            else "with no cache there is"
        )
        names = ", ".join(isa.name for isa in self._isas)
        return ResourceError(
            f"{where} no code{names and f' ({names})'} for {what}, and {reason}.\n"
            f"Fix: run `trivet compile MODEL -o FOLDER{inputs}` with this very version of trivet "
            f"and these files, and set TRIVET_CACHE=FOLDER. Or allow compiling."
        )
