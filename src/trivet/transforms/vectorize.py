"""Replays a graph for many cases at once, along a new first axis of some of its inputs.

What has no rule for that is done in a loop over the cases, which gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.builder import current, define
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Graph, Node, NoRule, Role, TensorType, Value
from trivet.ops.control import bound_sizes
from trivet.ops.views import all_mapped, cut
from trivet.transforms.replay import (
    again,
    branches,
    inner_graph,
    on,
    over_operands,
    placed,
    renamed,
    replay,
    settled,
)

Flags = Sequence[bool]
Cases = tuple[Sequence[Value], Flags]
"""Values, and which of them have the axis of cases."""


class _SizesDiffer(Exception):
    """A size comes from data that differs between the cases."""


@dataclass(frozen=True)
class Vectorizer:
    size: Dim

    def map(self, graph: Graph, inputs: Sequence[Value], mapped: Flags) -> list[Value]:
        """The results, each with the axis of cases."""
        return self._all(*self.cases(graph, inputs, mapped))

    def cases(self, graph: Graph, inputs: Sequence[Value], mapped: Flags) -> Cases:
        """The results. Those that no mapped input reaches may lack the axis."""
        try:
            with current().nested() as trial:
                results, flags = self._graph(graph, inputs, mapped)
                whole = trial.finish(results)
        except _SizesDiffer:
            return self._loop(graph, inputs, mapped), [True] * len(graph.outputs)
        return replay(whole, list(trial.captured)), flags

    def _all(self, values: Sequence[Value], mapped: Flags) -> list[Value]:
        return all_mapped(values, mapped, self.size)

    def _those(self, cases: Cases, wanted: Flags) -> list[Value]:
        """With the axis on each value that is wanted to have it."""
        values, mapped = cases
        return self._all(values, [has or not w for has, w in zip(mapped, wanted, strict=True)])

    def _shaped(self, y: Value, one: Value, mapped: bool) -> Value:
        """With the very sizes that later nodes expect, since two formulas for one may differ."""
        return cut(y, (self.size, *one.shape) if mapped else one.shape)

    def _graph(self, graph: Graph, inputs: Sequence[Value], mapped: Flags) -> Cases:
        values = dict(zip(graph.inputs, inputs, strict=True))
        varying = {x for x, has in zip(graph.inputs, mapped, strict=True) if has}
        for node in graph.nodes:
            operands = tuple(values.get(x, x) for x in node.inputs)
            flags: Flags = [x in varying for x in node.inputs]
            if any(flags):
                with current().at(*node.origins):
                    results, flags = self._node(node, operands, flags)
                    results = list(map(self._shaped, results, node.outputs, flags))
                varying.update(y for y, has in zip(node.outputs, flags, strict=True) if has)
            else:
                results = again(node, operands).outputs
            values.update(zip(node.outputs, results, strict=True))
        return [values.get(y, y) for y in graph.outputs], [y in varying for y in graph.outputs]

    def _node(self, source: Node, operands: tuple[Value, ...], mapped: Flags) -> Cases:
        try:
            return self._by_rule(on(source, operands), mapped)
        except (NoRule, _SizesDiffer):
            if source.attributes.get("binds"):
                raise _SizesDiffer from None
        every = [True] * len(source.outputs)
        if (graph := inner_graph(source)) is not None:
            return self.map(graph, operands, mapped), every
        alone = over_operands(source, lambda node: again(node, node.inputs).outputs)
        return self._loop(alone, operands, mapped), every

    def _by_rule(self, node: Node, mapped: Flags) -> Cases:
        if node.op is ops.extension:
            return node["definition"].batched(node, mapped, self.size), [True] * len(node.outputs)
        rules = {ops.cond: self._cond, ops.scan: self._scan, ops.while_loop: self._while}
        if node.op not in rules:
            return [node.op.batched(node, mapped, self.size)], [True]
        results, flags = rules[node.op](node, mapped)
        for symbol, size in _bound(node, results, flags).items():
            current().add(define, (), {"binds": (symbol,), "size": size})
        return results, flags

    def _loop(self, graph: Graph, inputs: Sequence[Value], mapped: Flags) -> list[Value]:
        def turn(_: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            pairs = zip(placed(rows, mapped), inputs, strict=True)
            return [], replay(graph, [row or x for row, x in pairs])

        sequences = [x for x, has in zip(inputs, mapped, strict=True) if has]
        return list(ops.scan(turn, [], sequences, self.size)[1])

    def _varying(self, graph: Graph, mapped: Flags) -> Flags:
        """Which results differ between the cases if these inputs do."""
        with current().nested() as inner:
            inputs = [
                inner.input(TensorType(x.dtype, (self.size, *x.shape)) if has else x.type)
                for x, has in zip(graph.inputs, mapped, strict=True)
            ]
            return self._graph(graph, inputs, mapped)[1]

    def _cond(self, node: Node, mapped: Flags) -> Cases:
        def branch(graph: Graph, inputs: Sequence[Value], flags: Flags) -> list[Value]:
            return self._all(*self._graph(graph, inputs, flags))

        sides = zip(branches(node, node.inputs), branches(node, mapped), strict=True)
        then, otherwise = (partial(branch, *side, flags) for side, (_, flags) in sides)
        flag, every = node.inputs[0], [True] * len(node.outputs)
        if not mapped[0]:
            return ops.cond(flag, then, otherwise), every
        _check_harmless(node)
        return [_chosen(flag, *pair) for pair in zip(then(), otherwise(), strict=True)], every

    def _scan(self, node: Node, mapped: Flags) -> Cases:
        body, count = node["body"], node["carried"]
        carry, sequences, rest = ops.scan.split(node, node.inputs)
        first, scanned, others = ops.scan.split(node, mapped)

        def after(flags: Flags) -> Flags:
            return self._varying(body, [*flags, *scanned, *others])

        varying = settled(first, lambda flags: after(flags)[:count])
        stacked = after(varying)[count:]

        def turn(states: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            cases = self._graph(body, [*states, *rows, *rest], [*varying, *scanned, *others])
            results = self._those(cases, [*varying, *stacked])
            return results[:count], results[count:]

        start, rows = self._those((carry, first), varying), _swapped(sequences, scanned)
        last, made = ops.scan(turn, start, rows, node["length"], node["reverse"])
        return [*last, *_swapped(made, stacked)], [*varying, *stacked]

    def _while(self, node: Node, mapped: Flags) -> Cases:
        body, end = node["body"], len(node.outputs) + 1
        rest, others = node.inputs[end:], mapped[end:]
        varying = settled(mapped[:end], lambda flags: self._varying(body, [*flags[1:], *others]))
        if varying[0]:
            _check_harmless(node)
            varying = [True] * end

        def turn(*state: Value) -> list[Value]:
            sized = renamed(body, sizes) if (sizes := _bound(node, state, varying[1:])) else body
            return self._those(
                self._graph(sized, [*state, *rest], [*varying[1:], *others]), varying
            )

        def masked(*before: Value) -> list[Value]:
            """A case that has ended keeps its state, until they all have."""
            pairs = zip(turn(*before[1:]), before, strict=True)
            after = [_chosen(before[0], *pair) for pair in pairs]
            return [_any(after[0]), *after]

        flag, *start = self._those((node.inputs[:end], mapped[:end]), varying)
        if varying[0]:
            return ops.while_loop(_any(flag), masked, flag, *start)[1:], varying[1:]
        return ops.while_loop(flag, turn, *start), varying[1:]


def _bound(node: Node, values: Sequence[Value], mapped: Flags) -> dict[Symbol, Dim]:
    """What the symbols in a node's results are, where these values stand for those."""
    shapes = [y.shape[1:] if has else y.shape for y, has in zip(values, mapped, strict=True)]
    return bound_sizes(node.attributes.get("binds", ()), node.outputs, shapes)


def _check_harmless(node: Node) -> None:
    """Code that some cases do not ask for may be run for them only if it cannot fail or hang."""
    if node["binds"]:
        raise _SizesDiffer
    for inner in (inner for graph in node.graphs for inner in graph.walk()):
        checks = inner.op in (ops.gather, ops.scatter)
        if checks or (inner.op.role is Role.CONTROL and inner.op not in (ops.cond, ops.scan)):
            raise NoRule


def _chosen(flags: Value, a: Value, b: Value) -> Value:
    return ops.select(ops.broadcast(flags, a.shape, [0]), a, b)


def _any(flags: Value) -> Value:
    return ops.less(0, ops.reduce(ops.convert(flags, dtypes.i32), ops.MAX, [0]))


def _swapped(values: Sequence[Value], mapped: Flags) -> list[Value]:
    """With the axes of cases and of turns exchanged."""
    return [ops.move_axis(x, 0, 1) if has else x for x, has in zip(values, mapped, strict=True)]
