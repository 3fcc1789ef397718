"""The optimizers of ai.onnx.preview.training. Each takes a rate, a step count and tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trivet import ops
from trivet.frontends.onnx.registry import operator
from trivet.ir.graph import InvalidNode, Value

_DOMAIN = "ai.onnx.preview.training"
_ALPHA, _BETA = float(np.float32(0.9)), float(np.float32(0.999))
"""Adam's defaults, as the f32 that an attribute is. `1 - beta` magnifies the difference."""


@operator("Adagrad", domain=_DOMAIN)
def adagrad(
    *operands: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Value]:
    def update(rate: Value, steps: Value, x: Value, gradient: Value, squares: Value) -> list[Value]:
        gradient += norm_coefficient * x
        squares += gradient * gradient
        decayed = rate / (1 + steps * decay_factor)
        return [x - decayed * gradient / (ops.sqrt(squares) + epsilon), squares]

    return _each_tensor(update, operands, kinds=3)


@operator("Adam", domain=_DOMAIN)
def adam(
    *operands: Value,
    alpha: float = _ALPHA,
    beta: float = _BETA,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    def update(
        rate: Value, steps: Value, x: Value, gradient: Value, velocity: Value, squares: Value
    ) -> list[Value]:
        gradient += norm_coefficient * x
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * (gradient * gradient)
        unbiased = rate * ops.sqrt(1 - ops.power(beta, steps)) / (1 - ops.power(alpha, steps))
        rate = ops.select(ops.less(0, steps), unbiased, rate)
        x -= rate * (velocity / (ops.sqrt(squares) + epsilon))
        return [(1 - norm_coefficient_post) * x, velocity, squares]

    return _each_tensor(update, operands, kinds=4)


@operator("Momentum", domain=_DOMAIN)
def momentum(
    *operands: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    if mode not in ("standard", "nesterov"):
        raise InvalidNode(f"its mode is {mode!r}, but must be 'standard' or 'nesterov'")

    def update(rate: Value, steps: Value, x: Value, gradient: Value, old: Value) -> list[Value]:
        gradient += norm_coefficient * x
        velocity = alpha * old + ops.select(ops.less(0, steps), beta * gradient, gradient)
        change = velocity if mode == "standard" else gradient + alpha * velocity
        return [x - rate * change, velocity]

    return _each_tensor(update, operands, kinds=3)


def _each_tensor(
    update: Callable[..., Sequence[Value]], operands: Sequence[Value], kinds: int
) -> list[Value]:
    """Inputs and outputs are listed by kind: all the weights, then all the gradients, and so on."""
    rate, steps, *tensors = operands
    count, extra = divmod(len(tensors), kinds)
    if extra or not count:
        raise InvalidNode(f"it has {len(tensors)} tensors, but needs {kinds} for each weight")
    results = []
    for position, x in enumerate(tensors[:count]):
        scalars = (ops.convert(ops.reshape(z, ()), x.dtype) for z in (rate, steps))
        results.append(update(*scalars, *tensors[position::count]))
    return [y for kind in zip(*results, strict=True) for y in kind]
