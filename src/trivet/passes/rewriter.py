"""Remakes a graph node by node, applying rules to each node as it is made.

A rule sees operands that are already rewritten, and the nodes that it makes are rewritten in
turn. So one pass is enough, and takes time in proportion to the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from trivet.ir.builder import Builder
from trivet.ir.graph import Contract, Graph, Node, TensorType, Value
from trivet.ops import Composite
from trivet.passes.patterns import Captures, Pattern

Result = Callable[..., Value | None]


@dataclass(frozen=True)
class Rule:
    head: Contract | type[Contract]
    pattern: Pattern | None
    result: Result

    def is_for(self, op: Contract) -> bool:
        return isinstance(op, self.head) if isinstance(self.head, type) else op is self.head

    def attempts(self, node: Node) -> Iterable[Captures]:
        return self.pattern.matches(node.output, {}) if self.pattern else [{}]


class Rules(list[Rule]):
    """A table of rules, tried in order."""

    def on(
        self, head: Contract | type[Contract], pattern: Pattern | None = None
    ) -> Callable[[Result], Result]:
        """Adds a rule for nodes of one op, or one class of ops, whose result fits `pattern`.

        The function takes the node and the captures, and gives a value to use instead, or None.
        """

        def register(result: Result) -> Result:
            self.append(Rule(head, pattern, result))
            return result

        return register


def rewrite(graph: Graph, *tables: Rules) -> Graph:
    with _Rewriter([rule for table in tables for rule in table]) as builder:
        values = {value: builder.input(value.type) for value in graph.inputs}
        for node in graph.nodes:
            attributes = {
                name: rewrite(item, *tables) if isinstance(item, Graph) else item
                for name, item in node.attributes.items()
            }
            builder.origins = node.origins
            result = node.output.type if len(node.outputs) == 1 else None
            made = builder.add(node.op, [values.get(x, x) for x in node.inputs], attributes, result)
            values.update(zip(node.outputs, made, strict=True))
        return builder.finish([values.get(value, value) for value in graph.outputs])


def decompose(graph: Graph, wanted: Callable[[Node], bool] = lambda node: True) -> Graph:
    """The graph with composites replaced by their decompositions."""
    rules = Rules()

    @rules.on(Composite)
    def expand(node: Node) -> Value | None:
        assert isinstance(node.op, Composite)
        return node.op.decompose(*node.inputs, **node.attributes) if wanted(node) else None

    return rewrite(graph, rules)


class _Rewriter(Builder):
    def __init__(self, rules: Sequence[Rule]) -> None:
        super().__init__()
        self._rules_for = cache(lambda op: [rule for rule in rules if rule.is_for(op)])
        self._replacements: dict[Value, Value] = {}

    def add(
        self,
        op: Contract,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        result: TensorType | None = None,
    ) -> tuple[Value, ...]:
        made = super().add(op, inputs, attributes, result)
        if len(made) != 1 or made[0].node is None:
            return made
        if made[0] not in self._replacements:
            self._replacements[made[0]] = self._apply(made[0].node)
        return (self._replacements[made[0]],)

    def _apply(self, node: Node) -> Value:
        for rule in self._rules_for(node.op):
            for captures in rule.attempts(node):
                if (result := rule.result(node, **captures)) is not None:
                    assert result.type == node.output.type, f"{rule.result} changed a type"
                    return result
        return node.output
