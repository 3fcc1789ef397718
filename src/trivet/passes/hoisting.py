"""Moves out of a loop what every turn would work out alike."""

from __future__ import annotations

from dataclasses import replace

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import Builder
from trivet.ir.graph import Graph, Node, Role, Value, map_dims
from trivet.passes.pruning import prune
from trivet.transforms.replay import again, replay

_SPARE_BYTES = 1 << 26
"""A value above this is stored only if the loop already takes one as large."""


def hoist(graph: Graph) -> Graph:
    if not any(node.op is ops.while_loop and _invariants(node) for node in graph.walk()):
        return graph
    return prune(_remade(graph))


def _remade(graph: Graph) -> Graph:
    with Builder() as builder:
        values = {x: builder.input(x.type) for x in graph.inputs}
        for node in graph.nodes:
            nested = {k: _remade(x) for k, x in node.attributes.items() if isinstance(x, Graph)}
            made = replace(node, attributes={**node.attributes, **nested})
            inputs = [values.get(x, x) for x in node.inputs]
            if node.op is ops.while_loop and (moved := _invariants(made)):
                body, count = made["body"], len(node.outputs)
                needed = _leading_to(body, moved)
                inputs += replay(Graph(body.inputs[count:], needed, moved), inputs[count + 1 :])
                rest = tuple(n for n in body.nodes if not any(y in moved for y in n.outputs))
                body = Graph((*body.inputs, *moved), rest, body.outputs)
                made.attributes = {**made.attributes, "body": body}
            values.update(zip(node.outputs, again(made, inputs).outputs, strict=True))
        return builder.finish([values.get(y, y) for y in graph.outputs])


def _invariants(loop: Node) -> tuple[Value, ...]:
    """Those that are worth storing. A view is, only if a contraction would copy it in each turn.

    The loop may make no turn, so only what has fixed sizes and cannot fail is moved.
    """
    body: Graph = loop["body"]
    steady, found = set(body.inputs[len(loop.outputs) :]), dict[Value, None]()
    for node in body.nodes:
        if all(x in steady or x.array is not None for x in node.inputs) and _is_harmless(node):
            steady.add(node.output)
            if node.op.role is not Role.VIEW and not _only_spreads(node):
                found[node.output] = None
        elif isinstance(node.op, ops.Contraction) and node.inputs[1].made_by(ops.transpose):
            found.update(dict.fromkeys(steady.intersection(node.inputs[1:2])))
    rooms = [_SPARE_BYTES, *(x.type.nbytes for x in loop.inputs)]
    return tuple(y for y in found if any(dims.at_most(y.type.nbytes, room) for room in rooms))


def _is_harmless(node: Node) -> bool:
    if node.op.role is Role.CONTROL or node.op in (ops.gather, ops.scatter):
        return False
    fixed = all(x.type.is_static for x in (*node.inputs, *node.outputs))
    return fixed and map_dims(dict(node.attributes), lambda _: -1) == node.attributes


def _only_spreads(node: Node) -> bool:
    """Whether it is light work on small operands, whose result would cost more to load."""
    small = (x.made_by(ops.broadcast) or x.made_by(ops.iota) for x in node.inputs)
    return node.op.role is Role.ELEMENTWISE and node.op.folds and all(small)


def _leading_to(graph: Graph, values: tuple[Value, ...]) -> tuple[Node, ...]:
    needed, nodes = set(values), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return tuple(reversed(nodes))
