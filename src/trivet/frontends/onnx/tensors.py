"""ONNX's element types and tensors, as ours."""

from __future__ import annotations

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from trivet import ops
from trivet.errors import ModelError, ResourceError, UnsupportedError
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.source import OnnxSource
from trivet.frontends.onnx.values import Strings
from trivet.ir import dtypes
from trivet.ir.constants import LARGEST_CONSTANT
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Value

_BY_NAME = {
    "BOOL": dtypes.boolean,
    "INT8": dtypes.i8,
    "INT16": dtypes.i16,
    "INT32": dtypes.i32,
    "INT64": dtypes.i64,
    "UINT8": dtypes.u8,
    "UINT16": dtypes.u16,
    "UINT32": dtypes.u32,
    "UINT64": dtypes.u64,
    "FLOAT16": dtypes.f16,
    "BFLOAT16": dtypes.bf16,
    "FLOAT": dtypes.f32,
    "DOUBLE": dtypes.f64,
    "FLOAT8E4M3FN": dtypes.f8e4m3fn,
    "FLOAT8E4M3FNUZ": dtypes.f8e4m3fnuz,
    "FLOAT8E5M2": dtypes.f8e5m2,
    "FLOAT8E5M2FNUZ": dtypes.f8e5m2fnuz,
    "FLOAT8E8M0": dtypes.f8e8m0,
    "FLOAT6E2M3": dtypes.f6e2m3,
    "FLOAT6E3M2": dtypes.f6e3m2,
    "FLOAT4E2M1": dtypes.f4e2m1,
    "INT4": dtypes.i4,
    "UINT4": dtypes.u4,
    "INT2": dtypes.i2,
    "UINT2": dtypes.u2,
}
# An older onnx does not have every name.
_DTYPES = {code: _BY_NAME[name] for name, code in TensorProto.DataType.items() if name in _BY_NAME}


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ModelError(f"{code} is not an element type")
    raise UnsupportedError(f"tensors of type {TensorProto.DataType.Name(code).lower()}")


def code_of(dtype: DType) -> int:
    return next(code for code, known in _DTYPES.items() if known is dtype)


def constant_of(tensor: TensorProto | SparseTensorProto, source: OnnxSource) -> Value | Strings:
    if isinstance(tensor, SparseTensorProto):
        return ops.constant(_dense(tensor, source))
    if tensor.data_type != TensorProto.STRING:
        return ops.constant(array_of(tensor, source))
    if min(tensor.dims, default=0) < 0 or len(tensor.string_data) != math.prod(tensor.dims):
        raise ModelError(f"it has {len(tensor.string_data)} strings for the shape {[*tensor.dims]}")
    texts = (text.decode(errors="replace") for text in tensor.string_data)
    return context().strings(texts, tuple(tensor.dims))


def _dense(sparse: SparseTensorProto, source: OnnxSource) -> Array:
    values, places = array_of(sparse.values, source), array_of(sparse.indices, source)
    shape = tuple(sparse.dims)
    if math.prod(shape) * values.itemsize > LARGEST_CONSTANT:
        raise ResourceError(
            f"a sparse tensor of shape {shape} takes more than {LARGEST_CONSTANT:,} bytes when it "
            f"is filled in, which is trivet's limit.\nFix: store it densely."
        )
    try:
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = (
            values
        )
    except (ValueError, IndexError, TypeError) as error:
        raise ModelError(f"its indices do not fit its values and its shape: {error}") from None
    return dense


def array_of(tensor: TensorProto, source: OnnxSource) -> Array:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"its shape is {shape}, which has a negative size")
    count = math.prod(shape)
    size = -(-count * dtype.bits // 8)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external(tensor, size, source)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        elif dtype.bits in (2, 4):  # each number of the list is one packed byte
            data = np.array(tensor.int32_data, np.int32).astype(np.uint8)
        else:
            return numpy_helper.to_array(tensor)
        if data.size != size:
            raise ModelError(f"it has {data.size:,} bytes, but {dtype}{list(shape)} takes {size:,}")
        data = _unpacked(data, dtype.bits)[:count] if dtype.unused_bits else data
        return (data != 0 if dtype is dtypes.boolean else data.view(dtype.numpy)).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"its data does not fit {dtype}{list(shape)}: {error}") from None


def _unpacked(data: Array, bits: int) -> Array:
    """A byte for each run of `bits` bits, which are counted from the low end of the first byte."""
    period = math.lcm(bits, 8)
    groups = np.pad(data, (0, -data.size % (period // 8))).reshape(-1, period // 8)
    codes = np.empty((len(groups), period // bits), np.uint8)
    for column in range(period // bits):
        byte, shift = divmod(column * bits, 8)
        code = groups[:, byte] >> shift
        if shift + bits > 8:
            code |= groups[:, byte + 1] << (8 - shift)
        codes[:, column] = code & ((1 << bits) - 1)
    return codes.reshape(-1)


def _external(tensor: TensorProto, size: int, source: OnnxSource) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
    if min(offset, length) < 0:
        raise ModelError(f"its external data has offset {offset} and length {length}")
    return source.external(entries.get("location", ""), offset, length)
