"""Reverse-mode derivatives: the tangents of forward mode are linear, and are transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from trivet import ops
from trivet.ir.builder import current
from trivet.ir.graph import Graph, Node, NoRule, Tangents, Value
from trivet.ops.views import cut, or_zeros
from trivet.transforms.forward import Forward
from trivet.transforms.replay import again, branches, lacking, placed, present, staged

_FIX = "write derivative rules that are linear in the tangents, or give this op a transpose."


def linearize(
    graph: Graph, inputs: Sequence[Value], moving: Sequence[bool]
) -> tuple[list[Value], Callable[[Tangents], Tangents]]:
    """The results, and a function from their cotangents to those of the inputs that move."""

    def both(*tangents: Value) -> list[Value]:
        results, found = Forward(separate=True).push(graph, inputs, placed(tangents, moving))
        return [*results, *map(or_zeros, found, results)]

    types = [x.type for x, moves in zip(inputs, moving, strict=True) if moves]
    mixed, captured = staged(both, types)
    linear, count = Linear(mixed, [*[None] * len(types), *captured]), len(graph.outputs)
    results = [linear.values.get(y, y) for y in mixed.outputs[:count]]
    return results, lambda given: linear.pull([*[None] * count, *given])[: len(types)]


class Linear:
    """A graph that is linear in the inputs that are not given. Its other nodes are replayed now."""

    def __init__(self, graph: Graph, inputs: Sequence[Value | None]) -> None:
        pairs = list(zip(graph.inputs, inputs, strict=True))
        self.values = {x: given for x, given in pairs if given is not None}
        self._graph, self._linear = graph, {x for x, given in pairs if given is None}
        self._nodes: list[Node] = []
        for node in graph.nodes:
            if self._linear.isdisjoint(node.inputs):
                made = again(node, [self.values.get(x, x) for x in node.inputs])
                self.values.update(zip(node.outputs, made.outputs, strict=True))
            else:
                self._nodes.append(node)
                self._linear.update(node.outputs)

    def pull(self, cotangents: Tangents) -> Tangents:
        """Those of the inputs, for those of the outputs."""
        totals: dict[Value, Value] = {}

        def accumulate(values: Sequence[Value], terms: Tangents) -> None:
            for value, term in zip(values, terms, strict=True):
                if term is not None and value in self._linear:
                    totals[value] = totals[value] + term if value in totals else term

        accumulate(self._graph.outputs, cotangents)
        for node in reversed(self._nodes):
            if not any(given := [totals.pop(y, None) for y in node.outputs]):
                continue
            inputs = tuple(self.values.get(x, x) for x in node.inputs)
            known = Node(node.op, inputs, node.attributes, node.origins, node.outputs)
            with current().at(*node.origins):
                found = _transposed(known, given, [x in self._linear for x in node.inputs])
                accumulate(node.inputs, found)
        return [totals.get(x) for x in self._graph.inputs]


def _transposed(node: Node, cotangents: Tangents, linear: Sequence[bool]) -> Tangents:
    known = [None if is_ else x for x, is_ in zip(node.inputs, linear, strict=True)]
    if node.op is ops.cond and not linear[0]:
        return _cond(node, cotangents, known)
    if node.op is ops.scan:
        return _scan(node, cotangents, known)
    try:
        if node.op is ops.extension:
            found: Tangents = node["definition"].cotangents(node, cotangents, linear)
            return found
        return node.op.cotangents(node, present(cotangents)[0], linear)
    except NoRule:
        if node.op is not ops.extension or node["lowering"] is None:
            raise lacking(node, "transpose, which reverse mode needs", _FIX) from None
    return Linear(node["lowering"], known).pull(cotangents)


def _cond(node: Node, cotangents: Tangents, known: Sequence[Value | None]) -> Tangents:
    """Each branch gives a cotangent for each linear value that either reads."""
    wanted = {x: None for x, given in zip(node.inputs, known, strict=True) if given is None}

    def branch(graph: Graph, operands: Sequence[Value]) -> list[Value]:
        pairs = zip(cotangents, graph.outputs, strict=True)
        linear = Linear(graph, [None if x in wanted else x for x in operands])
        found = linear.pull([given and cut(given, y.shape) for given, y in pairs])
        terms = {x: [d for y, d in zip(operands, found, strict=True) if y is x] for x in wanted}
        return [or_zeros(_total(terms[x]), x) for x in wanted]

    then, otherwise = (partial(branch, *side) for side in branches(node, node.inputs))
    results = dict(zip(wanted, ops.cond(node.inputs[0], then, otherwise), strict=True))
    return [results.pop(x, None) for x in node.inputs]


def _total(terms: Tangents) -> Value | None:
    given = present(terms)
    return sum(given[1:], given[0]) if given else None


def _scan(node: Node, cotangents: Tangents, known: Sequence[Value | None]) -> Tangents:
    """The other way, with a running total for each linear value that every turn reads."""
    body, count = node["body"], node["carried"]
    carry, _, rest = ops.scan.split(node, node.inputs)
    _, sequences, constants = ops.scan.split(node, known)
    stacked, given = cotangents[count:], present(sequences)

    def turn(states: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        linear = Linear(body, [*[None] * count, *placed(rows, sequences), *constants])
        found = linear.pull([*states[:count], *placed(rows[len(given) :], stacked)])
        d_carry, d_rows, d_rest = ops.scan.split(node, list(map(or_zeros, found, body.inputs)))
        totals = map(Value.__add__, states[count:], _where_none(d_rest, constants))
        return [*d_carry, *totals], _where_none(d_rows, sequences)

    zeros = [or_zeros(None, x) for x in _where_none(rest, constants)]
    first = [*map(or_zeros, cotangents, carry), *zeros]
    last, made = ops.scan(
        turn, first, [*given, *present(stacked)], node["length"], not node["reverse"]
    )
    linear = [x is None for x in (*sequences, *constants)]
    return [*last[:count], *placed([*made, *last[count:]], linear)]


def _where_none(items: Sequence[Value], known: Sequence[Value | None]) -> list[Value]:
    return [item for item, given in zip(items, known, strict=True) if given is None]
