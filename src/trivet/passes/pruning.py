"""Drops the states of loops, and the results of branches, that nothing needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from trivet import ops
from trivet.ir.graph import Graph, Node, Value
from trivet.passes.rewriter import rewrite
from trivet.transforms.replay import branches


def prune(graph: Graph) -> Graph:
    return rewrite(_needed(graph, [True] * len(graph.outputs))[0])


def _needed(graph: Graph, wanted: Iterable[bool]) -> tuple[Graph, list[bool]]:
    """The graph for some of its outputs, and the inputs that it reads. It is yet to be remade."""
    outputs = tuple(compress(graph.outputs, wanted))
    needed, kept = set(outputs), []
    for node in reversed(graph.nodes):
        used, binds = [y in needed for y in node.outputs], node.attributes.get("binds")
        if any(used) or binds or node.op.has_effect:
            if not binds and node.op in (ops.cond, ops.while_loop):
                node = _cond(node, used) if node.op is ops.cond else _while(node, used)
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, tuple(reversed(kept)), outputs), [x in needed for x in graph.inputs]


def _reading(graph: Graph, read: Sequence[bool]) -> Graph:
    return replace(graph, inputs=tuple(compress(graph.inputs, read)))


def _cond(node: Node, used: Sequence[bool]) -> Node:
    inputs: list[Value] = [node.inputs[0]]
    attributes = {**node.attributes, "shapes": tuple(compress(node["shapes"], used))}
    for name, (graph, operands) in zip(
        ("then", "otherwise"), branches(node, node.inputs), strict=True
    ):
        graph, read = _needed(graph, used)
        attributes[name] = _reading(graph, read)
        inputs += compress(operands, read)
    return Node(
        node.op, tuple(inputs), attributes, node.origins, tuple(compress(node.outputs, used))
    )


def _while(node: Node, used: Sequence[bool]) -> Node:
    while True:
        body, read = _needed(node["body"], [True, *used])
        carried = [a or b for a, b in zip(used, read, strict=False)]
        if carried == used:
            break
        used = carried
    read = [*used, *read[len(used) :]]
    inputs = tuple(compress(node.inputs, [True, *read]))
    attributes = {**node.attributes, "body": _reading(body, read)}
    return Node(node.op, inputs, attributes, node.origins, tuple(compress(node.outputs, used)))
