"""Other forms of a `while`, for the transforms that cannot take it as it stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Node, Value
from trivet.ops.control import bound_sizes
from trivet.ops.joins import resized
from trivet.ops.views import cut
from trivet.transforms.replay import renamed, replay


def split(node: Node) -> tuple[Value, Sequence[Value], Sequence[Value]]:
    """The flag, the first state, and what the body only reads."""
    end = 1 + len(node.outputs)
    return node.inputs[0], node.inputs[1:end], node.inputs[end:]


def counted(node: Node) -> Node:
    """As a scan, whose length a run of the loop finds."""
    body, (flag, first, rest) = node["body"], split(node)

    def turn(turns: Value, *state: Value) -> list[Value]:
        again, *after = replay(body, [*state, *rest])
        return [again, turns + 1, *after]

    turns, *_ = ops.while_loop(flag, turn, ops.constant(0, dtypes.i64), *first)
    attributes = {"body": replace(body, outputs=body.outputs[1:]), "length": ops.bind(turns)}
    counts = {"carried": len(first), "scanned": 0, "reverse": False}
    return Node(ops.scan, (*first, *rest), attributes | counts, node.origins, node.outputs)


def steadied(node: Node) -> list[Value]:
    """The results of a loop whose state changes size, by one that holds it padded to its largest.

    The loop itself must come first, to give the results their sizes.
    """
    body, binds, (flag, first, rest) = node["body"], node["binds"], split(node)
    declared = body.inputs[: len(first)]

    def sizes_of(state: Sequence[Value]) -> Mapping[Symbol, Dim]:
        return bound_sizes(binds, declared, [x.shape for x in state])

    def written(state: Sequence[Value]) -> Value:
        return current().dims([sizes_of(state)[symbol] for symbol in binds])

    def read(sizes: Value) -> Mapping[Symbol, Dim]:
        return {symbol: ops.bind(ops.narrow(sizes, 0, n, 1)) for n, symbol in enumerate(binds)}

    def sized(state: Sequence[Value], sizes: Mapping[Symbol, Dim]) -> list[Value]:
        shapes = ([dims.substitute(n, sizes) for n in x.shape] for x in declared)
        return list(map(resized, state, shapes))

    def measure(most: Value, *state: Value) -> list[Value]:
        again, *after = replay(renamed(body, sizes_of(state)), [*state, *rest])
        return [again, ops.maximum(most, written(after)), *after]

    largest = read(ops.while_loop(flag, measure, written(first), *first)[0])

    def turn(sizes: Value, *held: Value) -> list[Value]:
        now = read(sizes)
        again, *after = replay(renamed(body, now), [*sized(held, now), *rest])
        return [again, written(after), *sized(after, largest)]

    last = ops.while_loop(flag, turn, written(first), *sized(first, largest))[1:]
    return [cut(x, y.shape) for x, y in zip(last, node.outputs, strict=True)]
