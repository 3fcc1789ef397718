"""Forward-mode derivatives: a graph is replayed, and each node is followed by its tangent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.graph import Graph, Node, NoRule, Role, Tangents, Value
from trivet.ops.views import or_zeros
from trivet.transforms import loops
from trivet.transforms.replay import (
    Lacking,
    again,
    branches,
    inner_graph,
    over_operands,
    placed,
    present,
    replay,
    settled,
    shaped,
)

Pushed = tuple[Sequence[Value], Tangents]
"""Results, and their tangents."""
_FIX = "pass its result through trivet.stop_gradient, or compute it another way."


@dataclass(frozen=True)
class Forward:
    separate: bool = False
    """Whether no node may mix results and tangents, so that the tangents can be transposed.

    A loop then keeps its history, for a second loop that computes the tangents alone.
    """

    def push(
        self,
        graph: Graph,
        inputs: Sequence[Value],
        tangents: Tangents,
        saved: Mapping[Value, Value] | None = None,
        wanted: int | None = None,
    ) -> Pushed:
        """`saved` has values of the graph that need not be computed again.

        With `wanted`, only the tangents of so many of the first results can be relied on.
        """
        values = dict(zip(graph.inputs, inputs, strict=True))
        changes = dict(zip(graph.inputs, tangents, strict=True))
        felt = _felt(graph, graph.outputs[:wanted])
        for node in graph.nodes:
            made = again(node, [values.get(x, x) for x in node.inputs])
            if saved and node.outputs and node.outputs[0] in saved:
                made.outputs = (saved[node.output],)
            results: Sequence[Value] = made.outputs
            given = [changes.get(x) for x in node.inputs]
            if any(given) and node in felt:
                with current().at(*node.origins):
                    results, found = self._node(made, given)
                    changes.update(zip(node.outputs, map(shaped, found, results), strict=True))
            values.update(zip(node.outputs, results, strict=True))
        return [values.get(y, y) for y in graph.outputs], [changes.get(y) for y in graph.outputs]

    def _node(self, node: Node, tangents: Tangents) -> Pushed:
        rules = {ops.cond: self._cond, ops.scan: self._scan, ops.while_loop: self._while}
        try:
            if node.op in rules:
                return rules[node.op](node, tangents)
            if node.op is ops.extension:
                return node.outputs, node["definition"].tangents(node, tangents)
            return node.outputs, [node.op.tangent(node, tangents)]
        except NoRule:
            if (graph := inner_graph(node)) is None:
                raise Lacking(node, "derivative", _FIX) from None
        return self.push(graph, node.inputs, tangents)

    def _moved(self, graph: Graph, moving: Sequence[object]) -> list[bool]:
        """Which results have a tangent if these inputs do."""
        with current().nested() as inner:
            inputs = [inner.input(x.type) for x in graph.inputs]
            tangents = [x if moves else None for x, moves in zip(inputs, moving, strict=True)]
            return list(map(bool, self.push(graph, inputs, tangents)[1]))

    def _cond(self, node: Node, tangents: Tangents) -> Pushed:
        """A second `cond` gives the tangents, and works out again what they need."""
        sides = list(zip(branches(node, node.inputs), branches(node, tangents), strict=True))
        moving = list(map(any, zip(*(self._moved(*side) for _, side in sides), strict=True)))

        def branch(graph: Graph, inputs: Sequence[Value], given: Tangents) -> list[Value]:
            found = self.push(graph, inputs, given)[1]
            return _filled(list(map(shaped, found, node.outputs)), node.outputs, moving)

        then, otherwise = (partial(branch, *side, given) for side, (_, given) in sides)
        return node.outputs, placed(ops.cond(node.inputs[0], then, otherwise), moving)

    def _scan(self, node: Node, tangents: Tangents) -> Pushed:
        body, count, loop = node["body"], node["carried"], (node["length"], node["reverse"])
        carry, sequences, rest = ops.scan.split(node, node.inputs)
        d_carry, d_sequences, d_rest = ops.scan.split(node, tangents)

        def after(flags: list[bool]) -> list[bool]:
            return self._moved(body, [*flags, *d_sequences, *d_rest])

        moving = settled(list(map(bool, d_carry)), lambda flags: after(flags)[:count])
        stacked, first = after(moving)[count:], _filled(d_carry, carry, moving)

        def turn(
            inputs: Sequence[Value], changes: Sequence[Value], saved: Mapping[Value, Value]
        ) -> tuple[Sequence[Value], list[Value]]:
            given = [*placed(changes, [*moving, *d_sequences]), *d_rest]
            results, found = self.push(body, [*inputs, *rest], given, saved)
            return results, _filled(found, results, [*moving, *stacked])

        def both(states: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            inputs, split = [*states[:count], *rows[: len(sequences)]], len(first)
            results, found = turn(inputs, [*states[count:], *rows[len(sequences) :]], {})
            return [*results[:count], *found[:split]], [*results[count:], *found[split:]]

        if not self.separate:
            last, made = ops.scan(
                both, [*carry, *first], [*sequences, *present(d_sequences)], *loop
            )
            changes = [*last[count:], *made[len(stacked) :]]
            return [*last[:count], *made[: len(stacked)]], placed(changes, [*moving, *stacked])

        kept = _costly(body, count)
        keeping = replace(body, outputs=(*body.outputs, *kept, *body.inputs[:count]))

        def primal(
            states: Sequence[Value], rows: Sequence[Value]
        ) -> tuple[list[Value], list[Value]]:
            results = replay(keeping, [*states, *rows, *rest])
            return results[:count], results[count:]

        def linear(
            states: Sequence[Value], rows: Sequence[Value]
        ) -> tuple[list[Value], list[Value]]:
            start, end = len(kept), len(kept) + count + len(sequences)
            saved = dict(zip(kept, rows, strict=False))
            _, found = turn(rows[start:end], [*states, *rows[end:]], saved)
            return found[: len(first)], found[len(first) :]

        last, made = ops.scan(primal, carry, sequences, *loop)
        history = [*made[len(stacked) :], *sequences, *present(d_sequences)]
        d_last, d_made = ops.scan(linear, first, history, *loop)
        return [*last, *made[: len(stacked)]], placed([*d_last, *d_made], [*moving, *stacked])

    def _while(self, node: Node, tangents: Tangents) -> Pushed:
        if node["binds"]:
            return self.push(over_operands(node, loops.steadied), node.inputs, tangents)
        if self.separate:
            return self._scan(loops.counted(node), tangents[1:])
        body, count, (flag, state, rest) = node["body"], len(node.outputs), loops.split(node)
        d_state, d_rest = tangents[1 : count + 1], tangents[count + 1 :]
        moving = settled(
            list(map(bool, d_state)), lambda flags: self._moved(body, [*flags, *d_rest])[1:]
        )

        def turn(*states: Value) -> list[Value]:
            given = [*placed(states[count:], moving), *d_rest]
            results, found = self.push(body, [*states[:count], *rest], given)
            return [*results, *_filled(list(map(shaped, found[1:], state)), state, moving)]

        last = ops.while_loop(flag, turn, *state, *_filled(d_state, state, moving))
        return last[:count], placed(last[count:], moving)


def _felt(graph: Graph, outputs: Sequence[Value]) -> set[Node]:
    """The nodes through which a change can reach these outputs. The others need no rule."""
    reached, nodes = set(outputs), set()
    for node in reversed(graph.nodes):
        if node.op is not ops.stop_gradient and any(
            y in reached and y.dtype.is_float for y in node.outputs
        ):
            nodes.add(node)
            reached.update(node.inputs)
    return nodes


def _filled(tangents: Tangents, like: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    return [or_zeros(d, x) for d, x, keep in zip(tangents, like, wanted, strict=True) if keep]


def _costly(body: Graph, carried: int) -> list[Value]:
    """The values of a loop's body that are better kept from each turn than computed again.

    Those are products, and what is picked from the state, all of which would be kept otherwise.
    """
    state, bound, kept = set(body.inputs[:carried]), body.bound, []
    for node in body.nodes:
        of_state = not state.isdisjoint(node.inputs[:1])
        if of_state and node.op in (ops.scatter, ops.update):
            state.add(node.output)
        elif node.op.role is Role.CONTRACTION or (of_state and node.op in (ops.gather, ops.slice)):
            kept.append(node.output)
    return [y for y in kept if not dims.symbols(*y.shape) & bound]
