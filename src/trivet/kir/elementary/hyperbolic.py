"""Hyperbolic functions and their inverses, in forms that neither cancel nor overflow early."""

from __future__ import annotations

import math

from trivet.ir.dtypes import DType
from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary import tables
from trivet.kir.elementary.exponential import exp, expm1
from trivet.kir.elementary.floats import layout_of, with_sign_of
from trivet.kir.elementary.logarithm import log1p
from trivet.kir.nodes import Expr

_HUGE_EXPONENT = 88.0
"""Above this, exp(x) / 2 is taken from exp(x / 2), since f32's exp(x) is about to overflow."""


def sinh(k: KernelBuilder, x: Expr) -> Expr:
    huge = abs(x) > _HUGE_EXPONENT
    e = expm1(k, k.select(huge, abs(x) * 0.5, abs(x)))
    return with_sign_of(k.select(huge, e * 0.5 * e, (e + e / (e + 1)) * 0.5), x)


def cosh(k: KernelBuilder, x: Expr) -> Expr:
    huge = abs(x) > _HUGE_EXPONENT
    e = exp(k, k.select(huge, abs(x) * 0.5, abs(x)))
    return k.select(huge, e * 0.5 * e, (e + 1 / e) * 0.5)


def asinh(k: KernelBuilder, x: Expr) -> Expr:
    a = abs(x)
    excess = k.fma(a, a / (k.apply("sqrt", k.fma(a, a, 1)) + 1), a)
    return with_sign_of(_log_of_root_sum(k, a, excess), x)


def acosh(k: KernelBuilder, x: Expr) -> Expr:
    excess = (x - 1) + k.apply("sqrt", k.fma(x, x, -1))
    return k.select(x < 1, math.nan, _log_of_root_sum(k, x, excess))


def atanh(k: KernelBuilder, x: Expr) -> Expr:
    a = abs(x)
    return with_sign_of(log1p(k, (a + a) / (1 - a)) * 0.5, x)


def _log_of_root_sum(k: KernelBuilder, x: Expr, excess: Expr) -> Expr:
    """log(x + sqrt(x^2 +- 1)), given that sum less 1. For a large x it is log(2 x)."""
    large = x > _swallows_one(x.dtype)
    logarithm = log1p(k, k.select(large, x, excess))
    return k.select(large, logarithm + tables.LN2[x.dtype][0], logarithm)


def _swallows_one(dtype: DType) -> float:
    return 2.0 ** (layout_of(dtype).fraction_bits + 1)
