"""Random operators, which give the same numbers on every call.

An element follows from its row-major position and a key. The key follows from the node's seed, or
else its place in the model, and from the turn of each loop around it. A model that is imported
with a seed for an input mixes that in too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx import operands
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.indices import Shape
from trivet.ops.random import threefry


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(_shape(shape), dtype_of(dtype), low, high, seed)


@operator("RandomUniformLike")
def random_uniform_like(
    x: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(x.shape, _dtype(dtype, x), low, high, seed)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(_shape(shape), dtype_of(dtype), mean, scale, seed)


@operator("RandomNormalLike")
def random_normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(x.shape, _dtype(dtype, x), mean, scale, seed)


@operator("Bernoulli")
def bernoulli(chance: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    wide = ops.convert(chance, _computed(chance.dtype))
    drawn = _fraction(_bits(chance.shape, seed), wide.dtype)
    return ops.convert(ops.less(drawn, wide), _dtype(dtype, chance))


@operator("Multinomial")
def multinomial(
    logits: Value,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    """A sample is the class whose logit is the largest once Gumbel noise is added."""
    if logits.rank != 2 or sample_size < 0:
        raise InvalidNode(f"{sample_size} samples cannot be drawn from each row of {logits.type}")
    rows, classes = logits.shape
    current().require(1, "<=", classes, "the number of classes")
    shape = (rows, sample_size, classes)
    inside = ops.maximum(_fraction(_bits(shape, seed), dtypes.f64), 2.0**-54)
    scores = ops.broadcast(ops.convert(logits, dtypes.f64), shape, [0, 2])
    scores -= ops.log(-ops.log(inside))
    beaten = ops.less(scores, ops.reduce(scores, ops.MAX, [2], keep=True))
    winners = ops.select(beaten, current().dims(classes - 1), ops.iota(classes))
    return ops.convert(ops.reduce(winners, ops.MIN, [2]), dtype_of(dtype))


@operator("Dropout")
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training: Value | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    if training is None or (training.array is not None and not training.array.any()):
        return [x, ops.full(x.shape, True, x.dtype if context().opset < 10 else dtypes.boolean)]
    wide = ops.convert(x, _computed(x.dtype))
    share = ops.reshape(ratio, ()) if isinstance(ratio, Value) else ops.constant(0.5)
    share = ops.select(ops.reshape(training, ()), ops.convert(share, wide.dtype), 0)
    kept = ops.less_equal(share, _fraction(_bits(x.shape, seed), wide.dtype))
    return [ops.convert(ops.select(kept, wide * (1 / (1 - share)), 0), x.dtype), kept]


def _uniform(shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Value:
    fraction = _fraction(_bits(shape, seed), _computed(dtype))
    drawn = ops.convert(fraction * high + (1 - fraction) * low, dtype)
    if not low < high:
        return drawn
    with np.errstate(over="ignore"):
        first, end = np.array([low, high], dtype.numpy)
    return ops.clamp(drawn, float(first), float(np.nextafter(end, first)))  # rounding may leave it


def _normal(shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Value:
    """Box and Muller's transform. For f32, the two halves of one draw are enough."""
    wide, first = _computed(dtype), _bits(shape, seed)
    second = _bits(shape, seed, stream=1) if wide is dtypes.f64 else ops.shift_left(first, 32)
    radius = ops.sqrt(-2 * ops.log(1 - _fraction(first, wide)))
    standard = radius * ops.cos(_fraction(second, wide) * math.tau)
    return ops.convert(standard * scale + mean, dtype)


def _bits(shape: Shape, seed: float | None, stream: int = 0) -> Value:
    """64 random bits for each element."""
    words = context().place if seed is None else [np.float64(seed).view(np.uint64)]
    key = ops.constant(2 * stream + (seed is None), dtypes.u64)
    varying = filter(None, [*context().turns, context().seed])
    for word in [*(ops.constant(word, dtypes.u64) for word in words), *varying]:
        key = threefry(ops.convert(word, dtypes.u64), key)
    positions = ops.reshape(ops.iota(dims.product(shape)), shape)
    return threefry(ops.convert(positions, dtypes.u64), key)


def _fraction(bits: Value, dtype: DType) -> Value:
    """A number in [0, 1), from as many of the top bits as the type holds exactly."""
    digits = int(np.finfo(dtype.numpy).nmant) + 1
    whole = ops.convert(ops.shift_right(bits, 64 - digits), dtypes.signed(dtype.bits))
    return ops.convert(whole, dtype) * 2.0**-digits


def _computed(dtype: DType) -> DType:
    if not dtype.is_float:
        raise InvalidNode(f"its type is {dtype}, but must be a float")
    return dtype.computed


def _dtype(code: int | None, like: Value) -> DType:
    return like.dtype if code is None else dtype_of(code)


def _shape(sizes: Sequence[int]) -> Shape:
    return tuple(operands.extents(sizes, "shape"))
