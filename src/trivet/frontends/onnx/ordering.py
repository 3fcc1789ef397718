"""Puts a graph's nodes in an order in which they can be built."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from onnx import AttributeProto, NodeProto


def in_order(nodes: Sequence[NodeProto]) -> Iterator[tuple[int, NodeProto]]:
    """The nodes in the file's order, except that each waits for what it reads. Cycles come last."""
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    readers: dict[int, list[int]] = {}
    waiting: Counter[int] = Counter()
    for position, node in enumerate(nodes):
        for producer in {producers[name] for name in _reads(node) if name in producers}:
            readers.setdefault(producer, []).append(position)
            waiting[position] += 1
    ready = [position for position in range(len(nodes)) if not waiting[position]]
    while ready:
        position = heapq.heappop(ready)
        yield position, nodes[position]
        for reader in readers.get(position, ()):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    yield from ((position, nodes[position]) for position in sorted(+waiting))


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and the names that its graphs take from outside."""
    names = set(node.input)
    for graph in (a.g for a in node.attribute if a.type == AttributeProto.GRAPH):
        used = {output.name for output in graph.output}.union(*map(_reads, graph.node))
        own = {x.name for x in graph.input} | {tensor.name for tensor in graph.initializer}
        names |= used - own.union(*(inner.output for inner in graph.node))
    return names
