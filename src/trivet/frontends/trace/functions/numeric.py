"""NumPy's functions on each element that are not ufuncs, and its questions about dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import as_int, cast, common_dtype, kind_of, promoted, traced
from trivet.frontends.trace.places import invalid
from trivet.ir.graph import Value
from trivet.ops.formulas import is_infinite

_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7))]
_SINC_RADIUS = 0.25
"""Below this angle the series is exact in f64, and the quotient's derivatives would cancel."""


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x, low, high = traced(a), min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":
        low = None if type(low) is int and low <= x.part_type.lowest else low
        high = None if type(high) is int and high >= x.part_type.highest else high
    dtype = common_dtype(x, *(bound for bound in (low, high) if bound is not None))
    y: Any = cast(x, dtype)
    y = y if low is None else np.maximum(y, traced(low, dtype))
    return y if high is None else np.minimum(y, traced(high, dtype))


@implements(np.round, np.around)
def round_to(a: Any, decimals: Any = 0) -> TracedArray:
    x, places = traced(a), as_int(decimals)
    if x.dtype.kind in "iu" and places >= 0:
        return cast(x, x.dtype)
    if not places:
        return traced(np.rint(x))
    scale = math.prod([10.0] * min(abs(places), 400))

    def rounded(part: Value) -> Value:
        y = TracedArray(part)
        whole: Any = np.rint(y * scale) / scale if places > 0 else np.rint(y / scale) * scale
        return ops.convert(whole.value, part.dtype)

    return x.each(rounded)


implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.isreal)(lambda x: np.equal(traced(x).imag, 0))
implements(np.iscomplex)(lambda x: np.not_equal(traced(x).imag, 0))
implements(np.isrealobj)(lambda x: not traced(x).is_complex)
implements(np.iscomplexobj)(lambda x: traced(x).is_complex)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = traced(a), traced(b)
    y = y if y.weak else cast(y, common_dtype(y, 1.0))
    close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = traced(a1), traced(a2)
    if x.ndim != y.ndim:
        return traced(np.False_)
    pairs = list(zip(x.shape, y.shape, strict=True))
    shared = (*(slice(m if m is n else np.minimum(m, n)) for m, n in pairs), ...)
    x, y = x[shared], y[shared]
    same = (x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y
    return functools.reduce(np.logical_and, [m == n for m, n in pairs], same.all())


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> TracedArray:
    def replaced(part: Value) -> Value:
        most = float(ml_dtypes.finfo(part.dtype.numpy).max)  # type: ignore[no-untyped-call, unused-ignore]
        given = nan, most if posinf is None else posinf, -most if neginf is None else neginf
        for_nan, high, low = (traced(number, part.dtype.numpy).value for number in given)
        finite = ops.select(is_infinite(part), ops.select(ops.less(0, part), high, low), part)
        return ops.select(ops.is_nan(part), for_nan, finite)

    array = traced(x)
    result = array.each(replaced if array.part_type.is_float else lambda part: part)
    if not copy:
        array.overwrite(result)
    return result if copy else array


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = traced(z)
    radians = np.arctan2(z.imag if z.is_complex else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    turn = np.multiply(math.pi, traced(x))
    near = abs(turn) < _SINC_RADIUS
    small, large = np.where(near, turn, 0), np.where(near, 1, turn)
    return np.where(near, _horner(_SINC_SERIES, small * small), np.sin(large) / large)


def _horner(coefficients: Any, x: Any) -> Any:
    return functools.reduce(lambda y, c: y * x + c, coefficients, np.zeros_like(x))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    return _horner(traced(p), cast(x, x.dtype))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, (result, *choices) = list(map(traced, condlist)), promoted(default, *choicelist)
    if not 0 < len(conditions) == len(choices) or any(x.dtype != bool for x in conditions):
        raise invalid("np.select needs one or more choices, and an array of bools for each")
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = traced(np.where(condition, choice, result))
    return result


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return traced(x).astype(dtype, copy=copy)


def _of_dtypes(function: Callable[..., Any]) -> None:
    """NumPy answers, for a zero in place of each traced array."""

    def stand_in(item: Any) -> Any:
        if not isinstance(item, TracedArray):
            return item
        return kind() if isinstance(kind := kind_of(item), type) else np.zeros(1, kind)

    implements(function)(lambda *items, **options: function(*map(stand_in, items), **options))


for _function in (np.result_type, np.can_cast, np.common_type):
    _of_dtypes(_function)
