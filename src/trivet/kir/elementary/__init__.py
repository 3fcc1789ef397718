"""The math library: kernel IR at any vector width, whose lanes never affect each other."""

from trivet.kir.elementary.error_function import erf
from trivet.kir.elementary.exponential import exp, expm1, flushed_exp, logistic, tanh
from trivet.kir.elementary.hyperbolic import acosh, asinh, atanh, cosh, sinh
from trivet.kir.elementary.iterated import integer_power, modulo, remainder
from trivet.kir.elementary.logarithm import log, log1p, log2, log10, power
from trivet.kir.elementary.trigonometric import acos, asin, atan, cos, sin, tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "flushed_exp",
    "integer_power",
    "log",
    "log1p",
    "log2",
    "log10",
    "logistic",
    "modulo",
    "power",
    "remainder",
    "sin",
    "sinh",
    "tan",
    "tanh",
]
