"""The order of strings, which their numbers do not follow."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from trivet.runtime.objects import Objects


def ranks(objects: Objects, numbers: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """For each string, how many distinct ones come before it by code point."""
    _, found = np.unique(objects.texts(numbers), return_inverse=True)
    return [found.astype(np.int64).reshape(numbers.shape)]
