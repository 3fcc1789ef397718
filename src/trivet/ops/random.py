"""Threefry-2x32 with 20 rounds: random bits as a pure function of a counter and a key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trivet.ir import dtypes
from trivet.ir.dtypes import Array, DType
from trivet.kir import semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr
from trivet.ops.pointwise import Elementwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _rounds(counter: Any, key: Any, cast: Callable[[Any, DType], Any]) -> Any:
    """On NumPy's arrays or kernel IR's expressions. The first word of a pair is the low half."""
    x, y, *keys = (cast(word, dtypes.u32) for pair in (counter, key) for word in (pair, pair >> 32))
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    x, y = x + keys[0], y + keys[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return cast(x, dtypes.u64) | (cast(y, dtypes.u64) << 32)


def _evaluate(counter: Array, key: Array) -> Any:
    with np.errstate(over="ignore"):
        return _rounds(counter, key, lambda x, dtype: semantics.cast(np.asarray(x), dtype))


def _scalar(k: KernelBuilder, counter: Expr, key: Expr) -> Any:
    return _rounds(counter, key, Expr.cast)


threefry = Elementwise(
    "threefry", accepts=frozenset({dtypes.u64}), evaluate=_evaluate, scalar=_scalar, exact=True
)
