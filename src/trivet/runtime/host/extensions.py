"""Calls an extension's NumPy function, and lets nothing wrong that it does reach machine code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError, ResourceError
from trivet.runtime.objects import Objects


class LinAlgError(InputError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or LAPACK did not converge on it."""


class Hosted(Protocol):
    @property
    def name(self) -> str: ...

    def evaluated(self, parts: Sequence[NDArray[Any]]) -> Sequence[Any]:
        """The results in order, from operands in which a complex array is two real ones."""


def evaluate(
    objects: Objects,
    sizes: NDArray[np.int64],
    *parts: NDArray[Any],
    extension: Hosted,
    kinds: Sequence[tuple[np.dtype[Any], int]],
) -> list[NDArray[Any]]:
    """`kinds` has a dtype and a rank for each result, and `sizes` has all their axes."""
    subject = f"extension {extension.name!r}"
    try:
        found = [np.asarray(result) for result in extension.evaluated(parts)]
    except np.linalg.LinAlgError as error:
        raise LinAlgError(
            f"{subject} failed: {error}.\nFix: check the matrix. If it is nearly singular or "
            f"nearly indefinite, add a small multiple of the identity."
        ) from error
    except MemoryError:
        raise ResourceError(f"{subject} ran out of memory.\nFix: pass less data.") from None
    except Exception as error:
        raise InputError(
            f"{subject} raised {type(error).__name__}: {error}\n"
            f"Fix: change its operands or its function. The cause of this error has the traceback."
        ) from error
    if len(found) != len(kinds):
        raise _mistyped(f"{subject} gives {len(found)} arrays, but its types have {len(kinds)}")
    axes = iter(sizes.tolist())
    split: list[NDArray[Any]] = []
    for n, (y, (dtype, rank)) in enumerate(zip(found, kinds, strict=True)):
        shape = tuple(next(axes) for _ in range(rank))
        if (y.dtype, y.shape) != (dtype, shape):
            raise _mistyped(
                f"result {n} of {subject} is {y.dtype} of shape {y.shape}, "
                f"but its types say {dtype} of shape {shape}"
            )
        split += (y.real, y.imag) if dtype.kind == "c" else (y,)
    return split


def _mistyped(what: str) -> InputError:
    return InputError(f"{what}.\nFix: make the extension's `evaluate` and `types` agree.")
