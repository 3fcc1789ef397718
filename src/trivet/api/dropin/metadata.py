"""A model's inputs, outputs and metadata, as ONNX Runtime reports them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.runtime.executable import TensorSpec

if TYPE_CHECKING:
    from trivet.frontends.onnx.description import Declaration, Description

_NO_VERSION = 2**63 - 1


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


def input_arg(name: str, declared: Declaration, sizes: Mapping[str, int]) -> NodeArg:
    axes = (sizes.get(n, n) if isinstance(n, str) else n for n in declared.shape or ())
    return NodeArg(name, declared.type or "", tuple(axes))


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
    import onnx

    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def type_name(dtype: np.dtype[Any], listed: bool = False) -> str:
    from trivet.frontends.onnx.description import element_name

    tensor = f"tensor({element_name(element_code(dtype))})"
    return f"seq({tensor})" if listed else tensor
