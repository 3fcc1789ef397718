"""Calls a host step's function, and hands over results whose sizes only it can tell."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError
from trivet.runtime.objects import Objects

Arrays = Sequence[NDArray[Any]]


def call(
    function: Callable[..., Arrays],
    origin: str,
    objects: Objects,
    operands: Arrays,
    options: Mapping[str, Any],
) -> Arrays:
    try:
        return function(objects, *operands, **options)
    except InputError as error:
        error.args = (f"at node {origin!r}, {error}",)
        raise


def measure(
    objects: Objects,
    *operands: NDArray[Any],
    inner: Callable[..., Arrays],
    ranks: Sequence[int],
    **options: Any,
) -> Arrays:
    """Runs `inner`, keeps its results, and gives their handle and all their sizes."""
    results = [np.array(result) for result in inner(objects, *operands, **options)]
    for result, rank in zip(results, ranks, strict=True):
        if result.ndim != rank:
            raise InputError(
                f"a tensor has {result.ndim} axes, but must have {rank}.\n"
                f"Fix: give all the tensors of a sequence the same number of axes."
            )
    sizes = np.array([size for result in results for size in result.shape], np.int64)
    return objects.keep(results, sum(result.nbytes for result in results)), sizes


def fetch(objects: Objects, handle: NDArray[np.int64]) -> Arrays:
    kept = objects[handle]
    results, kept[:] = [*kept], []
    objects.charge(-sum(result.nbytes for result in results))
    return results
