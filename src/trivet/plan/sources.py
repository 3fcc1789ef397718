"""Traces an index back to the model's input that it comes from, for messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.graph import Module, Node, Value
from trivet.runtime.executable import Source

_FARTHEST = 256
"""How many values back the search goes."""


class Sources:
    def __init__(self, module: Module) -> None:
        inputs = zip(module.graph.inputs, module.parameters, strict=True)
        self._names = {value: parameter.name for value, parameter in inputs}
        self._axes: dict[Dim, Source] = {
            size: Source(parameter.name, axis)
            for parameter in module.parameters
            for axis, size in enumerate(parameter.type.shape)
        }
        self._operands: dict[Value, tuple[Value, ...]] = {}
        self._results: dict[Value, tuple[Value, ...]] = {}
        for node in module.graph.walk():
            inner = [value for graph in node.graphs for value in graph.inputs]
            self.link(inner, node.inputs[len(node.inputs) - len(inner) :])
            for graph in node.graphs:
                for result, made in zip(node.outputs[::-1], graph.outputs[::-1], strict=False):
                    self._results[result] = (*self._results.get(result, ()), made)

    def link(self, inputs: Iterable[Value], operands: Iterable[Value]) -> None:
        """Notes what a nested graph's inputs stand for."""
        self._operands.update((x, (y,)) for x, y in zip(inputs, operands, strict=True))

    def of(self, node: Node) -> Source | None:
        """The nearest input that a node's indices are computed from, or else a free axis."""
        indices = node.inputs[2 if node.op is ops.scatter else 1 :]
        pending, seen, axis = deque(indices), set[Value](), None
        while pending and len(seen) < _FARTHEST:
            if (value := pending.popleft()) in self._names:
                return Source(self._names[value])
            if value not in seen:
                seen.add(value)
                axis = axis or self._axis(value)
                operands = value.node.inputs if value.node else self._operands.get(value, ())
                pending += self._results.get(value, operands)
        return axis

    def _axis(self, value: Value) -> Source | None:
        """The free axis whose length decides a value's elements."""
        sizes: Iterable[Dim] = value.shape if value.made_by(ops.iota) else ()
        if value.literal is not None and value.array is None:
            sizes = value.literal.flat
        found = dims.in_order(dims.symbols(*sizes))
        return next((self._axes[symbol] for symbol in found if symbol in self._axes), None)
