"""TOSA's element types, and how they are spelled as bytes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trivet.frontends.tosa.graph import SHAPE, Tensor
from trivet.ir import dtypes
from trivet.ir.dtypes import Array

DTYPES = {
    "bool": dtypes.boolean,
    "int4": dtypes.i4,
    "int8": dtypes.i8,
    "int16": dtypes.i16,
    "int32": dtypes.i32,
    "int48": dtypes.i64,
    "fp16": dtypes.f16,
    "bf16": dtypes.bf16,
    "fp32": dtypes.f32,
    "fp8e4m3": dtypes.f8e4m3fn,
    "fp8e5m2": dtypes.f8e5m2,
    SHAPE: dtypes.i64,
}
INT48 = -(2**47), 2**47 - 1

_FLOATS = ("fp16", "bf16", "fp32", "fp8e4m3", "fp8e5m2")
_RANGES = {
    "bool": (0, 1),
    "int4": (-7, 7),
    "int48": INT48,
    **{f"int{bits}": (-(2 ** (bits - 1)), 2**bits - 1) for bits in (8, 16, 32)},
}
"""TOSA's integers have no sign of their own, so a whole byte or more may be spelled unsigned."""


class BadEncoding(Exception):
    """What is wrong with a value, as the rest of a sentence about it."""


def size_in_file(type: str, count: int) -> int:
    return 6 * count if type == "int48" else _size(type, count)


def stored(type: str, shape: tuple[int, ...], data: memoryview) -> Array:
    """Elements as a file has them, where an int48 takes 6 bytes and padding may follow."""
    octets = np.frombuffer(data, np.uint8, size_in_file(type, count := math.prod(shape)))
    if type == "int48":
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = octets.reshape(count, 6)
        return np.asarray(wide.view("<i8") >> 16).reshape(shape)
    return (octets != 0).reshape(shape) if type == "bool" else _decoded(type, shape, octets)


def check_stored(tensor: Tensor, log2_size: int) -> None:
    if len(tensor.data) < (size := size_in_file(tensor.type, math.prod(tensor.shape))):
        raise BadEncoding(f"has {len(tensor.data):,} bytes of data, but needs {size:,}")
    if tensor.type in ("int4", SHAPE):
        _check_range(tensor.type, stored(tensor.type, tensor.shape, tensor.data), log2_size)


def given(tensor: Tensor, value: Any, log2_size: int) -> Array:
    """A run-time constant, from numbers or from a buffer of its raw bytes."""
    if (raw := _buffer(value)) is None:
        return _converted(tensor, value, log2_size)
    if raw.nbytes != (size := _size(tensor.type, math.prod(tensor.shape))):
        raise BadEncoding(f"is given as {raw.nbytes:,} bytes, but must be {size:,}")
    array = _decoded(tensor.type, tensor.shape, np.frombuffer(raw.tobytes(), np.uint8))
    _check_range(tensor.type, array, log2_size)
    return array


def _buffer(value: Any) -> memoryview | None:
    try:
        return None if isinstance(value, np.ndarray | np.generic) else memoryview(value)
    except (TypeError, ValueError):
        return None


def _size(type: str, count: int) -> int:
    return (count + 1) // 2 if type == "int4" else count * DTYPES[type].size


def _decoded(type: str, shape: tuple[int, ...], octets: Array) -> Array:
    if type == "int4":
        octets = np.stack([octets & 15, octets >> 4], 1).reshape(-1)[: math.prod(shape)]
    return np.require(octets.view(DTYPES[type].numpy), requirements="A").reshape(shape)


def _converted(tensor: Tensor, value: Any, log2_size: int) -> Array:
    """Numbers of any type that the tensor can hold. One alone may stand for a vector of one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise BadEncoding(f"is not an array: {error}") from None
    array = array.reshape(1) if (array.shape, tensor.shape) == ((), (1,)) else array
    if array.shape != tensor.shape or not np.can_cast(array.dtype, np.float64):
        wanted = f"{tensor.type}{list(tensor.shape)}"
        raise BadEncoding(f"is given as {array.dtype}{list(array.shape)}, but must be {wanted}")
    with np.errstate(all="ignore"):
        typed, numbers = array.astype(DTYPES[tensor.type].numpy), array.astype(np.float64)
        if tensor.type in _FLOATS:
            rounded = typed.astype(np.float64)
            lost = (np.isfinite(rounded) != np.isfinite(numbers)) | (
                (rounded == 0) != (numbers == 0)
            )
        else:
            lost = ~np.isfinite(numbers) | (numbers != np.trunc(numbers))
    if lost.any():
        raise BadEncoding(f"holds {numbers[lost][0]}, which {tensor.type} cannot")
    _check_range(tensor.type, array, log2_size)
    return typed


def _check_range(type: str, array: Array, log2_size: int) -> None:
    if type in _FLOATS or not array.size:
        return
    low, high = (-(2**log2_size), 2**log2_size - 1) if type == SHAPE else _RANGES[type]
    numbers = array.view(np.uint8) if array.dtype == np.bool_ else array
    for number in (int(numbers.min()), int(numbers.max())):
        if not low <= number <= high:
            raise BadEncoding(f"holds {number}, but its elements must be {low} to {high}")
