"""Makes ONNX models out of parts of another, to see the values inside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from trivet.frontends.onnx.source import OnnxSource, location_entries


def declared_as(name: str, item: Any) -> ValueInfoProto:
    """An input that takes this array, or this list of arrays."""
    if isinstance(item, list) and all(isinstance(x, np.ndarray) for x in item):
        code = _code(item[0].dtype) if item else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, code, None)
    array = np.asarray(item)
    return helper.make_tensor_value_info(name, _code(array.dtype), array.shape)


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and then the names that its graphs take from outside."""
    names = [*node.input, *(name for graph in _graphs(node) for name in captures(graph))]
    return list(dict.fromkeys(filter(None, names)))


def captures(graph: GraphProto) -> list[str]:
    own = {x.name for x in graph.input} | {tensor.name for tensor in graph.initializer}
    own |= {sparse.values.name for sparse in graph.sparse_initializer}
    own |= {name for node in graph.node for name in node.output}
    used = [*(name for node in graph.node for name in reads(node)), *(y.name for y in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in own]


def with_outputs(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """A copy that has these values as its only outputs."""
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(ValueInfoProto(name=name) for name in names)
    return copy


def excerpt(
    model: ModelProto, part: GraphProto, values: Mapping[str, Any]
) -> tuple[ModelProto, dict[str, Any]] | None:
    """A graph within the model's as a model, and its inputs. None if `values` cannot give them."""
    cut = ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    cut.functions.extend(model.functions)
    cut.graph.CopyFrom(part)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    feeds = {}
    for name in captures(part):
        if isinstance(values.get(name), np.ndarray | list):
            feeds[name] = values[name]
        elif name in weights:
            cut.graph.initializer.append(weights[name])
        else:
            return None
    cut.graph.input.extend(map(declared_as, feeds, feeds.values()))
    return cut, feeds


def gather_external(model: ModelProto, source: OnnxSource, folder: Path) -> None:
    """Copies the model's external data into a folder, and points the model at the copies."""
    copies: dict[str, str] = {}
    for entry in location_entries(model):
        if entry.value not in copies:
            copies[entry.value] = f"weights{len(copies)}"
            source.copy_external(entry.value, folder / copies[entry.value])
        entry.value = copies[entry.value]


def _code(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)


def _graphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
