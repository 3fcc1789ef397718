"""Checks the sizes and dtypes that the library's kernels are asked for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from trivet.kernel.misuse import checked_count, checked_dtype, misuse
from trivet.kir import semantics

LARGEST = 2**32 - 1
LANES = 256
"""The most that every target has in a workgroup."""


def checked(**sizes: int) -> list[int]:
    return [checked_count(name, size, LARGEST) for name, size in sizes.items()]


def elements(**sizes: int) -> int:
    """The length of a buffer with these axes."""
    if (count := math.prod(checked(**sizes))) > LARGEST:
        raise misuse(
            f"{' * '.join(sizes)} is {count:,}, which is past 32 bits",
            f"split the work, so that each part has at most {LARGEST:,} elements",
        )
    return count


def number(dtype: DTypeLike) -> np.dtype[Any]:
    return checked_dtype(dtype, semantics.NUMBER).numpy


def floating(dtype: DTypeLike) -> np.dtype[Any]:
    return checked_dtype(dtype, semantics.FLOAT).numpy


def parts(size: int, each: int) -> int:
    return -(-size // each)


def lanes_for(size: int) -> int:
    """A power of two, so that their values can be joined in a tree."""
    return min(1 << (size - 1).bit_length(), LANES)


def tile(asked: int, most: int) -> int:
    return min(checked_count("tile", asked, 2**63 - 1), most)
