"""Norms, and the other numbers that follow from singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.linalg.factors import svd
from trivet.frontends.trace.functions.linalg.matrices import matrices
from trivet.frontends.trace.functions.linalg.systems import default_tolerance, inv
from trivet.frontends.trace.operands import as_axes, traced
from trivet.frontends.trace.places import invalid


def _floats(x: Any) -> Any:
    x = traced(x)
    return traced(x, x.dtype if x.part_type.is_float else np.float64)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _floats(x)
    over: dict[str, Any] = {"axis": tuple(as_axes(axis, x.ndim)), "keepdims": keepdims}
    if isinstance(ord, str):
        raise invalid(f"a vector has no norm of order {ord!r}", "pass a number.")
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.is_complex else x * x
        return np.sqrt(np.sum(squares, **over))
    if ord == np.inf:
        return np.max(abs(x), **over, initial=0)
    if ord == -np.inf:
        return np.min(abs(x), **over)
    if ord in (0, 1):
        return np.sum(abs(x) if ord else (x != 0).astype(x.real.dtype), **over)
    return np.sum(abs(x) ** float(ord), **over) ** (1 / float(ord))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _floats(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise invalid(f"a norm is of one axis or two, not of {len(axes)}", "pass axis.")
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    others = [n for n in range(x.ndim) if n not in axes]
    moved = x.each(lambda part: ops.transpose(part, others + axes))
    if ord in ("nuc", 2, -2):
        sizes = svd(moved, compute_uv=False)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(abs(moved), -2 if abs(ord) == 1 else -1)
    else:
        raise invalid(f"a matrix has no norm of order {ord!r}", "pass 'fro', 'nuc', 1, 2 or inf.")
    found = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else np.inf if ord > 0 else -np.inf)
    shape = [1 if n in axes else size for n, size in enumerate(x.sizes)]
    return found.each(lambda part: ops.reshape(part, shape)) if keepdims else found


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise invalid("both tol and rtol are given", "pass one of them.")
    if traced(A).ndim < 2:
        return np.any(A != 0).astype(np.int64)
    s = svd(a := matrices(A), compute_uv=False, hermitian=hermitian)
    if tol is None:
        share = default_tolerance(a) if rtol is None else traced(rtol)[..., None]
        return np.sum(s > s[..., :1] * share, -1)
    return np.sum(s > traced(tol)[..., None], -1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    s = svd(x, compute_uv=False)
    ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return np.where(s[..., 0] == 0, np.inf, ratio)
