"""Gets a model's code from the cache, or else from the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from trivet.api.origin import Origin
from trivet.api.shelf import Shelf
from trivet.api.variant import Arrays, Compiled, Variant
from trivet.targets.cpu import isas

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.settings import Settings
    from trivet.ir.dtypes import Array
    from trivet.runtime.arguments import Shapes

Request = tuple["Shapes", Arrays]
"""The call that a variant is wanted for."""


class Supply:
    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self.frontend, self.settings = frontend, settings
        self.isas = isas.runnable(settings.isa) if settings.target == "cpu" else []
        self.isa = self.isas[0] if self.isas else None
        """What is compiled for. It follows the usual variant, so that others share its weights."""
        self.source = source = frontend if isinstance(frontend, Origin) else None
        cached = self.isas and not settings.instrument and not settings.providers
        self.folder = source.folder if source and cached else None
        self.compilations = 0

    def get(self, request: Request | None = None, shared: Sequence[Array] = ()) -> Compiled:
        """The usual variant, or one for a call. It may use the `shared` packed weights."""
        if (compiled := self.find(request)) is None:
            from trivet.api.misses import make

            compiled = make(self, request, shared)
        if self.source is not None:
            self.source.release(self.folder)
        return compiled

    def find(self, request: Request | None) -> Compiled | None:
        """Code for less than the machine has will do if it was shipped, or none may be made."""
        if not (self.folder and self.source and (key := self.source.key())):
            return None
        shelf, best = Shelf(self.folder, key), (self.isa, self.isas[0])
        for isa in self.isas:
            if self.settings.compile and isa not in best and not shelf.is_shipped(isa):
                continue
            if request is not None:
                for found in shelf.specialized(isa, *request):
                    if Variant(found, self.settings).prepare(*request) is not None:
                        return found
            elif (usual := shelf.usual(isa)) is not None:
                self.isa = isa
                return usual
        return None
