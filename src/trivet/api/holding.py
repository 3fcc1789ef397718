"""Calls a model again and again on the same states, which are checked only once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trivet.runtime import arguments

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.api.model import Model
    from trivet.api.variant import Variant
    from trivet.runtime.runner import Call

_MOST_CALLS = 256


class Holder:
    """For a model of tensors whose last inputs are `states`. One thread may use it at a time.

    `Model.run` compares every state with every input, which costs more than a small step does.
    """

    def __init__(self, model: Model, states: Mapping[str, NDArray[Any]]) -> None:
        specs, free = model.inputs, len(model.inputs) - len(states)
        self._model, self._specs = model, specs[:free]
        self._states = {spec.name: states[spec.name] for spec in specs[free:]}
        arguments.check_states(specs, self._states, self._states.keys())
        self._calls: dict[tuple[tuple[int, ...], ...], tuple[Variant, Call]] = {}

    def run(self, *given: NDArray[Any]) -> list[NDArray[Any]]:
        """All outputs in order, for the other inputs in order, which must not overlap a state."""
        inputs = [arguments.as_array(*pair) for pair in zip(self._specs, given, strict=True)]
        key = tuple([x.shape for x in inputs])
        variant, call = self._calls.get(key) or self._prepare(key, inputs)
        return variant.engine.run(call, [*inputs, *self._states.values()])

    def _prepare(
        self, key: tuple[tuple[int, ...], ...], inputs: list[NDArray[Any]]
    ) -> tuple[Variant, Call]:
        arrays = {spec.name: x for spec, x in zip(self._specs, inputs, strict=True)} | self._states
        shapes = {name: x.shape for name, x in arrays.items()}
        variant, call = self._model._variants.prepare(shapes, arrays)
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        if not variant.pinned:
            self._calls[key] = variant, call
        return variant, call
