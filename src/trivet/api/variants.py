"""Finds the variant of a model that suits a call, and compiles one if none does."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from trivet.api.settings import Settings
from trivet.api.variant import Arrays, Variant
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.runner import Call

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend

MOST_SPECIALIZED = 16
_MOST_CALLS = 256

_compiling = threading.RLock()
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


class Variants:
    """The usual variant, if the model has one, and the specialized ones that were used last."""

    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self._frontend, self._settings = frontend, settings
        self._specialized: tuple[Variant, ...] = ()
        self._calls: dict[tuple[tuple[str, tuple[int, ...]], ...], tuple[Variant, Call]] = {}
        with _compiling:
            from trivet.api.compiler import compile_usual

            usual = compile_usual(frontend, settings)
        self.usual = usual if isinstance(usual, Variant) else None
        self.signature, self.fingerprint, self.plan = usual.signature, usual.fingerprint, usual.plan
        self.compilations = int(self.usual is not None and settings.target != "reference")

    def prepare(self, shapes: Shapes, arrays: Arrays) -> tuple[Variant, Call]:
        key = tuple(shapes.items())
        known = self._calls.get(key)
        if known is not None and (not known[0].pinned or known[0].holds(arrays)):
            return known
        arguments.check_shapes(self.signature.inputs + self.signature.defaults, shapes)
        found = self._find(shapes, arrays) or self._specialize(shapes, arrays)
        if len(self._calls) >= _MOST_CALLS:
            self._calls = {}
        self._calls[key] = found
        return found

    def _all(self) -> tuple[Variant, ...]:
        return self._specialized if self.usual is None else (self.usual, *self._specialized)

    def _find(self, shapes: Shapes, arrays: Arrays) -> tuple[Variant, Call] | None:
        for variant in self._all():
            if (call := variant.prepare(shapes, arrays)) is not None:
                if variant is not self.usual:
                    self._prefer(variant)
                return variant, call
        return None

    def _prefer(self, variant: Variant) -> None:
        others = [other for other in self._specialized if other is not variant]
        self._specialized = (variant, *others[: MOST_SPECIALIZED - 1])

    def _specialize(self, shapes: Shapes, arrays: Arrays) -> tuple[Variant, Call]:
        from trivet.api.compiler import compile_for

        with _compiling:
            if (found := self._find(shapes, arrays)) is not None:
                return found
            shared = [array for variant in self._all() for array in variant.engine.constants]
            variant = compile_for(self._frontend, self._settings, shapes, arrays, shared)
            self.compilations += self._settings.target != "reference"
            self._prefer(variant)
            self._calls = {}
        call = variant.prepare(shapes, arrays)
        assert call is not None
        return variant, call
