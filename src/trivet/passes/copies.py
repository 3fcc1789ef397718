"""Finds the arithmetic that costs less to repeat in each reader than to store and load."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from trivet import ops
from trivet.ir import dims
from trivet.ir.graph import Graph, Node, Role, Value
from trivet.ops.views import Reindex
from trivet.passes.operands import is_quick

_MOST_OPS = 6
_MOST_WORK = 32
"""Of all the copies of one value."""
_REPEATS = 4
"""What is broadcast so many times costs next to nothing to read."""


class Recipe(NamedTuple):
    """How to work a value out from those that are in memory whether or not it is."""

    ops: int
    sources: frozenset[Value]
    """Those of them that are as large as it is."""

    def pays(self, readers: int) -> bool:
        """Storing it would load the sources, store it, and load it for each reader."""
        loads = len(self.sources)
        return readers * loads < loads + 1 + readers and readers * self.ops <= _MOST_WORK


def recipes(graph: Graph, stored: Container[Value]) -> dict[Value, Recipe]:
    """A value has none if an operand would be stored for its sake alone."""
    users, found = graph.users(), dict[Value, Recipe]()

    def of(operand: Value) -> Recipe | None:
        readers = len(set(users[operand]))
        recipe = None if operand in stored else found.get(operand)
        if recipe is not None and recipe.pays(readers):
            return recipe
        node = operand.node
        alone = node is None or node.op.role in (Role.CONTROL, Role.OPAQUE)
        if alone or operand in stored or (readers > 1 and node and node.op.role is not Role.VIEW):
            return Recipe(0, frozenset() if operand.rank == 0 else frozenset([operand]))
        return None

    for node in graph.nodes:
        if _spreads(node):
            found[node.output] = Recipe(0, frozenset())
        elif isinstance(node.op, Reindex) or (node.op.role is Role.ELEMENTWISE and is_quick(node)):
            parts = [recipe for x in dict.fromkeys(node.inputs) if (recipe := of(x))]
            count = sum(part.ops for part in parts) + (node.op.role is Role.ELEMENTWISE)
            if len(parts) == len(set(node.inputs)) and count <= _MOST_OPS:
                sources = frozenset[Value]().union(*(part.sources for part in parts))
                found[node.output] = Recipe(count, sources)
    return found


def _spreads(node: Node) -> bool:
    if node.op is not ops.broadcast:
        return node.op is ops.iota
    repeats = dims.product(n for axis, n in enumerate(node["shape"]) if axis not in node["axes"])
    return not node["axes"] or not dims.at_most(repeats, _REPEATS - 1)
