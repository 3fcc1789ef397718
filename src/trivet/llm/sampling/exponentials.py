"""The arithmetic of sampling that rounds. It is compiled, since NumPy's varies with the machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from trivet.api.checkpoints import compiled
from trivet.api.settings import settings

if TYPE_CHECKING:
    from trivet.api.model import Model
    from trivet.ir.dtypes import Array
    from trivet.ir.graph import Module, Value
    from trivet.ir.sizes import Sizes

WHOLE = 2**30
"""The weight of the likeliest token. Weights are integers, so that their sums are exact."""


def log_total(logits: Array, most: float) -> float:
    """`log(sum(exp(logits - most)))`, where `most` is the largest."""
    feeds = {"x": logits, "factors": np.array([most, 1], np.float32)}
    return float(_model(_log_total).run(feeds)["y"])


def weights(scores: Array, most: float, temperature: float) -> Array:
    """`WHOLE * exp((scores - most) / temperature)`, rounded down."""
    feeds = {"x": scores, "factors": np.array([most, 1 / max(temperature, 1e-30)], np.float32)}
    result: Array = _model(_weights).run(feeds)["y"]
    return result


def _log_total(powers: Value) -> Value:
    from trivet import ops

    return ops.log(ops.reduce(powers, ops.SUM, [0]))


def _weights(powers: Value) -> Value:
    from trivet import ops
    from trivet.ir import dtypes

    return ops.convert(ops.convert(powers * WHOLE, dtypes.i32), dtypes.i64)


@cache
def _model(finish: Callable[[Value], Value]) -> Model:
    def frontend(sizes: Sizes) -> Module:
        from trivet import ops
        from trivet.ir import dtypes
        from trivet.ir.builder import Builder
        from trivet.ir.graph import Module, Parameter, TensorType

        shapes = {"x": (sizes.free_axis("x", 0),), "factors": (2,)}
        inputs = [Parameter(n, TensorType(dtypes.f32, x), (None,)) for n, x in shapes.items()]
        with Builder(sizes) as builder:
            x, factors = (builder.input(parameter.type) for parameter in inputs)
            most, scale = (ops.broadcast_to(ops.narrow(factors, 0, n, 1), x.shape) for n in (0, 1))
            graph = builder.finish([finish(ops.flushed_exp((x - most) * scale))])
        return Module(graph, tuple(inputs), ("y",), sizes.guards)

    return compiled(None, f"sampling {finish.__name__}", frontend, settings("cpu", None, 1, None))
