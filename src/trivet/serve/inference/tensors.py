"""The protocol's datatypes, and a tensor's elements as JSON and as bytes."""

from __future__ import annotations

import json
import math
import reprlib
import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from trivet.runtime.executable import TensorSpec
from trivet.serve.failures import Failure

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_CARRIERS = {"int": "INT8", "uint": "UINT8", "float": "FP32"}
"""What holds each value of a narrow type that the protocol lacks, by the start of its name."""
_ELEMENTS: dict[str, tuple[set[type], str]] = {
    "b": ({bool}, "true or false"),
    "i": ({int}, "an integer"),
    "u": ({int}, "an integer"),
    "O": ({str}, "a string"),
}
_NUMBERS = {int, float}, "a number"
_LENGTH = struct.Struct("<I")
_SLICE = 1 << 13
"""Elements written at a time, since that holds the GIL."""
compact = json.JSONEncoder(separators=(",", ":")).encode


def datatype_of(spec: TensorSpec) -> str | None:
    """None for what the protocol cannot carry: sequences, maps and complex numbers."""
    if spec.kind != "tensor":
        return None
    carriers = (name for start, name in _CARRIERS.items() if spec.dtype.name.startswith(start))
    return _NAMES.get(spec.dtype) or next(carriers, None)


def from_json(data: Any, datatype: str, shape: Sequence[int], field: str) -> NDArray[Any]:
    """The elements, which may be given flat or nested as the shape is."""
    dtype, flat = DATATYPES[datatype], _flattened(data, shape, field)
    types, wanted = _ELEMENTS.get(dtype.kind, _NUMBERS)
    if not set(map(type, flat)) <= types:
        odd = reprlib.repr(next(x for x in flat if type(x) not in types))
        raise invalid(field, f"has {odd}, but an element of {datatype} is {wanted}")
    try:
        array = np.array(flat, dtype if dtype.kind in _ELEMENTS else np.float64)
    except OverflowError:
        raise invalid(field, f"has a value outside the range of {datatype}") from None
    return narrowed(array, dtype, field)


def from_bytes(data: memoryview, datatype: str, shape: Sequence[int], field: str) -> NDArray[Any]:
    dtype, count = DATATYPES[datatype], math.prod(shape)
    if datatype == "BYTES":
        return _strings(data, count, field)
    if len(data) != (size := count * dtype.itemsize):
        raise invalid(field, f"is {len(data):,}, but {datatype} of shape {shape} takes {size:,}")
    if datatype == "BOOL":  # kernels take a boolean's byte to be 0 or 1
        return np.asarray(np.frombuffer(data, np.uint8) != 0)
    return np.frombuffer(data, dtype).copy()


def narrowed(array: NDArray[Any], dtype: np.dtype[Any], field: str) -> NDArray[Any]:
    """Floats are rounded. No value may overflow."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        back = result.astype(array.dtype)
    lost = np.isfinite(array) != np.isfinite(back) if array.dtype.kind == "f" else array != back
    if lost.any():
        raise invalid(field, f"has {array[lost][0]}, which is outside the range of {dtype}")
    return result


def as_json(array: NDArray[Any], datatype: str) -> str:
    dtype = DATATYPES[datatype]
    flat = array.reshape(-1).astype(dtype if dtype.kind in _ELEMENTS else np.float64)
    slices = (flat[at : at + _SLICE].tolist() for at in range(0, flat.size, _SLICE))
    return f"[{','.join([compact(part)[1:-1] for part in slices])}]"


def as_bytes(array: NDArray[Any], datatype: str) -> bytes:
    if datatype == "BYTES":
        return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, array.flat))
    return array.astype(DATATYPES[datatype], copy=False).tobytes()


def invalid(field: str, problem: str) -> Failure:
    return Failure(400, f"{field} {problem}.", field)


def _flattened(data: Any, shape: Sequence[int], field: str) -> list[Any]:
    if not isinstance(data, list):
        raise invalid(field, f"is {reprlib.repr(data)}, but must be an array")
    if not (data and isinstance(data[0], list)):
        if len(data) != (count := math.prod(shape)):
            raise invalid(field, f"has {len(data):,} elements, but shape {shape} has {count:,}")
        return data
    level = [data]
    for size in shape:
        if not all(isinstance(row, list) and len(row) == size for row in level):
            raise invalid(field, f"is nested, but not in the shape {shape}")
        level = [*chain.from_iterable(level)]
    return level


def _strings(data: memoryview, count: int, field: str) -> NDArray[Any]:
    texts, end = list[str](), 0
    while len(texts) < count and end + _LENGTH.size <= len(data):
        start = end + _LENGTH.size
        if (end := start + _LENGTH.unpack_from(data, end)[0]) > len(data):
            break
        try:
            texts.append(str(data[start:end], "utf-8"))
        except UnicodeError:
            raise invalid(field, f"covers a string, number {len(texts)}, not in UTF-8") from None
    if len(texts) != count or end != len(data):
        raise invalid(field, f"does not cover exactly {count:,} strings, each after its length")
    return np.array(texts, object)
