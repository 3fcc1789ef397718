"""Refuses a model that is too large or too deep, before any of it is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import AttributeProto, FunctionProto, NodeProto

from trivet.errors import ResourceError
from trivet.frontends.onnx.schemas import canonical

MOST_NODES = 500_000
"""Counting those of a function once for each call, and a loop's body each time it is built."""
DEEPEST = 24
"""Of graphs and functions inside one another."""

Functions = Mapping[tuple[str, str, str], FunctionProto]


class Budget:
    def __init__(self, model: str, functions: Functions) -> None:
        self._model, self._functions = model, functions
        self._counts: dict[tuple[str, str, str], int] = {}
        self._spent = 0

    def foresee(self, nodes: Iterable[NodeProto]) -> None:
        """Checks what the file itself tells. The standard's functions and loops add to that."""
        self._check(self._count(nodes, 0), 0)

    def spend(self, nodes: int, depth: int) -> None:
        self._spent += nodes
        self._check(self._spent, depth)

    def _count(self, nodes: Iterable[NodeProto], depth: int) -> int:
        self._check(0, depth)
        total = 0
        for node in nodes:
            key = (canonical(node.domain), node.op_type, node.overload)
            if key in self._functions and key not in self._counts:
                self._counts[key] = self._count(self._functions[key].node, depth + 1)
            graphs = (a.g for a in node.attribute if a.type == AttributeProto.GRAPH)
            total += (
                1 + self._counts.get(key, 0) + sum(self._count(g.node, depth + 1) for g in graphs)
            )
        return total

    def _check(self, nodes: int, depth: int) -> None:
        if nodes > MOST_NODES:
            raise ResourceError(
                f"{self._model} has more than {MOST_NODES:,} nodes once its functions are "
                f"expanded, which is trivet's limit.\nFix: split the model, or write it with loops."
            )
        if depth > DEEPEST:
            raise ResourceError(
                f"{self._model} nests graphs or functions more than {DEEPEST} deep, which is "
                f"trivet's limit.\nFix: flatten it, and see that no function calls itself."
            )
