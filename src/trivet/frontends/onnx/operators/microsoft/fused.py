"""Activations, and products with what ONNX Runtime's optimizer fused into them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operators import activations
from trivet.frontends.onnx.operators.arithmetic import widely
from trivet.frontends.onnx.operators.convolutions import conv
from trivet.frontends.onnx.operators.layers import gemm
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.ir.graph import InvalidNode, Value

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "": lambda x: x,
    "Clip": activations.clip,
    "Elu": lambda x, alpha=1.0: activations.elu(x, alpha=alpha),
    "HardSigmoid": lambda x, alpha, beta: activations.hard_sigmoid(x, alpha=alpha, beta=beta),
    "HardSwish": lambda x, *_: activations.hard_swish(x),
    "LeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha=alpha),
    "ParametricSoftplus": lambda x, alpha, beta: alpha * activations.softplus(beta * x),
    "Relu": lambda x: ops.maximum(x, 0),
    "ScaledTanh": lambda x, alpha, beta: alpha * ops.tanh(beta * x),
    "Selu": lambda x, alpha, gamma: activations.selu(x, alpha=alpha, gamma=gamma),
    "Sigmoid": ops.logistic,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Tanh": ops.tanh,
    "ThresholdedRelu": lambda x, alpha=1.0: activations.thresholded_relu(x, alpha=alpha),
}
"""Each takes its parameters by position, in ONNX Runtime's order."""


def plus(x: Value, *terms: Value | None) -> Value:
    """Adds the terms that are given, in the type and shape of `x`."""
    for term in terms:
        if term is not None:
            x += ops.broadcast_to(ops.convert(term, x.dtype), x.shape)
    return x


@contributed("Gelu", "BiasGelu")
def bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return widely(lambda x: activations.gelu(plus(x, bias)), x)


@contributed("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return widely(lambda x: activations.gelu(plus(x, bias), approximate="tanh"), x)


@contributed("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return widely(lambda x: x * ops.logistic(x * alpha), x)


@contributed("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, flipped: int, rows_first: int) -> Value:
        x = ops.move_axis(x, 0, -2) if rows_first else x
        x = ops.move_axis(x, -1, -2) if flipped and x.rank > 1 else x
        return ops.convert(x, x.dtype.computed)

    y = ops.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return ops.convert(y if alpha == 1 else y * alpha, a.dtype)


@contributed("FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Value:
    given = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    if activation_alpha is None and given:
        raise InvalidNode("it has a later parameter of its activation, but no activation_alpha")
    return _activated(gemm(a, b, c, **product), activation, given)


@contributed("FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **sliding: Any,
) -> Value:
    return _activated(plus(conv(x, w, bias, **sliding), residual), activation, activation_params)


def _activated(x: Value, name: str, parameters: Sequence[float]) -> Value:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r}")
    return widely(lambda x: _ACTIVATIONS[name](x, *parameters), x)
