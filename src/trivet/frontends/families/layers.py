"""What families share: named inputs and outputs, and the layers that transformers are made of."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from trivet import ops
from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families.config import Config
from trivet.ir.builder import Builder, current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Module, Parameter, TensorType, Value
from trivet.ir.sizes import Sizes
from trivet.ops.matrices import Matrix

Activation = Callable[[Value], Value]


class Ports(Builder):
    """A builder whose inputs and outputs have names, and which finishes as a module."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self._sizes = sizes
        self._parameters: list[Parameter] = []
        self._axes: dict[str, Dim] = {}

    def named(self, name: str, dtype: DType, *shape: Dim | str) -> Value:
        """The next input. An axis with a name is free, and as long as all others of that name."""
        own = [
            self._sizes.free_axis(name, i) if isinstance(n, str) else n for i, n in enumerate(shape)
        ]
        names = tuple(n if isinstance(n, str) else None for n in shape)
        self._parameters.append(Parameter(name, TensorType(dtype, tuple(own)), names))
        value = self.input(self._parameters[-1].type)
        for axis, size in zip(names, own, strict=True):
            if axis is not None:
                self.require(size, "==", self._axes.setdefault(axis, size), f"the count of {axis}")
        return value

    def module(
        self, outputs: Mapping[str, Value], states: Mapping[str, Value] | None = None
    ) -> Module:
        """`states` has the next value of each input that is updated in the caller's buffer."""
        states, inputs = states or {}, [parameter.name for parameter in self._parameters]
        return Module(
            self.finish([*outputs.values(), *states.values()]),
            tuple(self._parameters),
            (*outputs, *(f"next.{name}" for name in states)),
            self._sizes.guards,
            {n: inputs.index(name) for n, name in enumerate(states, len(outputs))},
        )


@dataclass(frozen=True)
class Weights:
    """The tensors of one of a checkpoint's modules. `weights / "mlp"` are those of a part."""

    checkpoint: Checkpoint
    name: str = ""

    def __truediv__(self, part: str | int) -> Weights:
        return replace(self, name=f"{self.name}.{part}".strip("."))

    def __contains__(self, tensor: str) -> bool:
        return (self / tensor).name in self.checkpoint

    def holding(self, tensor: str, *parts: str) -> Weights:
        """The first of these parts to have a tensor. If none has, errors will name the first."""
        return self / next((part for part in parts if tensor in self / part), parts[0])

    def at(self) -> AbstractContextManager[None]:
        """Names the nodes that are made in the block after this module."""
        return current().at(self.name)

    def array(self, tensor: str, *shape: Dim) -> Array:
        return self.checkpoint.array((self / tensor).name, *map(_fixed, shape))

    def constant(self, tensor: str, *shape: Dim) -> Value:
        return ops.constant(self.array(tensor, *shape))

    def matrix(self, outputs: Dim, inputs: Dim, transposed: bool = False) -> Matrix:
        name = (self / "weight").name
        return self.checkpoint.matrix(name, _fixed(outputs), _fixed(inputs), transposed=transposed)


def _fixed(size: Dim) -> int:
    assert isinstance(size, int)
    return size


def linear(
    weights: Weights, x: Value, outputs: Dim, bias: bool = False, transposed: bool = False
) -> Value:
    with weights.at():
        y = ops.project(x, weights.matrix(outputs, x.shape[-1], transposed))
        return y + like(y, weights.constant("bias", outputs)) if bias else y


def linears(weights: Weights, x: Value, parts: Mapping[str, int], bias: bool) -> list[Value]:
    """Several layers on the same rows, as one product if their formats allow it."""
    layers = [(weights / part, outputs) for part, outputs in parts.items()]
    joined = Matrix.joined([layer.matrix(outputs, x.shape[-1]) for layer, outputs in layers])
    if joined is None:
        return [linear(layer, x, outputs, bias) for layer, outputs in layers]
    with (weights / "+".join(parts)).at():
        y = ops.project(x, joined)
        if bias:
            y += like(y, ops.concat([layer.constant("bias", n) for layer, n in layers], 0))
        return split(y, *parts.values())


def onto(residual: Value, y: Value) -> Value:
    """Their sum, under the name of what made `y`, with which it shares a step."""
    with current().at(*(y.node.origins if y.node else ())):
        return y + residual


def split(x: Value, *widths: int) -> list[Value]:
    """Along the last axis."""
    starts = itertools.accumulate(widths[:-1], initial=0)
    return [ops.narrow(x, x.rank - 1, *part) for part in zip(starts, widths, strict=True)]


def split_heads(x: Value, depth: int) -> Value:
    """`[..., heads * depth]` as `[..., heads, depth]`."""
    return ops.reshape(x, (*x.shape[:-1], x.shape[-1] // depth, depth))


def like(x: Value, other: Value) -> Value:
    """`other`, repeated along the first axes of `x`."""
    return ops.broadcast(other, x.shape, range(x.rank - other.rank, x.rank))


def along(x: Value, other: Value) -> Value:
    """`other`, repeated along the last axes of `x`."""
    return ops.broadcast(other, x.shape, range(other.rank))


def rms_norm(weights: Weights, x: Value, epsilon: float, shifted: bool = False) -> Value:
    """A `shifted` weight is stored less 1."""
    with weights.at():
        scale = weights.constant("weight", x.shape[-1])
        unit = x * along(x, 1 / ops.sqrt(ops.mean(x * x, [-1]) + epsilon))
        return unit * like(x, scale + 1 if shifted else scale)


def layer_norm(weights: Weights, x: Value, epsilon: float) -> Value:
    with weights.at():
        scale, bias = (like(x, weights.constant(name, x.shape[-1])) for name in ("weight", "bias"))
        return ops.normalize(x, epsilon=epsilon) * scale + bias


def _silu(x: Value) -> Value:
    return x * ops.logistic(x)


def _relu(x: Value) -> Value:
    return ops.maximum(x, 0)


def _quick_gelu(x: Value) -> Value:
    return x * ops.logistic(x * 1.702)


def _tanh_gelu(x: Value) -> Value:
    """(1 + tanh(u)) / 2 is the logistic of 2u."""
    return x * ops.logistic(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))


ACTIVATIONS: dict[str, Activation] = {
    "gelu": ops.gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "quick_gelu": _quick_gelu,
    "relu": _relu,
    "silu": _silu,
    "swish": _silu,
}


def activation(config: Config, key: str, default: str) -> Activation:
    return config.choice(key, ACTIVATIONS, "activations", default)
