"""What follows an encoder: pooling over a text's tokens, and layers on the vector that is left."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from trivet import ops
from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families.layers import (
    ACTIVATIONS,
    Activation,
    Ports,
    Weights,
    along,
    layer_norm,
    like,
    linear,
)
from trivet.ir.dtypes import f32, i32
from trivet.ir.graph import Module, Value
from trivet.ir.sizes import Sizes

TORCH_ACTIVATIONS: dict[str, Activation] = {
    "GELU": ACTIVATIONS["gelu"],
    "Identity": lambda x: x,
    "ReLU": ACTIVATIONS["relu"],
    "SiLU": ACTIVATIONS["silu"],
    "Sigmoid": ops.logistic,
    "Tanh": ops.tanh,
}
_LEAST = 1e-12


class Span:
    """Each text's states from its `first` token up to its `end`. Sums see the others as zeros."""

    def __init__(self, states: Value, first: Value, end: Value) -> None:
        self._states = states
        self.place = ops.broadcast(ops.convert(ops.iota(states.shape[1]), f32), states.shape, [1])
        self.first, self.end = (ops.convert(x, f32) for x in (first, end))
        self.count = self.end - self.first

    def sum(self, weights: Value | float = 1) -> Value:
        return ops.reduce(self._only(self._states * weights, 0), ops.SUM, [1])

    def max(self) -> Value:
        return ops.reduce(self._only(self._states, -math.inf), ops.MAX, [1])

    def at(self, place: Value) -> Value:
        chosen = ops.equal(self.place, along(self.place, place))
        return ops.reduce(ops.select(chosen, self._states, 0), ops.SUM, [1])

    def _only(self, x: Value, otherwise: float) -> Value:
        begun = ops.less_equal(along(x, self.first), self.place)
        return ops.select(
            ops.bit_and(begun, ops.less(self.place, along(x, self.end))), x, otherwise
        )


def _over(x: Value, divisor: Value) -> Value:
    return x / along(x, ops.maximum(divisor, _LEAST))


POOLINGS: dict[str, Callable[[Span], Value]] = {
    "cls": lambda span: span.at(span.first),
    "max": Span.max,
    "mean": lambda span: _over(span.sum(), span.count),
    "mean_sqrt_len_tokens": lambda span: _over(span.sum(), ops.sqrt(span.count)),
    "weightedmean": lambda span: _over(
        span.sum(span.place + 1), span.count * (span.first + span.end + 1) / 2
    ),
    "lasttoken": lambda span: span.at(span.end - 1),
}
"""By sentence-transformers' names."""


@dataclass(frozen=True)
class _Weighted:
    checkpoint: Checkpoint = field(repr=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "digest", self.checkpoint.digest)


@dataclass(frozen=True)
class Dense(_Weighted):
    outputs: int
    bias: bool
    activation: str
    residual: bool

    def __call__(self, x: Value) -> Value:
        weights = Weights(self.checkpoint)
        y = linear(weights / "linear", x, self.outputs, self.bias)
        y = TORCH_ACTIVATIONS[self.activation](y)
        if not self.residual:
            return y
        return y + (x if x.shape == y.shape else linear(weights / "residual", x, self.outputs))


@dataclass(frozen=True)
class LayerNorm(_Weighted):
    def __call__(self, x: Value) -> Value:
        return layer_norm(Weights(self.checkpoint, "norm"), x, 1e-5)


@dataclass(frozen=True)
class Normalize:
    def __call__(self, x: Value) -> Value:
        return _over(x, ops.sqrt(ops.reduce(x * x, ops.SUM, [-1])))


@dataclass(frozen=True)
class Activate:
    activation: str

    def __call__(self, x: Value) -> Value:
        return TORCH_ACTIVATIONS[self.activation](x)


Layer = Dense | LayerNorm | Normalize | Activate


@dataclass(frozen=True)
class Head:
    """A front end that gives `vectors`. With no `poolings`, its `states` are one for each text.

    If it is `normalized`, the dimensions that are not `kept` have no share in a vector's length.
    """

    width: int
    poolings: tuple[str, ...]
    layers: tuple[Layer, ...]
    normalized: bool

    @property
    def role(self) -> str:
        """All that decides the graph, its weights included."""
        return repr(self)

    @property
    def outputs(self) -> int:
        widths = [layer.outputs for layer in self.layers if isinstance(layer, Dense)]
        return widths[-1] if widths else self.width * max(len(self.poolings), 1)

    def __call__(self, sizes: Sizes) -> Module:
        with Ports(sizes) as ports:
            if self.poolings:
                states = ports.named("states", f32, "texts", "tokens", self.width)
                first, end = (ports.named(name, i32, "texts") for name in ("first", "end"))
                with ports.at("pooling"):
                    span = Span(states, first, end)
                    x = ops.concat([POOLINGS[name](span) for name in self.poolings], 1)
            else:
                x = ports.named("states", f32, "texts", self.width)
            for layer in self.layers:
                with ports.at(type(layer).__name__):
                    x = layer(x)
            if self.normalized:
                with ports.at(Normalize.__name__):
                    x = Normalize()(x * like(x, ports.named("kept", f32, self.outputs)))
            return ports.module({"vectors": x})
