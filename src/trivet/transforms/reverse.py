"""Reverse-mode derivatives: the tangents of forward mode are linear, and are transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

from trivet import ops
from trivet.ir.builder import current
from trivet.ir.graph import Graph, Node, NoRule, Tangents, Value
from trivet.ops.views import or_zeros, summed
from trivet.transforms.forward import Forward
from trivet.transforms.replay import Lacking, again, branches, on, placed, present, shaped, staged

_FIX = "write derivative rules that are linear in the tangents, or give this op a transpose."


def linearize(
    graph: Graph, inputs: Sequence[Value], moving: Sequence[bool], wanted: int | None = None
) -> tuple[list[Value], Callable[[Tangents], Tangents]]:
    """The results, and a function from their cotangents to those of the inputs that move.

    With `wanted`, it takes the cotangents of only so many of the first results.
    """

    def both(*tangents: Value) -> list[Value]:
        given = placed(tangents, moving)
        results, found = Forward(separate=True).push(graph, inputs, given, wanted=wanted)
        return [*results, *map(or_zeros, found[:wanted], results)]

    types = [x.type for x in compress(inputs, moving)]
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

    def pull(self, cotangents: Tangents, so_far: Tangents = ()) -> Tangents:
        """Those of the inputs, for those of the outputs. They are added to any found `so_far`."""
        totals = dict(zip(self._graph.inputs, so_far, strict=False))

        def accumulate(values: Sequence[Value], terms: Tangents) -> None:
            for value, term in zip(values, terms, strict=True):
                if value in self._linear:
                    totals[value] = _plus(totals.get(value), shaped(term, value))

        accumulate(self._graph.outputs, cotangents)
        for node in reversed(self._nodes):
            if any(given := [totals.pop(y, None) for y in node.outputs]):
                known = on(node, (self.values.get(x, x) for x in node.inputs))
                with current().at(*node.origins):
                    found = _transposed(known, given, [x in self._linear for x in node.inputs])
                    accumulate(node.inputs, found)
        return [totals.get(x) for x in self._graph.inputs]


def _plus(total: Value | None, term: Value | None) -> Value | None:
    """A few elements among zeros are added in place, so a loop that reads rows stays linear."""
    node = term and term.made_by(ops.scatter)
    if total and node and node["by"] is ops.SUM and _is_zeros(node.inputs[0]):
        return ops.scatter(total, node.inputs[1], node.inputs[2:], node["axes"], ops.SUM)
    return summed([total, term])


def _is_zeros(x: Value) -> bool:
    array = (made.inputs[0] if (made := x.made_by(ops.broadcast)) else x).array
    return array is not None and not array.any()


def _transposed(node: Node, cotangents: Tangents, linear: Sequence[bool]) -> Tangents:
    known = [None if is_ else x for x, is_ in zip(node.inputs, linear, strict=True)]
    if node.op is ops.cond and not linear[0] and not node["binds"]:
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
            raise Lacking(node, "transpose for reverse mode", _FIX) from None
    return Linear(node["lowering"], known).pull(cotangents)


def _cond(node: Node, cotangents: Tangents, known: Sequence[Value | None]) -> Tangents:
    """Each branch gives a cotangent for each linear value that either reads."""
    wanted = {x: None for x, given in zip(node.inputs, known, strict=True) if given is None}

    def branch(graph: Graph, operands: Sequence[Value]) -> list[Value]:
        found = Linear(graph, [None if x in wanted else x for x in operands]).pull(cotangents)
        terms = {x: [d for y, d in zip(operands, found, strict=True) if y is x] for x in wanted}
        return [or_zeros(summed(terms[x]), x) for x in wanted]

    then, otherwise = (partial(branch, *side) for side in branches(node, node.inputs))
    results = dict(zip(wanted, ops.cond(node.inputs[0], then, otherwise), strict=True))
    return [results.pop(x, None) for x in node.inputs]


def _scan(node: Node, cotangents: Tangents, known: Sequence[Value | None]) -> Tangents:
    """The other way, with a running total for each linear value that every turn reads."""
    body, count = node["body"], node["carried"]
    carry, _, rest = ops.scan.split(node, node.inputs)
    _, sequences, constants = ops.scan.split(node, known)
    stacked, given = cotangents[count:], present(sequences)
    stacking, summing = ([x is None for x in some] for some in (sequences, constants))

    def turn(states: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        linear = Linear(body, [*[None] * count, *placed(rows, sequences), *constants])
        so_far = [*[None] * (count + len(sequences)), *placed(states[count:], summing)]
        found = linear.pull([*states[:count], *placed(rows[len(given) :], stacked)], so_far)
        d_carry, d_rows, totals = ops.scan.split(node, list(map(or_zeros, found, body.inputs)))
        return [*d_carry, *compress(totals, summing)], list(compress(d_rows, stacking))

    zeros = [or_zeros(None, x) for x in compress(rest, summing)]
    first = [*map(or_zeros, cotangents, carry), *zeros]
    last, made = ops.scan(
        turn, first, [*given, *present(stacked)], node["length"], not node["reverse"]
    )
    return [*last[:count], *placed(made, stacking), *placed(last[count:], summing)]
