"""Copies out what an ONNX model says of itself."""

from __future__ import annotations

from onnx import ModelProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto

from trivet.runtime.description import Declaration, Description


def describe(model: ModelProto) -> Description:
    """Judges nothing, so it takes any model that could be parsed."""
    graph = model.graph
    return Description(
        {x.name: _declaration(x) for x in graph.input},
        {y.name: _declaration(y) for y in graph.output},
        model.producer_name,
        model.domain,
        model.model_version if model.HasField("model_version") else None,
        model.doc_string,
        graph.name,
        graph.doc_string,
        {entry.key: entry.value for entry in model.metadata_props},
    )


def element_name(code: int) -> str | None:
    known = code != TensorProto.UNDEFINED and code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else None


def _declaration(declared: ValueInfoProto) -> Declaration:
    type = declared.type
    tensor = (type.optional_type.elem_type if type.HasField("optional_type") else type).tensor_type
    shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declaration(_spelled(type), shape)


def _axis(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param or None


def _spelled(type: TypeProto) -> str | None:
    match type.WhichOneof("value"):
        case "tensor_type":
            opening, inner = "tensor(", element_name(type.tensor_type.elem_type)
        case "sequence_type":
            opening, inner = "seq(", _spelled(type.sequence_type.elem_type)
        case "optional_type":
            opening, inner = "optional(", _spelled(type.optional_type.elem_type)
        case "map_type":
            opening = f"map({element_name(type.map_type.key_type)},"
            inner = _spelled(type.map_type.value_type)
        case _:
            return None
    return inner and f"{opening}{inner})"
