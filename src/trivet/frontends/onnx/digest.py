"""Hashes an ONNX model's structure. Names of nodes, documentation and metadata do not count."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from blake3 import blake3
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto


def digest(model: ModelProto) -> str:
    hasher = blake3()
    for part in _parts(model):
        data = part if isinstance(part, bytes) else repr(part).encode()
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


def _parts(model: ModelProto) -> Iterator[object]:
    yield sorted((str(entry.domain), entry.version) for entry in model.opset_import)
    for function in model.functions:
        yield function.SerializeToString()
    yield from _graph(model.graph)


def _graph(graph: GraphProto) -> Iterator[object]:
    yield [(x.name, x.type.SerializeToString()) for x in graph.input]
    yield [y.name for y in graph.output]
    for tensor in graph.initializer:
        yield tensor.SerializeToString()
    for sparse in graph.sparse_initializer:
        yield sparse.SerializeToString()
    yield from _nodes(graph.node)


def _nodes(nodes: Iterable[NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload, [*node.input], [*node.output]
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield attribute.name
                yield from _graph(attribute.g)
            else:
                yield attribute.SerializeToString()
