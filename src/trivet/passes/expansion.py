"""Replaces the ops that exist for the transforms' sake with those that targets know."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import Builder, current
from trivet.ir.dims import Symbol
from trivet.ir.graph import Graph, Node, Value
from trivet.ir.sizes import LARGEST
from trivet.passes.pruning import prune
from trivet.transforms.replay import again

_EXPANDED = (ops.scan, ops.extension, ops.stop_gradient)


def expand(graph: Graph) -> Graph:
    if not any(node.op in _EXPANDED for node in graph.walk()):
        return graph
    return prune(_Expander().remade(graph))


class _Expander:
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def remade(self, graph: Graph) -> Graph:
        with Builder() as builder:
            return builder.finish(self._graph(graph, [builder.input(x.type) for x in graph.inputs]))

    def _graph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            operands = tuple(values.get(x, x) for x in node.inputs)
            with current().at(*node.origins):
                made = self._node(
                    Node(node.op, operands, node.attributes, node.origins, node.outputs)
                )
            values.update(zip(node.outputs, made, strict=True))
        return [values.get(y, y) for y in graph.outputs]

    def _node(self, node: Node) -> Sequence[Value]:
        if node.op is ops.stop_gradient:
            return node.inputs
        if node.op is ops.scan:
            return self._scan(node)
        if node.op is ops.extension and node["lowering"]:
            return self._graph(node["lowering"], node.inputs)
        if node.op is ops.extension:
            results: Sequence[Value] = node["definition"].on_host(node)
            return results
        node.attributes = {
            name: self.remade(item) if isinstance(item, Graph) else item
            for name, item in node.attributes.items()
        }
        return again(node, node.inputs).outputs

    def _scan(self, node: Node) -> Sequence[Value]:
        """The turn is a size, so rows are read as views, and results are stacked in place."""
        carry, sequences, rest = ops.scan.split(node, node.inputs)
        length, count = node["length"], len(carry)
        stacks = [ops.full(y.shape, 0, y.dtype) for y in node.outputs[count:]]
        if length == 0:
            return [*carry, *stacks]
        last = int(max(min(dims.bounds(length)[1], LARGEST) - 1, 0))
        symbol = Symbol(f"turn{next(self._numbers)}", 0, last)
        row = length - 1 - symbol if node["reverse"] else symbol

        def turn(number: Value, *state: Value) -> list[Value]:
            builder = current()
            builder.add(ops.bind, (number,), {"binds": (symbol,)})
            rows = [ops.reshape(ops.narrow(x, 0, row, 1), x.shape[1:]) for x in sequences]
            results = self._graph(node["body"], [*state[:count], *rows, *rest])
            stacked = [
                ops.update(stack, ops.reshape(y, (1, *y.shape)), (row, *[0] * y.rank))
                for stack, y in zip(state[count:], results[count:], strict=True)
            ]
            following = builder.dims(symbol + 1)
            return [
                ops.less(following, builder.dims(length)),
                following,
                *results[:count],
                *stacked,
            ]

        zero = ops.constant(0, dtypes.i64)
        return ops.while_loop(ops.less(zero, current().dims(length)), turn, zero, *carry, *stacks)[
            1:
        ]
