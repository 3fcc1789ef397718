"""Activation functions, in forms that keep their accuracy near zero and far from it."""

from __future__ import annotations

import math

from trivet import ops
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value

_MISH_IS_LINEAR = 20.0
"""From here on, Mish gives its input back in every type."""


@operator("Relu")
def relu(x: Value) -> Value:
    return ops.maximum(x, 0)


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    """A bound that is left out is the end of the finite numbers, so infinities are clipped too."""
    if x.dtype.is_float:
        low, high = x.dtype.finite_range
        return ops.clamp(x, low if min is None else min, high if max is None else max)
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return widely(lambda x: ops.select(ops.less(x, 0), x * alpha, x), x)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return ops.select(ops.less(x, 0), x * ops.broadcast_to(slope, x.shape), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return widely(lambda x: ops.clamp(alpha * x + beta, 0, 1), x)


@operator("HardSwish")
def hard_swish(x: Value) -> Value:
    return widely(lambda x: x * hard_sigmoid(x, alpha=1 / 6), x)


@operator("Softplus")
def softplus(x: Value) -> Value:
    def compute(x: Value) -> Value:
        # `maximum` and `absolute` would take different sides at 0, and spoil the derivative there.
        return ops.select(ops.less(x, 0), 0, x) + ops.log1p(ops.exp(-ops.absolute(x)))

    return widely(compute, x)


@operator("Softsign")
def softsign(x: Value) -> Value:
    return widely(lambda x: x / (1 + ops.absolute(x)), x)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return widely(lambda x: ops.select(ops.less(x, 0), alpha * ops.expm1(_below(x)), x), x)


@operator("Selu")
def selu(
    x: Value, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Value:
    return widely(lambda x: gamma * elu(x, alpha=alpha), x)


@operator("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 0:
        raise InvalidNode("alpha is 0, but the input is divided by it")
    return widely(lambda x: ops.select(ops.less(x, 0), alpha * ops.expm1(_below(x) / alpha), x), x)


@operator("Mish")
def mish(x: Value) -> Value:
    def compute(x: Value) -> Value:
        # With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2).
        e = ops.exp(ops.minimum(x, _MISH_IS_LINEAR))
        n = e * (e + 2)
        return x * (n / (n + 2))

    return widely(compute, x)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return widely(lambda x: x * ops.logistic(x if alpha == 1 else alpha * x), x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return widely(lambda x: ops.select(ops.less(alpha, x), x, 0), x)


@operator("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = ops.convert(x, x.dtype.computed if x.dtype.is_float else dtypes.f64)
    below, above = ops.less(wide, -lambd), ops.less(lambd, wide)
    if x.dtype.is_integer and float(bias).is_integer():  # f64 does not hold every integer
        wide, shift = x, ops.convert(ops.convert(ops.constant(bias), dtypes.i64), x.dtype)
    else:
        shift = ops.constant(bias, wide.dtype)
    return ops.convert(ops.select(below, wide + shift, ops.select(above, wide - shift, 0)), x.dtype)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise InvalidNode(f"approximate is {approximate!r}, but must be 'none' or 'tanh'")
    return ops.gelu(x) if approximate == "none" else widely(_tanh_gelu, x)


def _below(x: Value) -> Value:
    """Keeps the side that is not chosen finite, or a gradient would be 0 times infinity."""
    return ops.minimum(x, 0)


def _tanh_gelu(x: Value) -> Value:
    return (x * 0.5) * (ops.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
