"""A model's inputs, outputs and metadata, as ONNX Runtime reports them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.runtime.executable import TensorSpec

if TYPE_CHECKING:
    from trivet.runtime.description import Description

_NO_VERSION = 2**63 - 1
_ELEMENTS = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn"),
    *("float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn"),
    *("float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"),
)
"""NumPy's names for ONNX's element types, in the order of their codes. onnx may not be there."""
_RENAMED = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    _axes: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list, which callers fill in. It is empty where there is no rank to tell."""
        return list(self._axes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(described: Description) -> ModelMetadata:
    return ModelMetadata(
        described.producer,
        described.graph_name,
        described.graph_doc,
        described.domain,
        described.doc,
        _NO_VERSION if described.version is None else described.version,
        dict(described.properties),
    )


def input_arg(spec: TensorSpec, described: Description, sizes: Mapping[str, int]) -> NodeArg:
    declared = described.inputs[spec.name]
    axes = (sizes.get(n, n) if isinstance(n, str) else n for n in declared.shape or ())
    return NodeArg(spec.name, declared.type or type_name(spec.dtype), tuple(axes))


def output_arg(built: TensorSpec, described: Description, sizes: Mapping[str, int]) -> NodeArg:
    """As declared, with the gaps filled in from the graph."""
    declared = described.outputs[built.name]
    names = {n for x in described.inputs.values() for n in x.shape or ()}
    found = (built.shape or ()) if built.kind == "tensor" else ()
    axes = [n if isinstance(n, int) or n in names else None for n in found]
    if declared.shape is not None:
        fillers = axes if len(axes) == len(declared.shape) else declared.shape
        axes = [m if n is None else n for n, m in zip(declared.shape, fillers, strict=True)]
    type = declared.type or type_name(built.dtype, listed=built.kind == "sequence")
    return NodeArg(
        built.name, type, tuple(sizes.get(n, n) if isinstance(n, str) else n for n in axes)
    )


def element_code(dtype: np.dtype[Any]) -> int:
    name = "object" if dtype.kind in "SU" else dtype.name
    if name not in _ELEMENTS:
        raise ValueError(f"ONNX has no element type for {dtype}")
    return _ELEMENTS.index(name) + 1


def type_name(dtype: np.dtype[Any], listed: bool = False) -> str:
    name = _ELEMENTS[element_code(dtype) - 1]
    tensor = f"tensor({_RENAMED.get(name, name.replace('_', ''))})"
    return f"seq({tensor})" if listed else tensor
