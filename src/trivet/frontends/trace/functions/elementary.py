"""The ufuncs for roots, exponentials, logarithms and angles, and some of `scipy.special`."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from trivet import ops
from trivet.frontends.trace.dispatch import SPECIAL, UFUNCS, Form, elementwise, ufunc_of
from trivet.ir.graph import Value
from trivet.ops import complexes, formulas

_LN2 = math.log(2)
_NAMES = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


def _exp2(x: Value) -> Value:
    return ops.power(2, x)


def _ordered(a: Value, b: Value) -> tuple[Value, Value]:
    """The larger, and the other less that. At a tie, `maximum` would lose a second derivative."""
    swaps = ops.less(a, b)
    low, high = ops.select(swaps, a, b), ops.select(swaps, b, a)
    return high, ops.select(ops.bit_and(ops.equal(a, b), formulas.is_infinite(a)), 0, low - high)


def _logaddexp(a: Value, b: Value) -> Value:
    high, gap = _ordered(a, b)
    return high + ops.log1p(ops.exp(gap))


def _logaddexp2(a: Value, b: Value) -> Value:
    high, gap = _ordered(a, b)
    return high + ops.log1p(_exp2(gap)) * (1 / _LN2)


def _logit(p: Value) -> Value:
    central = ops.less(ops.absolute(p - 0.5), 0.25)
    return ops.select(
        central, 2 * ops.atanh(2 * ops.select(central, p, 0.5) - 1), ops.log(p / (1 - p))
    )


def _times(logarithm: Form) -> Callable[[Value, Value], Value]:
    """`x * logarithm(y)`, which is 0 for an `x` of 0 even where that is not finite."""

    def apply(x: Value, y: Value) -> Value:
        finite = ops.less(ops.absolute(logarithm(y)), math.inf)
        excused = ops.bit_and(ops.equal(x, 0), ops.bit_not(ops.bit_or(finite, ops.is_nan(y))))
        return ops.select(excused, 0, x * logarithm(ops.select(excused, 1, y)))

    return apply


for _name in _NAMES.split():
    elementwise(getattr(np, _name), getattr(ops, _name), complex=getattr(complexes, _name))
elementwise(np.exp2, _exp2, complex=lambda z: complexes.exp(z * _LN2))
elementwise(np.log2, ops.log2, complex=lambda z: complexes.log(z) * (1 / _LN2))
elementwise(np.log10, ops.log10, complex=lambda z: complexes.log(z) * (1 / math.log(10)))
elementwise(np.logaddexp, _logaddexp)
elementwise(np.logaddexp2, _logaddexp2)
elementwise(np.cbrt, formulas.cbrt)
elementwise(np.hypot, formulas.hypot)
elementwise(np.arctan2, formulas.atan2)
UFUNCS[np.radians] = elementwise(np.deg2rad, lambda x: x * (math.pi / 180))
UFUNCS[np.degrees] = elementwise(np.rad2deg, lambda x: x * (180 / math.pi))

_SPECIAL: dict[str, Form] = {
    "erf": ops.erf,
    "erfc": formulas.erfc,
    "ndtr": lambda x: formulas.erfc(x * -math.sqrt(0.5)) * 0.5,
    "expit": ops.logistic,
    "log_expit": lambda x: -_logaddexp(formulas.like(x, 0), -x),
    "logit": _logit,
    "xlogy": _times(ops.log),
    "xlog1py": _times(ops.log1p),
}
SPECIAL.update({name: ufunc_of(f"scipy.special.{name}", form) for name, form in _SPECIAL.items()})
