"""A traced function's machine code, and the shortest way to run it on one set of shapes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from trivet.api.compiler import import_for, import_usual
from trivet.api.settings import Settings
from trivet.api.variant import Variant
from trivet.api.variants import Variants
from trivet.errors import InputError
from trivet.frontends.trace import trees
from trivet.frontends.trace.recording import Recording, Traceable
from trivet.ir.dtypes import Array
from trivet.ir.graph import Module
from trivet.ir.sizes import Sizes
from trivet.runtime.machine import machine_memory
from trivet.runtime.native import default_float_mode
from trivet.runtime.objects import Objects
from trivet.runtime.report import Plan
from trivet.runtime.runner import Call, Context
from trivet.targets.reference import admits

_T = TypeVar("_T")
Run = Callable[[Sequence[Array]], list[Array]]


@default_float_mode()
def record(traceable: Traceable, arrays: Sequence[Array] = ()) -> Recording:
    """For the usual sizes of its free axes, or else for those of the call with these arrays."""
    found: list[Recording] = []

    def frontend(sizes: Sizes) -> Module:
        found.append(traceable.record(sizes))
        return found[-1].module

    shapes = {spec.name: x.shape for spec, x in zip(traceable.specs, arrays, strict=False)}
    if all(spec.shape == shapes.get(spec.name, spec.shape) for spec in traceable.specs):
        import_usual(frontend)
        return found[-1]
    with suppress(InputError):  # the function itself may contradict what is usual
        if admits(import_usual(frontend), shapes):
            return found[-1]
    import_for(frontend, shapes, {})
    return found[-1]


class Compiled:
    """The function is traced again only for free axes of sizes that fail a guard."""

    def __init__(self, traceable: Traceable, recording: Recording, settings: Settings) -> None:
        self.tree, self.changed = recording.tree, recording.changed
        self._parameters, self._limit = recording.module.parameters, settings.memory_limit
        self.variants = Variants(_Frontend(traceable, recording), settings)

    def _prepare(self, arrays: Sequence[Array]) -> tuple[Variant, Call]:
        pairs = zip(self._parameters, arrays, strict=True)
        return self.variants.prepare({p.name: x.shape for p, x in pairs}, {})

    def explain(self, arrays: Sequence[Array]) -> Plan:
        variant, call = self._prepare(arrays)
        return replace(variant.plan, memory=variant.engine.memory(call))

    def runner(self, arrays: Sequence[Array]) -> Run:
        """For arrays of these shapes and dtypes."""
        variant, call = self._prepare(arrays)
        if variant.texts is None and all(x.dtype.isnative for x in arrays):
            return partial(variant.engine.run, call)
        dtypes = [parameter.type.dtype.numpy for parameter in self._parameters]
        room = (self._limit or machine_memory()) - call.memory.total

        def run(arrays: Sequence[Array]) -> list[Array]:
            native = [x.astype(dtype, copy=False) for x, dtype in zip(arrays, dtypes, strict=True)]
            return variant.engine.run(call, native, Context(Objects({}, room)))

        return run


def finisher(tree: trees.Tree) -> Callable[[list[Array]], Any]:
    """From the outputs to the function's result. As in NumPy, one with no axes is a scalar."""
    if tree is trees.Leaf:
        return lambda outputs: y if (y := outputs[0]).ndim else y[()]
    build = trees.builder(tree)
    return lambda outputs: build(iter([y if y.ndim else y[()] for y in outputs]))


def keep(cache: dict[Hashable, _T], key: Hashable, item: _T, most: int) -> _T | None:
    """Gives the oldest item, if that had to go."""
    cache[key] = item
    return cache.pop(list(cache)[0], None) if len(cache) > most else None  # noqa: RUF015


class _Frontend:
    def __init__(self, traceable: Traceable, first: Recording) -> None:
        self._traceable, self._first = traceable, first
        self._form = _form(first)

    def __call__(self, sizes: Sizes) -> Module:
        if sizes.shapes is None:
            return self._first.module
        recording = self._traceable.record(sizes)
        if _form(recording) != self._form:
            raise InputError(
                f"the function gives other results for the shapes {dict(sizes.shapes)} than for "
                f"the usual ones.\nFix: leave out free_axes, so that each shape is compiled."
            )
        return recording.module


def _form(recording: Recording) -> tuple[Any, ...]:
    return recording.module.output_names, recording.changed
