"""The math library: straight-line kernel IR for f32 and f64, at any vector width."""

from trivet.kir.elementary.error_function import erf
from trivet.kir.elementary.exponential import exp, expm1, flushed_exp, logistic, tanh
from trivet.kir.elementary.logarithm import log, log1p, power
from trivet.kir.elementary.trigonometric import atan, cos, sin

__all__ = [
    "atan",
    "cos",
    "erf",
    "exp",
    "expm1",
    "flushed_exp",
    "log",
    "log1p",
    "logistic",
    "power",
    "sin",
    "tanh",
]
