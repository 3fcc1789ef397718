"""The ufuncs that compare, classify and choose. Complex numbers go by their real parts first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import UFUNCS, Form, elementwise, implements
from trivet.frontends.trace.operands import cast, common_shape, promoted, traced
from trivet.ir.graph import Value
from trivet.ops.complexes import Complex, choose
from trivet.ops.formulas import is_infinite


def _has_nan(z: Complex) -> Value:
    return ops.bit_or(*map(ops.is_nan, z))


def _is_finite(x: Value) -> Value:
    return ops.less(ops.absolute(x), math.inf)


def _same_number(a: Complex, b: Complex) -> Value:
    return ops.bit_and(*map(ops.equal, a, b))


def _lexical(compare: Callable[[Value, Value], Value]) -> Callable[[Complex, Complex], Value]:
    def apply(a: Complex, b: Complex) -> Value:
        ordered = ops.select(ops.equal(a.x, b.x), compare(a.y, b.y), compare(a.x, b.x))
        return ops.bit_and(ordered, ops.bit_not(ops.bit_or(_has_nan(a), _has_nan(b))))

    return apply


def _comparison(ufunc: np.ufunc, real: Form, complex: Form) -> None:
    """Integers are compared exactly, though no dtype may hold both."""
    cast_first = elementwise(ufunc, real, complex=complex)

    def apply(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> Any:
        if any(dtype.kind not in "iuO" for dtype in loop):
            return cast_first(operands, loop)
        dtypes = [x.dtype for x in operands if isinstance(x, TracedArray) and x.dtype != bool]
        a, b = (_held(x, dtypes) if type(x) is int else traced(x) for x in operands)
        if a is None or b is None:
            answer = ufunc(*(x if type(x) is int else 0 for x in operands))
            shape = common_shape(*(x for x in (a, b) if x is not None))
            return TracedArray(ops.broadcast_to(ops.constant(answer), shape))
        if (both := np.promote_types(a.dtype, b.dtype)).kind != "f":
            return cast_first((a, b), (both, both))
        unsigned = cast_first((a, b), [np.dtype(np.uint64)] * 2)
        if a.dtype.kind == "i":
            return where(a < 0, ufunc(-1, 0), unsigned)
        return where(b < 0, ufunc(0, -1), unsigned)

    UFUNCS[ufunc] = apply


def _held(number: int, preferred: Sequence[Any]) -> TracedArray | None:
    """In the first dtype that has room for it, if any has."""
    limits = map(np.iinfo, [*preferred, np.int64, np.uint64])
    return next((traced(number, x.dtype) for x in limits if x.min <= number <= x.max), None)


def _logical(ufunc: np.ufunc, op: Callable[..., Value]) -> None:
    on_bools = elementwise(ufunc, op)
    UFUNCS[ufunc] = lambda operands, loop: on_bools(operands, [np.dtype(bool)] * len(loop))


def _extreme(ufunc: np.ufunc, skipping: np.ufunc, op: Form, keeps: Form) -> None:
    """`keeps` tells whether the first of two complex numbers wins, if neither is NaN."""

    def of_numbers(a: Value, b: Value) -> Value:
        chosen = ops.select(ops.is_nan(b), a, op(a, b))
        return ops.select(ops.is_nan(a), b, chosen)

    elementwise(ufunc, op, complex=lambda a, b: choose(ops.bit_or(_has_nan(a), keeps(a, b)), a, b))
    elementwise(
        skipping,
        of_numbers,
        boolean=op,
        integer=op,
        complex=lambda a, b: choose(ops.bit_or(_has_nan(b), keeps(a, b)), a, b),
    )


def _reversed(compare: Form) -> Form:
    return lambda a, b: compare(b, a)


def _classifier(ufunc: np.ufunc, real: Form, join: Form) -> None:
    def of_whole(x: Value) -> Value:
        return ops.constant(ufunc(0))

    elementwise(
        ufunc, real, boolean=of_whole, integer=of_whole, complex=lambda z: join(*map(real, z))
    )


_BELOW, _AT_MOST = _lexical(ops.less), _lexical(ops.less_equal)
_comparison(np.less, ops.less, _BELOW)
_comparison(np.less_equal, ops.less_equal, _AT_MOST)
_comparison(np.greater, _reversed(ops.less), _reversed(_BELOW))
_comparison(np.greater_equal, _reversed(ops.less_equal), _reversed(_AT_MOST))
_comparison(np.equal, ops.equal, _same_number)
_comparison(np.not_equal, ops.not_equal, lambda a, b: ops.bit_not(_same_number(a, b)))
_extreme(np.minimum, np.fmin, ops.minimum, _AT_MOST)
_extreme(np.maximum, np.fmax, ops.maximum, _reversed(_AT_MOST))
_logical(np.logical_and, ops.bit_and)
_logical(np.logical_or, ops.bit_or)
_logical(np.logical_xor, ops.bit_xor)
_logical(np.logical_not, ops.bit_not)
_classifier(np.isnan, ops.is_nan, ops.bit_or)
_classifier(np.isinf, is_infinite, ops.bit_or)
_classifier(np.isfinite, _is_finite, ops.bit_and)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    flags, (x, y) = cast(traced(condition), bool), promoted(x, y)
    common_shape(flags, x, y)
    return TracedArray(
        *(ops.select(flags.value, *pair) for pair in zip(x.parts, y.parts, strict=True))
    )
