"""`trivet.Model`."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trivet.api.settings import Settings
from trivet.api.variant import Variant
from trivet.errors import InputError
from trivet.runtime import arguments
from trivet.runtime.executable import TensorSpec
from trivet.runtime.report import Memory, Plan
from trivet.runtime.runner import Call

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend

_MOST_SPECIALIZED = 8
_MOST_CALLS = 256

_compiling = threading.RLock()
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


class Model:
    """A compiled model, made by `trivet.load`. Many threads may use one at the same time."""

    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self._frontend, self._settings = frontend, settings
        self._compilations = 0
        self._usual = self._compile(None)
        self._specialized: tuple[Variant, ...] = ()
        self._calls: dict[tuple[tuple[int, ...], ...], tuple[Variant, Call]] = {}
        self._output_names = [spec.name for spec in self._usual.outputs]

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._usual.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._usual.outputs)

    @property
    def fingerprint(self) -> str:
        """A hash of the graph, the weights and the numerics. Equal ones give equal bits."""
        return self._usual.fingerprint

    @property
    def compilations(self) -> int:
        """How many times this model has generated code."""
        return self._compilations

    def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """The outputs for these inputs, by name and in the model's order. The caller owns them.

        With `outputs`, only those are returned. Raises `InputError` for a wrong name, dtype, shape
        or index, and `ResourceError` past the memory limit. The model stays usable after either.
        """
        wanted = self._output_names if outputs is None else self._wanted(outputs)
        arrays = arguments.gather_inputs(self._usual.inputs, feeds, self._usual.states)
        variant, call = self._prepare(tuple([array.shape for array in arrays]))
        results = dict(zip(self._output_names, variant.engine.run(call, arrays), strict=True))
        return results if outputs is None else {name: results[name] for name in wanted}

    def memory(self, shapes: Mapping[str, Any] | None = None) -> Memory:
        """The bytes that a call needs, given a shape or an array for each input. Runs nothing.

        An input whose shape is fixed may be left out.
        """
        return self._prepare(self._shapes({} if shapes is None else shapes))[1].memory

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Plan:
        """The plan. Given inputs or their shapes, it is the one for that call, with its memory."""
        if feeds is None:
            return self._usual.plan
        variant, call = self._prepare(self._shapes(feeds))
        return replace(variant.plan, memory=call.memory)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<trivet.Model ({inputs}) -> ({outputs})>"

    def _wanted(self, outputs: Sequence[str]) -> list[str]:
        names, asked = self._output_names, [outputs] if isinstance(outputs, str) else list(outputs)
        for name in asked:
            if name not in names:
                raise arguments.unknown_name("output", name, names, names)
        return [name for name in names if name in asked]

    def _shapes(self, given: Mapping[str, Any]) -> tuple[tuple[int, ...], ...]:
        specs = self._usual.inputs
        if isinstance(given, Mapping):
            fixed = (spec for spec in specs if all(isinstance(n, int) for n in spec.shape))
            given = {**{spec.name: spec.shape for spec in fixed}, **given}
        arguments.check_names(specs, given)
        return tuple(_shape_of(spec, given[spec.name]) for spec in specs)

    def _prepare(self, key: tuple[tuple[int, ...], ...]) -> tuple[Variant, Call]:
        if (known := self._calls.get(key)) is not None:
            return known
        shapes = {spec.name: shape for spec, shape in zip(self._usual.inputs, key, strict=True)}
        arguments.check_shapes(self._usual.inputs, shapes)
        found = self._find(shapes) or self._specialize(shapes)
        if len(self._calls) >= _MOST_CALLS:
            self._calls = {}
        self._calls[key] = found
        return found

    def _find(self, shapes: arguments.Shapes) -> tuple[Variant, Call] | None:
        for variant in (self._usual, *self._specialized):
            if (call := variant.engine.prepare(shapes)) is not None:
                return variant, call
        return None

    def _specialize(self, shapes: arguments.Shapes) -> tuple[Variant, Call]:
        with _compiling:
            if (found := self._find(shapes)) is None:
                kept = self._specialized[: _MOST_SPECIALIZED - 1]
                self._specialized, self._calls = (self._compile(shapes), *kept), {}
                found = self._find(shapes)
        assert found is not None
        return found

    def _compile(self, shapes: arguments.Shapes | None) -> Variant:
        with _compiling:
            from trivet.api.compiler import compile_variant

            variant = compile_variant(self._frontend, self._settings, shapes)
            self._compilations += variant.plan.target != "reference"
        return variant


def _shape_of(spec: TensorSpec, given: Any) -> tuple[int, ...]:
    """A tuple is a shape, as is a flat list that the input could not be. Anything else has one."""
    try:
        flat_list = isinstance(given, list) and np.ndim(given) == 1 and len(spec.shape) != 1
        listed = isinstance(given, tuple) or flat_list
        shape = tuple(map(operator.index, given if listed else np.shape(given)))
    except (TypeError, ValueError):
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise InputError(
            f"input {spec.name!r} is given as {given!r}, which is neither a shape nor an array.\n"
            f"Fix: pass a tuple of sizes, for {spec}."
        )
    return shape
