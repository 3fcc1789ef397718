"""The inputs and outputs that a model declares, and the graph's own inputs for them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from trivet import ops
from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.onnx.tensors import dtype_of
from trivet.frontends.onnx.values import Absent, Item, Maps, Strings, TensorList
from trivet.ir import dtypes
from trivet.ir.builder import MOST_AXES, current
from trivet.ir.graph import NeedsCall, Parameter, TensorType, Value
from trivet.ir.sizes import LARGEST, Sizes
from trivet.runtime.executable import TensorSpec

_OBJECT = np.dtype(object)
_NO_NAMES = ("", "?", "-1", "None")


def spec_of(declared: ValueInfoProto) -> TensorSpec:
    if not isinstance(declared.name, str):
        raise ModelError("its name is not UTF-8")
    return _spec(declared.name, declared.type)


def hinted(declared: ValueInfoProto) -> TensorSpec:
    """An output as declared. Exporters leave these blank or wrong, so they are only hints."""
    try:
        return spec_of(declared)
    except (ModelError, UnsupportedError):
        return TensorSpec(str(declared.name), _OBJECT, None)


def as_built(hint: TensorSpec, item: Item) -> TensorSpec:
    """An output's kind and dtype as the graph has them. Only a tensor's shape is in the graph."""
    if isinstance(item, Value | Strings):
        dtype = item.dtype.numpy if isinstance(item, Value) else _OBJECT
        return replace(hint, kind="tensor", dtype=dtype)
    if isinstance(item, TensorList):
        return replace(hint, kind="sequence", dtype=_OBJECT if item.strings else item.dtype.numpy)
    kind = "absent" if isinstance(item, Absent) else "maps" if item.listed else "map"
    return replace(hint, kind=kind)


def add_input(spec: TensorSpec, sizes: Sizes) -> tuple[Parameter, Item]:
    axes = spec.shape
    if spec.kind in ("map", "maps"):
        axes = ()
    elif sizes.shapes is not None and (axes is None or spec.kind == "sequence"):
        axes = tuple(f"{spec.name}_{axis}" for axis in range(len(sizes.shapes[spec.name])))
    if axes is None:
        raise NeedsCall("the rank is not declared")
    if len(axes) > MOST_AXES:
        raise UnsupportedError(f"more than {MOST_AXES} axes")
    if spec.kind == "sequence":
        axes = (1,) * len(axes)
    shape = [n if isinstance(n, int) else sizes.free_axis(spec.name, i) for i, n in enumerate(axes)]
    element = dtypes.i64 if spec.dtype == object else dtypes.from_numpy(spec.dtype)
    type = TensorType(element if spec.kind == "tensor" else dtypes.i64, tuple(shape))
    parameter = Parameter(spec.name, type, tuple(n if isinstance(n, str) else None for n in axes))
    value = current().input(type)
    if spec.is_numeric:
        sizes.input_names[value] = spec.name
        return parameter, value
    if spec.kind == "sequence":
        handle = ops.reshape(value, ())
        return parameter, TensorList(handle, element, len(axes), strings=spec.dtype == object)
    if spec.kind == "tensor":
        return parameter, Strings(value)
    return parameter, Maps(value, spec.kind == "maps", spec.dtype)


def _spec(name: str, type: TypeProto) -> TensorSpec:
    kind = type.WhichOneof("value")
    if kind == "optional_type":
        return replace(_spec(name, type.optional_type.elem_type), optional=True)
    if kind == "map_type":
        return TensorSpec(name, _spec(name, type.map_type.value_type).dtype, (), "map")
    if kind == "sequence_type":
        element = _spec(name, type.sequence_type.elem_type)
        if element.kind not in ("tensor", "map") or element.optional:
            raise UnsupportedError("sequences of sequences or of optionals")
        return replace(element, kind="sequence" if element.kind == "tensor" else "maps")
    if kind is None:
        raise ModelError("it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"{kind.removesuffix('_type').replace('_', ' ')} inputs")
    tensor = type.tensor_type
    dtype = _OBJECT if tensor.elem_type == TensorProto.STRING else dtype_of(tensor.elem_type).numpy
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.dim_value > LARGEST:
            raise ModelError(f"its axis {axis} is {dim.dim_value}, which no array can be")
        label = str(dim.dim_param).strip()
        fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        shape.append(dim.dim_value if fixed else f"{name}_{axis}" if label in _NO_NAMES else label)
    return TensorSpec(name, dtype, tuple(shape) if tensor.HasField("shape") else None)
