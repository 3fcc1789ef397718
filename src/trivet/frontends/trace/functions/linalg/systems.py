"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.linalg.matrices import (
    adjoint,
    as_hermitian,
    check_square,
    for_each,
    inexact,
    lapack,
    matrices,
    named_result,
    offsets,
    refused,
    squares,
)
from trivet.frontends.trace.operands import as_int, promoted, spread_to, traced
from trivet.frontends.trace.places import invalid
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dtypes import Array

_SignAndLog = named_result(np.linalg.slogdet)


def _solve_tangent(operands: Sequence[Any], x: Any, tangents: Sequence[Any]) -> Any:
    (a, _), (da, db) = operands, tangents
    return _solve(a, db if da is None else -(da @ x) if db is None else db - da @ x)


def _solve_transposed(operands: Sequence[Any], cotangent: Any, linear: Sequence[bool]) -> Any:
    if linear[0]:
        raise invalid("a rule solves with a tangent as its matrix", "make it linear in tangents.")
    return None, _solve(operands[0].mT, cotangent)


_solve = lapack(
    "solve",
    np.linalg.solve,
    types=lambda a, b: b,
    derivative=_solve_tangent,
    transpose=_solve_transposed,
)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = promoted(squares(a), inexact(b))
    if not b.ndim:
        raise invalid("the right side of a system needs at least one axis")
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    current().require(b.sizes[-2], "==", a.sizes[-1], "the rows of the right side")
    if a.ndim == 2 < b.ndim:  # the matrix is then factored once
        columns = b.each(lambda part: ops.move_axis(part, -2, 0))
        rows, *rest = columns.sizes
        x = _solve(a, columns.each(lambda part: ops.reshape(part, (rows, dims.product(rest)))))
        return x.each(lambda part: ops.move_axis(ops.reshape(part, columns.sizes), 0, -2))
    batch = ops.common_shape(a.sizes[:-2], b.sizes[:-2])
    return _solve(*(spread_to(x, (*batch, *x.sizes[-2:])) for x in (a, b)))


_inv = lapack("inv", np.linalg.inv, derivative=lambda _, y, tangents: -(y @ tangents[0] @ y))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return _inv(squares(a))


def _trace_of_product(a: Any, b: Any) -> Any:
    return np.einsum("...ij,...ji->...", a, b)


def _adjugates(a: Array) -> Array:
    """The determinant times the inverse, which a singular matrix has too."""
    with np.errstate(all="ignore"):
        if (determinants := np.linalg.det(a)).all():
            return np.asarray(determinants[..., None, None] * np.linalg.inv(a))
        finite = np.isfinite(a).all((-2, -1), keepdims=True)
        u, s, vh = np.linalg.svd(np.where(finite, a, 0))
        others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
        found = np.linalg.det(u @ vh)[..., None, None] * ((u * others) @ vh).mT.conj()
        return np.where(finite, found, np.nan)


def _adjugate_tangent(operands: Sequence[Any], y: Any, tangents: Sequence[Any]) -> Any:
    (da,), inverse = tangents, _inv(*operands)
    return _trace_of_product(y, da)[..., None, None] * inverse - y @ da @ inverse


_adjugate = lapack("adjugate", _adjugates, derivative=_adjugate_tangent)
_det = lapack(
    "det",
    np.linalg.det,
    types=for_each,
    derivative=lambda operands, _, tangents: _trace_of_product(_adjugate(*operands), *tangents),
)


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return _det(squares(a))


def _slogdet_tangent(operands: Sequence[Any], result: Any, tangents: Sequence[Any]) -> Any:
    change = _trace_of_product(_inv(*operands), *tangents)
    return 1j * result[0] * change.imag if change.is_complex else None, change.real


_slogdet = lapack(
    "slogdet",
    np.linalg.slogdet,
    types=lambda a: _SignAndLog(for_each(a), for_each(a, real=True)),
    derivative=_slogdet_tangent,
)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _slogdet(squares(a))


def _pinv_tangent(operands: Sequence[Any], p: Any, tangents: Sequence[Any]) -> Any:
    """Golub and Pereyra's, which holds while the rank stays the same."""
    a, da = operands[0], tangents[0]
    if da is None:
        return None
    left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
    return (left - left @ a @ p) + (right - p @ (a @ right)) - p @ da @ p


_pinv = lapack("pinv", np.linalg.pinv, types=lambda a, _: a.mT, derivative=_pinv_tangent)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    a = as_hermitian(squares(a), "L") if hermitian else matrices(a)
    share = default_tolerance(a) if rcond is rtol is None else rtol if rcond is None else rcond
    return _pinv(a, spread_to(traced(share, np.float64), a.sizes[:-2]))


def default_tolerance(a: TracedArray) -> Any:
    """The share of the largest singular value below which others count as zero."""
    return of_size(dims.maximum(*a.sizes[-2:])) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """NumPy works in f64 whatever the dtype, and so counts the rank by its precision."""
    a, b = promoted(inexact(a), inexact(b))
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise refused(f"lstsq takes a matrix, and a matrix or a vector, not {a!r} and {b!r}")
    dtype, part = a.dtype, a.part_type.numpy
    a, b = (traced(x, np.promote_types(dtype, np.float64)) for x in (a, b))
    if rcond is None:
        rcond = default_tolerance(a)
    rcond = np.where(traced(rcond) < 0, np.finfo(np.float64).eps / 2, rcond)
    x, s = pinv(a, rcond) @ b, np.linalg.svdvals(a)
    errors = (b - a @ x)[:, None] if b.ndim == 1 else b - a @ x
    residuals = np.einsum("ij,ij->j", errors.conj(), errors).real
    tall = current().decide(a.sizes[1] + 1, a.sizes[0], usually=True)
    rank = np.sum(s > rcond * s[:1], dtype=np.int32)
    return x.astype(dtype), residuals[: None if tall else 0].astype(part), rank, s.astype(part)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    square, n = check_square(traced(a)), as_int(n)
    if n == 0:
        return spread_to(traced(offsets(*square.sizes[-2:]) == 0, square.dtype), square.sizes)
    square, n, result = inv(square) if n < 0 else square, abs(n), None
    for bit in range(n.bit_length()):
        square = square @ square if bit else square
        if n >> bit & 1:
            result = square if result is None else result @ square
    return result
