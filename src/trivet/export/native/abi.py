"""The numbers and layouts that C programs see. They never change: `types.h` declares the same.

Each layout counts 64-bit words.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

ENTRIES = ("describe", "load", "measure", "run", "unload")
MOST_AXES = 16
MESSAGE_BYTES = 1024
UNKNOWN = -1

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "int4", "uint4", "int2", "uint2"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
"""In the order of their codes, which start at 1 so that a zeroed tensor has none."""


def dtype_code(dtype: np.dtype[Any]) -> int:
    return 1 + DTYPES.index(dtype.name)


def dtype_constant(dtype: np.dtype[Any]) -> str:
    return f"TRIVET_{dtype.name.upper()}"


class Outcome(enum.IntEnum):
    """`trivet_status`."""

    OK = 0
    INVALID_ARGUMENT = 1
    WRONG_DTYPE = 2
    WRONG_SHAPE = 3
    FAILED_CHECK = 4
    INDEX_OUT_OF_RANGE = 5
    BUFFER_TOO_SMALL = 6
    NOT_EXPORTED = 7
    OUT_OF_MEMORY = 8
    TIMED_OUT = 9
    UNSUPPORTED_CPU = 10
    THREAD_FAILED = 11


class Tensor(enum.IntEnum):
    DATA = 0
    BYTES = 1
    TYPE = 2
    """The dtype's code in the low half, and the rank in the high half."""
    SHAPE = 3
    WORDS = SHAPE + MOST_AXES


class Spec(enum.IntEnum):
    NAME = 0
    ELEMENT_BYTES = 1
    TYPE = 2
    SHAPE = 3
    AXIS_NAMES = 4


class Description(enum.IntEnum):
    FINGERPRINT = 0
    ISA = 1
    WEIGHT_BYTES = 2
    INPUT_COUNT = 3
    INPUTS = 4
    OUTPUT_COUNT = 5
    OUTPUTS = 6


class Options(enum.IntEnum):
    THREADS = 0
    MEMORY_LIMIT = 1
    TIMEOUT_NS = 2
    RESERVED = 3
    WORDS = 8


class Memory(enum.IntEnum):
    SCRATCH_BYTES = 0
    OUTPUT_BYTES = 1
    EXACT = 2
