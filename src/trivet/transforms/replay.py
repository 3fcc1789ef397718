"""Adds a finished graph's nodes to the open graph, on other inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.ir import constants, dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Graph, Node, Tangents, TensorType, Value, map_dims
from trivet.ops.views import cut

_T = TypeVar("_T")
_Tracked = TypeVar("_Tracked", Value, Node)


class Lacking(UnsupportedError):
    """A transform has come to a node that has no rule for it."""

    def __init__(self, node: Node, rule: str, fix: str) -> None:
        name = node["definition"].name if node.op is ops.extension else node.op.name
        self.what, self.fix = f"{name} has no {rule}, and is used at {node.origin}", fix
        super().__init__(f"{self.what}.\nFix: {fix}")


def again(node: Node, inputs: Sequence[Value]) -> Node:
    """The node on operands of the same types. It stands for one that may have been folded away."""
    builder, result = current(), node.output.type if len(node.outputs) == 1 else None
    with builder.at(*node.origins):
        outputs = builder.add(node.op, inputs, node.attributes, result)
    return Node(node.op, tuple(inputs), node.attributes, node.origins, outputs)


def on(node: Node, inputs: Iterable[Value]) -> Node:
    """What a rule is shown: the node with other operands, and the types of its old results."""
    return Node(node.op, tuple(inputs), node.attributes, node.origins, node.outputs)


def replay(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        made = again(node, [values.get(x, x) for x in node.inputs])
        values.update(zip(node.outputs, made.outputs, strict=True))
    return [values.get(y, y) for y in graph.outputs]


def staged(
    build: Callable[..., Sequence[Value]], types: Iterable[TensorType]
) -> tuple[Graph, list[Value]]:
    """A function as a graph, and the values around it that its further inputs stand for."""
    with current().nested() as inner:
        graph = inner.finish(build(*map(inner.input, types)))
    return graph, list(inner.captured)


def inner_graph(node: Node) -> Graph | None:
    """The graph that defines a composite or an extension, over the same operands."""
    if isinstance(op := node.op, ops.Composite):
        return over_operands(node, lambda new: [op.decompose(*new.inputs, **new.attributes)])
    return node["lowering"] if op is ops.extension else None


def over_operands(node: Node, build: Callable[[Node], Sequence[Value]]) -> Graph:
    """A graph with an input for each operand. `build` is shown the node on those inputs."""
    return staged(lambda *inputs: build(on(node, inputs)), [x.type for x in node.inputs])[0]


def branches(node: Node, items: Sequence[_T]) -> list[tuple[Graph, Sequence[_T]]]:
    """Each graph of a `cond`, with those of the items for its operands that belong to it."""
    split = 1 + len(node["then"].inputs)
    return [(node["then"], items[1:split]), (node["otherwise"], items[split:])]


def present(items: Iterable[Value | None]) -> list[Value]:
    return [item for item in items if item is not None]


def placed(items: Iterable[Value | None], where: Iterable[object]) -> Tangents:
    """The inverse of `present`: an item for each place that is true, and None for the others."""
    given = iter(items)
    return [next(given) if wanted else None for wanted in where]


def shaped(change: Value | None, like: Value) -> Value | None:
    """With the very shape of a value, since two formulas for one size may differ."""
    return change and cut(change, like.shape)


def settled(flags: Sequence[bool], turn: Callable[[list[bool]], Iterable[bool]]) -> list[bool]:
    """Which of a loop's states have some property after any number of turns.

    `turn` tells which have it after one, by building that turn in a graph that is thrown away.
    """
    while True:
        with current().nested():
            after = [a or b for a, b in zip(flags, turn(list(flags)), strict=True)]
        if after == flags:
            return after
        flags = after


def renamed(graph: Graph, symbols: Mapping[Symbol, Dim]) -> Graph:
    """A copy in which dims stand in place of some symbols, for use in the open graph."""
    values: dict[Value, Value] = {}
    builder = current()

    def change(size: Dim) -> Dim:
        return builder.resolve(dims.substitute(size, symbols))

    def tracked(item: _Tracked) -> _Tracked:
        assert builder.sizes is not None
        builder.sizes.track(item)
        return item

    def define(value: Value, node: Node | None = None) -> Value:
        values[value] = Value(TensorType(value.dtype, tuple(map(change, value.shape))), node)
        return tracked(values[value])

    def use(value: Value) -> Value:
        if value.literal is None:
            return values[value]
        return value if value.array is not None else tracked(constants.map_literal(value, change))

    inputs, nodes = tuple(map(define, graph.inputs)), []
    for node in graph.nodes:
        attributes = {
            name: renamed(item, symbols) if isinstance(item, Graph) else map_dims(item, change)
            for name, item in node.attributes.items()
        }
        copy = Node(node.op, tuple(map(use, node.inputs)), attributes, node.origins)
        nodes.append(tracked(copy))
        copy.outputs = tuple(define(y, copy) for y in node.outputs)
    return Graph(inputs, tuple(nodes), tuple(map(use, graph.outputs)))
