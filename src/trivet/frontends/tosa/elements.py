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


class BadEncoding(Exception):
    """What is wrong with a value, as the rest of a sentence about it."""


def size_in_file(type: str, count: int) -> int:
    return 6 * count if type == "int48" else _size(type, count)


def stored(type: str, shape: tuple[int, ...], data: memoryview) -> Array:
    """Elements as a file has them, where an int48 takes 6 bytes and padding may follow."""
    size = size_in_file(type, count := math.prod(shape))
    if len(data) < size:
        raise BadEncoding(f"has {len(data):,} bytes of data, but needs {size:,}")
    octets = np.frombuffer(data, np.uint8, size)
    if type == "int48":
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = octets.reshape(count, 6)
        return np.asarray(wide.view("<i8") >> 16).reshape(shape)
    return (octets != 0).reshape(shape) if type == "bool" else _decoded(type, shape, octets)


def given(tensor: Tensor, value: Any, log2_size: int) -> Array:
    """A run-time constant, from an array or from its raw bytes."""
    if isinstance(value, bytes | bytearray | memoryview):
        octets = np.frombuffer(bytes(value), np.uint8)
        if octets.size != (size := _size(tensor.type, math.prod(tensor.shape))):
            raise BadEncoding(f"is given as {octets.size:,} bytes, but must be {size:,}")
        array = _decoded(tensor.type, tensor.shape, octets)
    else:
        array = _as_declared(tensor, value)
    check_range(tensor.type, array, log2_size)
    return array


def check_range(type: str, array: Array, log2_size: int) -> None:
    ranges = {
        "bool": (0, 1),
        "int4": (-7, 7),
        "int48": INT48,
        SHAPE: (-(2**log2_size), 2**log2_size - 1),
    }
    if type in ranges and array.size:
        numbers = array.view(np.uint8) if type == "bool" else array.astype(np.int64, copy=False)
        low, high = ranges[type]
        for number in (int(numbers.min()), int(numbers.max())):
            if not low <= number <= high:
                raise BadEncoding(f"holds {number}, but its elements must be {low} to {high}")


def _size(type: str, count: int) -> int:
    return (count + 1) // 2 if type == "int4" else count * DTYPES[type].size


def _decoded(type: str, shape: tuple[int, ...], octets: Array) -> Array:
    if type == "int4":
        octets = np.stack([octets & 15, octets >> 4], 1).reshape(-1)[: math.prod(shape)]
    return np.require(octets.view(DTYPES[type].numpy), requirements="A").reshape(shape)


def _as_declared(tensor: Tensor, value: Any) -> Array:
    """Python's numbers, and integers of another width, may stand for the same values."""
    dtype = DTYPES[tensor.type].numpy
    try:
        array = np.asarray(value)
        if array.dtype != dtype and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                typed = array.astype(dtype)
            if np.array_equal(typed.astype(array.dtype), array, equal_nan=True):
                array = typed
    except (TypeError, ValueError) as error:
        raise BadEncoding(f"is not an array: {error}") from None
    if array.dtype != dtype or array.shape != tensor.shape:
        raise BadEncoding(f"is given as {array.dtype}{list(array.shape)}, which it cannot hold")
    return array
