"""A group: the nodes that become one kernel, as a small graph of their own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Contract, Graph, Node, Role, TensorType, Value, map_dims
from trivet.ir.printer import format_constant, format_graph

LIGHT = (Role.VIEW, Role.ELEMENTWISE)
"""The roles of nodes that are computed wherever they are read."""
_MOST_STACKED = 3


def is_stack(node: Node) -> bool:
    """Whether it joins a few parts along a last axis of 1, which a kernel can take at once."""
    few = node.op is ops.concat and len(node.inputs) <= _MOST_STACKED
    return (
        few and node["axis"] == node.output.rank - 1 and node.output.shape[-1] == len(node.inputs)
    )


class Fused(Contract):
    """A node whose `body` is a group. Each operand is a buffer that the kernel reads."""

    role = Role.OPAQUE

    def infer(self, *operands: TensorType, body: Graph) -> TensorType:
        return body.outputs[0].type


fused = Fused("fused")


@dataclass(frozen=True)
class Group:
    """At most one anchor, with the light nodes that lead to it and that follow from it."""

    graph: Graph
    constants: frozenset[Value]
    """The inputs whose elements are known when the kernel is compiled."""

    @classmethod
    def of(cls, body: Graph, operands: Sequence[Value]) -> Group:
        pairs = zip(body.inputs, operands, strict=True)
        return cls(body, frozenset(inner for inner, outer in pairs if outer.array is not None))

    @property
    def output(self) -> Value:
        return self.graph.outputs[0]

    @property
    def only_reshapes(self) -> bool:
        """Whether its result has the very bytes of its one input."""
        return len(self.graph.inputs) == 1 and all(n.op is ops.reshape for n in self.graph.nodes)

    @cached_property
    def anchor(self) -> Node | None:
        return next((node for node in self.graph.nodes if node.op.role not in LIGHT), None)

    @cached_property
    def residuals(self) -> list[Value]:
        """The inputs that the epilogue reads whole, one element for each of the result."""
        after = {self.anchor.output} if self.anchor else set()
        found: dict[Value, None] = {}
        for node in self.graph.nodes:
            if not after.isdisjoint(node.inputs):
                after.add(node.output)
                found.update(dict.fromkeys(node.inputs))
        return [x for x in self.graph.inputs if x in found and x.shape == self.output.shape]

    @property
    def origins(self) -> tuple[str, ...]:
        """Equal broadcasts are merged, so one may bear the name of a node that is far away."""
        nodes = [node for node in self.graph.nodes if not node.op.expands] or self.graph.nodes
        return tuple(dict.fromkeys(name for node in nodes for name in node.origins))

    @cached_property
    def key(self) -> str:
        """Groups with equal keys can share one kernel, with their `symbols` for one another."""
        known = [value in self.constants for value in self.graph.inputs]
        places = {symbol.name: f"#{place}" for place, symbol in enumerate(self.symbols)}
        text = format_graph(self.graph, origins=False, constant=_exact)
        text = re.sub(r"\w+", lambda word: places.get(word[0], word[0]), text) if places else text
        return f"{known} {[(symbol.low, symbol.high) for symbol in self.symbols]}\n{text}"

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """In the order that they appear."""
        found: dict[Symbol, None] = {}

        def note(size: Dim) -> Dim:
            found.update(dict.fromkeys(dims.in_order(dims.symbols(size))))
            return size

        values = [*self.graph.inputs, *self.graph.outputs]
        for node in self.graph.nodes:
            values += node.inputs + node.outputs
            map_dims(node.attributes, note)
        for value in values:
            map_dims(value.shape, note)
            if value.literal is not None and value.array is None:
                map_dims(tuple(value.literal.flat), note)
        return tuple(found)


def make_fused(nodes: Sequence[Node], output: Value) -> tuple[Graph, tuple[Value, ...]]:
    """The graph of `nodes` alone, and the outside values that its inputs stand for.

    Both are in the order of a walk from `output`, so equal groups come out equal wherever they lay.
    """
    members = set(nodes)
    inside: dict[Value, Value] = {}
    operands: list[Value] = []
    copies: list[Node] = []

    def local(value: Value) -> Value:
        if value.literal is not None and (value.array is None or value.array.size == 1):
            return value
        if value in inside:
            return inside[value]
        inside[value] = twin = Value(value.type)
        if (node := value.node) is not None and node in members:
            inputs = tuple(map(local, node.inputs))
            twin.node = Node(node.op, inputs, node.attributes, node.origins, (twin,))
            copies.append(twin.node)
        else:
            operands.append(value)
        return twin

    result = local(output)
    return Graph(tuple(inside[x] for x in operands), tuple(copies), (result,)), tuple(operands)


def make_whole(node: Node) -> tuple[Graph, tuple[Value, ...]]:
    """Like `make_fused` of one node, with an input for each operand: a scalar or a repeat too."""
    inputs = tuple(Value(x.type) for x in node.inputs)
    twin = Node(node.op, inputs, node.attributes, node.origins)
    twin.outputs = (Value(node.output.type, twin),)
    return Graph(inputs, (twin,), twin.outputs), node.inputs


def _exact(value: Value) -> str:
    if value.array is None:
        return format_constant(value)
    return f"{value.type}({value.array.tobytes().hex()})"
