"""Cholesky, QR, eigenvalue and singular value decompositions.

Some factors are not unique: a complex vector's phase, and the basis that completes an orthonormal
one. Their tangents are those that turn them least, which is right for whatever does not depend on
that choice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.functions.linalg.matrices import (
    adjoint,
    as_hermitian,
    for_each,
    inverse_gaps,
    lapack,
    lower,
    matrices,
    named_result,
    offsets,
    squares,
)
from trivet.frontends.trace.functions.linalg.systems import solve
from trivet.frontends.trace.operands import smaller
from trivet.frontends.trace.places import invalid, untraceable
from trivet.ir.dims import Dim

_Eigh, _Qr, _Svd = map(named_result, (np.linalg.eigh, np.linalg.qr, np.linalg.svd))


def _cholesky_tangent(_: Any, factor: Any, tangents: Sequence[Any]) -> Any:
    inner = solve(factor, adjoint(solve(factor, as_hermitian(tangents[0], "L"))))
    return factor @ lower(inner, inner.real / 2)


_cholesky = lapack("cholesky", np.linalg.cholesky, derivative=_cholesky_tangent)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return _cholesky(squares(a).mT).mT if upper else _cholesky(squares(a))


def _rank(a: TracedArray) -> Dim:
    """The most that it can be."""
    return smaller(a.sizes[-1], a.sizes[-2])


def _first(vectors: Any, count: Dim) -> Any:
    return vectors if vectors.sizes[-1] == count else vectors[..., : of_size(count)]


def _completed(vectors: Any, change: Any) -> Any:
    """The tangent of all the columns of an orthonormal matrix, from that of its first ones."""
    if (count := change.sizes[-1]) == vectors.sizes[-1]:
        return change
    rest = -(_first(vectors, count) @ (adjoint(change) @ vectors[..., of_size(count) :]))
    return np.concatenate([change, rest], -1)


def _qr_types(a: TracedArray, mode: str) -> Any:
    rows, columns = a.sizes[-2:]
    inner = rows if mode == "complete" else _rank(a)
    return _Qr(for_each(a, rows, inner), for_each(a, inner, columns))


def _qr_tangent(operands: Sequence[Any], factors: Any, tangents: Sequence[Any], mode: str) -> Any:
    (da,), count = tangents, _rank(*operands)
    q, r = _first(factors.Q, count), _first(factors.R.mT, count).mT
    scaled = solve(_first(r, count).mT, _first(da, count).mT).mT
    inner = adjoint(q) @ scaled
    half = lower(inner, inner / 2)
    turn = half - adjoint(half)
    dr = np.where(offsets(*r.sizes[-2:]) < 0, 0, adjoint(q) @ da - turn @ r)
    if (more := factors.R.sizes[-2] - count) != 0:
        dr = np.concatenate([dr, for_each(r, more, r.sizes[-1])], -2)
    return _completed(factors.Q, scaled + q @ (turn - inner)), dr


_qr = lapack("qr", np.linalg.qr, types=_qr_types, derivative=_qr_tangent)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        what = f"np.linalg.qr cannot be traced in the mode {mode!r}"
        raise untraceable(what, "pass 'reduced', 'complete' or 'r'.")
    return _qr(matrices(a), mode="reduced").R if mode == "r" else _qr(matrices(a), mode=mode)


def _eigh_tangent(_: Any, factors: Any, tangents: Sequence[Any], UPLO: str) -> Any:
    values, vectors = factors
    moved = as_hermitian(tangents[0], UPLO) @ vectors
    turn = inverse_gaps(values) * (adjoint(vectors) @ moved)
    return _paired(vectors, moved), vectors @ turn


def _paired(a: Any, b: Any) -> Any:
    """The real part of each column's inner product with the other's."""
    return np.einsum("...ij,...ij->...j", a.conj(), b).real


_eigh = lapack(
    "eigh",
    np.linalg.eigh,
    types=lambda a, UPLO: _Eigh(for_each(a, a.sizes[-1], real=True), a),
    derivative=_eigh_tangent,
)
_eigvalsh = lapack(
    "eigvalsh",
    np.linalg.eigvalsh,
    types=lambda a, UPLO: for_each(a, a.sizes[-1], real=True),
    derivative=lambda xs, _, ds, UPLO: _eigh_tangent(xs, _eigh(*xs, UPLO=UPLO), ds, UPLO)[0],
)


def _triangle(given: Any) -> str:
    if (side := str(given).upper()) not in ("L", "U"):
        raise invalid(f"UPLO is {given!r}", "pass 'L' or 'U'.")
    return side


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return _eigh(squares(a), UPLO=_triangle(UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigvalsh(squares(a), UPLO=_triangle(UPLO))


def _svd_types(a: TracedArray, full_matrices: bool) -> Any:
    (rows, columns), count = a.sizes[-2:], _rank(a)
    left, right = (rows, columns) if full_matrices else (count, count)
    return _Svd(for_each(a, rows, left), for_each(a, count, real=True), for_each(a, right, columns))


def _svd_tangent(_: Any, factors: Any, tangents: Sequence[Any], full_matrices: bool) -> Any:
    (da,), s, all_u, all_v = tangents, factors.S, factors.U, adjoint(factors.Vh)
    count, across = s.sizes[-1], s[..., None, :]
    u, v = _first(all_u, count), _first(all_v, count)
    moved = da @ v
    inner = adjoint(u) @ moved
    sums = across + s[..., None]
    if not inner.is_complex:  # the diagonal is then not used, and may be 0
        sums = np.where(offsets(count, count) == 0, 1, sums)
    together = inverse_gaps(s) * (inner + adjoint(inner)) / 2
    apart = (inner - adjoint(inner)) / (2 * sums)
    du, dv = u @ (together + apart), v @ (together - apart)
    if u.sizes[-2] != count:
        du = du + (moved - u @ inner) / across
    if v.sizes[-2] != count:
        dv = dv + (adjoint(da) @ u - v @ adjoint(inner)) / across
    return _completed(all_u, du), _paired(u, moved), adjoint(_completed(all_v, dv))


def _svdvals_tangent(operands: Sequence[Any], _: Any, tangents: Sequence[Any]) -> Any:
    u, _, vh = _svd(*operands, full_matrices=False)
    return _paired(u, tangents[0] @ adjoint(vh))


_svd = lapack("svd", np.linalg.svd, types=_svd_types, derivative=_svd_tangent)
_svdvals = lapack(
    "svdvals",
    np.linalg.svdvals,
    types=lambda a: for_each(a, _rank(a), real=True),
    derivative=_svdvals_tangent,
)


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = as_hermitian(squares(a), "L") if hermitian else matrices(a)
    return _svd(a, full_matrices=bool(full_matrices)) if compute_uv else _svdvals(a)


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return _svdvals(matrices(x))
