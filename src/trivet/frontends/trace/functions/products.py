"""Matrix products and contractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import UFUNCS
from trivet.frontends.trace.operands import traced


def _matmul(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> TracedArray:
    left, right = map(traced, operands, loop)
    return TracedArray(ops.matmul(left.value, right.value))


UFUNCS[np.matmul] = _matmul
