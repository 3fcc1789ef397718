"""ONNX's element types and tensors, as ours."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.onnx.source import OnnxSource
from trivet.ir import dtypes
from trivet.ir.dtypes import Array, DType

_DTYPES: dict[int, DType] = {
    TensorProto.BOOL: dtypes.boolean,
    TensorProto.INT8: dtypes.i8,
    TensorProto.INT16: dtypes.i16,
    TensorProto.INT32: dtypes.i32,
    TensorProto.INT64: dtypes.i64,
    TensorProto.UINT8: dtypes.u8,
    TensorProto.UINT16: dtypes.u16,
    TensorProto.UINT32: dtypes.u32,
    TensorProto.UINT64: dtypes.u64,
    TensorProto.FLOAT16: dtypes.f16,
    TensorProto.BFLOAT16: dtypes.bf16,
    TensorProto.FLOAT: dtypes.f32,
    TensorProto.DOUBLE: dtypes.f64,
}


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ModelError(f"{code} is not an element type")
    raise UnsupportedError(f"tensors of type {TensorProto.DataType.Name(code).lower()}")


def array_of(tensor: TensorProto, source: OnnxSource) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape is {shape}, which has a negative size")
    size = math.prod(shape) * dtype.size
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external(tensor, size, source)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            return numpy_helper.to_array(tensor)
        if data.size != size:
            raise ModelError(f"it has {data.size:,} bytes, but {dtype}{list(shape)} takes {size:,}")
        return (data != 0 if dtype is dtypes.boolean else data.view(dtype.numpy)).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"its data does not fit {dtype}{list(shape)}: {error}") from None


def _external(tensor: TensorProto, size: int, source: OnnxSource) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
    if min(offset, length) < 0:
        raise ModelError(f"its external data has offset {offset} and length {length}")
    return source.external(entries.get("location", ""), offset, length)
