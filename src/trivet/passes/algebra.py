"""Rules that merge views and move work to smaller tensors. None changes a bit."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.ir.builder import emit
from trivet.ir.graph import Contract, Node, Role, Value
from trivet.passes.patterns import Capture, Op, uniform
from trivet.passes.rewriter import Rules

RULES = Rules()
_X = Capture("x")


def again(node: Node, operands: Sequence[Value], **changes: object) -> Value:
    """The same op on other operands."""
    return emit(node.op, *operands, **{**node.attributes, **changes})


@RULES.on(ops.reshape, Op(ops.reshape, Op(ops.reshape, _X)))
def two_reshapes(node: Node, x: Value) -> Value:
    return ops.reshape(x, node.output.shape)


@RULES.on(ops.transpose, Op(ops.transpose, Op(ops.transpose, _X)))
def two_transposes(node: Node, x: Value) -> Value:
    first = _producer(node)["order"]
    return ops.transpose(x, [first[axis] for axis in node["order"]])


@RULES.on(ops.broadcast, Op(ops.broadcast, Op(ops.broadcast, _X)))
def two_broadcasts(node: Node, x: Value) -> Value:
    return ops.broadcast(x, node["shape"], [node["axes"][a] for a in _producer(node)["axes"]])


@RULES.on(ops.transpose, Op(ops.transpose, Op(ops.broadcast, _X)))
def transposed_broadcast(node: Node, x: Value) -> Value:
    axes = [node["order"].index(axis) for axis in _producer(node)["axes"]]
    return ops.broadcast(x, node.output.shape, axes)


@RULES.on(ops.broadcast, Op(ops.broadcast, _X))
def broadcast_of_one_number(node: Node, x: Value) -> Value | None:
    number = uniform(x) if x.rank else None
    return None if number is None else ops.broadcast(ops.constant(number), node["shape"], ())


@RULES.on(ops.broadcast, Op(ops.broadcast, _X))
def broadcast_that_repeats_nothing(node: Node, x: Value) -> Value | None:
    plain = x.type.count == node.output.type.count and list(node["axes"]) == sorted(node["axes"])
    return ops.reshape(x, node["shape"]) if plain else None


@RULES.on(ops.multiply)
def times_one(node: Node) -> Value | None:
    orders = node.inputs, node.inputs[::-1]
    return next((x for x, factor in orders if uniform(factor) == 1), None)


@RULES.on(ops.negate, Op(ops.negate, Op(ops.negate, _X)))
def two_negations(node: Node, x: Value) -> Value:
    return x


@RULES.on(ops.add, Op(ops.add, _X, Op(ops.negate, Capture("y"))))
def plus_a_negation(node: Node, x: Value, y: Value) -> Value:
    return x - y


@RULES.on(Contract)
def elementwise_before_broadcast(node: Node) -> Value | None:
    if node.op.role is not Role.ELEMENTWISE:
        return None
    sources: list[tuple[Value, tuple[int, ...]]] = []
    for operand in node.inputs:
        if (number := uniform(operand)) is not None:
            sources.append((ops.constant(number), ()))
        elif spread := operand.made_by(ops.broadcast):
            sources.append((spread.inputs[0], spread["axes"]))
        else:
            return None
    kept = sorted({axis for _, axes in sources for axis in axes})
    if len(kept) == node.output.rank:
        return None
    shape = [node.output.shape[axis] for axis in kept]
    smaller = [ops.broadcast(x, shape, [kept.index(a) for a in axes]) for x, axes in sources]
    return ops.broadcast(again(node, smaller), node.output.shape, kept)


@RULES.on(Contract)
def elementwise_before_reshape(node: Node) -> Value | None:
    if node.op.role is not Role.ELEMENTWISE:
        return None
    numbers = [uniform(operand) for operand in node.inputs]
    varying = [x for x, number in zip(node.inputs, numbers, strict=True) if number is None]
    sources = {x: made.inputs[0] for x in varying if (made := x.made_by(ops.reshape))}
    shapes = {source.shape for source in sources.values()}
    if len(shapes) != 1 or not all(x in sources for x in varying):
        return None
    (shape,) = shapes
    operands = [
        sources[x] if number is None else ops.broadcast(ops.constant(number), shape, ())
        for x, number in zip(node.inputs, numbers, strict=True)
    ]
    return ops.reshape(again(node, operands), node.output.shape)


@RULES.on(ops.attention)
def attention_with_zero_bias(node: Node) -> Value | None:
    bias = [uniform(operand) for operand in node.inputs[3:]]
    return again(node, node.inputs[:3]) if bias and bias[0] is not None and bias[0] == 0 else None


def _producer(node: Node) -> Node:
    producer = node.inputs[0].node
    assert producer is not None
    return producer
