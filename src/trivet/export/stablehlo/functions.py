"""The elementary functions that StableHLO lacks, in terms of those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from trivet.export.stablehlo.writer import Tensor

_LARGE = 2.0**30
"""From here on, 1 is lost beside a square."""


def _cathetus(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).apply("sqrt")


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Hyperbolic functions are built from half their argument, and so overflow no sooner."""
    return (x * 0.5).apply("exponential_minus_one"), (x * -0.5).apply("exponential_minus_one")


def _sinh(x: Tensor) -> Tensor:
    up, down = _halves(x)
    return (up - down) * ((up + down) * 0.5 + 1)


def _cosh(x: Tensor) -> Tensor:
    up, down = _halves(x)
    gap = up - down
    return gap * 0.5 * gap + 1


def _asinh(x: Tensor) -> Tensor:
    a = abs(x)
    square = a * a
    return x.apply("sign") * _log_of_sum(a, a + square / (1 + (1 + square).apply("sqrt")))


def _acosh(x: Tensor) -> Tensor:
    above = x - 1
    return _log_of_sum(x, above + above.apply("sqrt") * (x + 1).apply("sqrt"))


def _log_of_sum(x: Tensor, less_one: Tensor) -> Tensor:
    return (x > _LARGE).select(x.apply("log") + math.log(2), less_one.apply("log_plus_one"))


def _erf(x: Tensor) -> Tensor:
    """Below 1, the Taylor series. Above, the trapezoidal rule for an integral that gives erfc.

    With a step of `h`, that rule is off by about `exp(-(pi/h)**2)` once its poles are allowed for.
    """
    h, nodes, terms = (0.5, 12, 19) if x.dtype == np.float64 else (0.75, 5, 11)
    a = abs(x).apply("minimum", math.pi / h)
    square = a * a
    series = x.like(0)
    for n in reversed(range(terms)):
        coefficient = (-1) ** n / (math.factorial(n) * (2 * n + 1))
        series = series * square + coefficient * 2 / math.sqrt(math.pi)
    total = 0.5 / square
    for n in range(1, nodes + 1):
        total = total + math.exp(-((n * h) ** 2)) / (square + (n * h) ** 2)
    poles = 2 / (a * (2 * math.pi / h)).apply("exponential_minus_one")
    rest = a * (2 * h / math.pi) * (-square).apply("exponential") * total - poles
    return (a < 1).select(x * series, x.apply("sign") * (1 - rest))


FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "asin": lambda x: x.apply("atan2", _cathetus(x)),
    "acos": lambda x: _cathetus(x).apply("atan2", x),
    "atan": lambda x: x.apply("atan2", 1),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (x.apply("log_plus_one") - (-x).apply("log_plus_one")) * 0.5,
    "erf": _erf,
    "log2": lambda x: x.apply("log") / math.log(2),
    "log10": lambda x: x.apply("log") / math.log(10),
}
