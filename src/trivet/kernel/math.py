"""Functions of a kernel's values. They give the bits that the same functions do in a model."""

from __future__ import annotations

from collections.abc import Callable

from trivet.kernel.values import Operand, Value, apply

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp", "expm1",
    "floor", "fma", "log", "log1p", "log2", "log10", "logistic", "maximum", "minimum", "sin",
    "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _of_a_float(name: str) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    return function


sqrt, floor, ceil, trunc = map(_of_a_float, ("sqrt", "floor", "ceil", "trunc"))
exp, expm1, logistic, erf = map(_of_a_float, ("exp", "expm1", "logistic", "erf"))
log, log1p, log2, log10 = map(_of_a_float, ("log", "log1p", "log2", "log10"))
sin, cos, tan = map(_of_a_float, ("sin", "cos", "tan"))
asin, acos, atan = map(_of_a_float, ("asin", "acos", "atan"))
sinh, cosh, tanh = map(_of_a_float, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_of_a_float, ("asinh", "acosh", "atanh"))


def minimum(a: Operand, b: Operand) -> Value:
    """NaN wins, and -0 is below +0."""
    return apply("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """NaN wins, and +0 is above -0."""
    return apply("maximum", a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once. WebGPU may round twice."""
    return apply("fma", a, b, c)
