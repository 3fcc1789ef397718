"""Operands for LAPACK, and the small matrices that derivative rules are made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.calculus import conjugate
from trivet.frontends.trace.extension import Extension
from trivet.frontends.trace.operands import spread_to, traced
from trivet.frontends.trace.places import invalid
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.runtime.host.extensions import LinAlgError


def lapack(name: str, evaluate: Callable[..., Any], **rules: Any) -> Extension:
    return Extension(name, evaluate, batches=True, skips_zeros=True, **rules)


def named_result(function: Any) -> Any:
    """The class of a NumPy function's result, which has no public name."""
    return type(function(np.eye(1)))


def refused(what: str) -> LinAlgError:
    """For shapes that NumPy raises its own `LinAlgError` for."""
    return LinAlgError(*invalid(what).args)


def inexact(a: Any) -> TracedArray:
    x = traced(a)
    if x.dtype.kind in "biu":
        return traced(x, np.float64)
    if x.dtype.char not in "fdFD":
        raise invalid(f"np.linalg does not take {x.dtype}", "convert it with .astype(np.float32).")
    return traced(x, x.dtype)


def matrices(a: Any) -> TracedArray:
    if (x := inexact(a)).ndim < 2:
        raise refused(f"{x!r} is used as a matrix, which needs at least two axes")
    return x


def check_square(x: TracedArray) -> TracedArray:
    if x.ndim < 2 or len({n for n in x.sizes[-2:] if isinstance(n, int)}) > 1:
        raise refused(f"the last two axes of {x!r} must be those of a square matrix")
    current().require(x.sizes[-1], "==", x.sizes[-2], "the columns of a square matrix")
    return x


def squares(a: Any) -> TracedArray:
    return check_square(inexact(a))


def for_each(a: TracedArray, *shape: Dim, real: bool = False) -> TracedArray:
    """The type of a result that has this shape for each matrix."""
    zero = traced(0, a.part_type.numpy if real else a.dtype)
    return spread_to(zero, (*a.sizes[:-2], *shape))


def adjoint(a: Any) -> Any:
    return conjugate(a.mT)


def offsets(rows: Dim, columns: Dim) -> Any:
    """How far each element is above the diagonal."""
    return TracedArray(ops.iota(columns) - ops.reshape(ops.iota(rows), (rows, 1)))


def lower(a: Any, diagonal: Any) -> Any:
    """What is below the diagonal, and another array's elements on it."""
    above = offsets(*a.sizes[-2:])
    return np.where(above < 0, a, np.where(above == 0, diagonal, 0))


def as_hermitian(a: Any, side: str) -> Any:
    """The matrix that LAPACK sees when it reads one triangle."""
    half = lower(a if side == "L" else adjoint(a), a.real / 2)
    return half + adjoint(half)


def inverse_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])` at `[i, j]`, and 0 on the diagonal."""
    same = offsets(values.sizes[-1], values.sizes[-1]) == 0
    return np.where(same, 0, 1 / np.where(same, 1, values[..., None, :] - values[..., None]))
