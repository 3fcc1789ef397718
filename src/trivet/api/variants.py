"""Finds the variant of a model that suits a call, and gets one if none does."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trivet.api.settings import Settings
from trivet.api.supply import Supply
from trivet.api.variant import Arrays, Variant
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.compiling import compiling
from trivet.runtime.memory import Memory, check_memory
from trivet.runtime.runner import Call

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.runtime.report import Plan

MOST_SPECIALIZED = 16
_MOST_CALLS = 256


class Variants:
    """The usual variant, if the model has one, and the specialized ones that were used last."""

    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self._supply, self._settings = Supply(frontend, settings), settings
        self._specialized: tuple[Variant, ...] = ()
        self._calls: dict[tuple[tuple[str, tuple[int, ...]], ...], tuple[Variant, Call]] = {}
        self._compiled = usual = self._supply.get()
        self.signature, self.fingerprint = usual.interface.signature, usual.interface.fingerprint
        self.usual = Variant(usual, settings) if usual.executable or usual.interpreter else None
        if usual.executable is not None:
            weights = sum(array.nbytes for array in usual.executable.constants.values())
            check_memory(Memory(weights, 0, 0, exact=False), settings.memory_limit)

    @property
    def plan(self) -> Plan:
        return self._compiled.plan

    @property
    def compilations(self) -> int:
        return self._supply.compilations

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
        with compiling():
            if (found := self._find(shapes, arrays)) is not None:
                return found
            shared = [array for variant in self._all() for array in variant.engine.constants]
            variant = Variant(self._supply.get((shapes, arrays), shared), self._settings)
            self._prefer(variant)
            self._calls = {}
        call = variant.prepare(shapes, arrays)
        assert call is not None
        return variant, call
