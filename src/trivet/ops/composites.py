"""Ops that are defined by a decomposition, whose order docs/numerics.md states."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from trivet.ir.builder import emit
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Node, Role, Tangents, TensorType, Value
from trivet.kir.semantics import FLOAT
from trivet.ops import elementwise
from trivet.ops.contract import Composite, check_dtype, check_shape
from trivet.ops.contractions import dot
from trivet.ops.conversions import convert
from trivet.ops.elementwise import flush, flushed_exp, is_nan, maximum, select, sqrt
from trivet.ops.reductions import MAX, SUM, mean, reduce
from trivet.ops.views import broadcast, move_axis, or_zeros, summed


class _ShapeKeeping(Composite):
    def __call__(self, x: Value, **attributes: Any) -> Value:
        return convert(emit(self, convert(x, x.dtype.computed), **attributes), x.dtype)

    def infer(self, x: TensorType, **attributes: Any) -> TensorType:
        if self.role is Role.REDUCTION and not x.rank:
            raise InvalidNode(f"{self} needs an axis to work along")
        return TensorType(check_dtype(self, FLOAT, x), x.shape)


class Gelu(_ShapeKeeping):
    role = Role.ELEMENTWISE

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x / 2 * (1 + elementwise.erf.evaluate(np.asarray(x / math.sqrt(2)))))

    def decompose(self, x: Value) -> Value:
        return (x * 0.5) * (elementwise.erf(x * math.sqrt(0.5)) + 1)


class Softmax(_ShapeKeeping):
    """Along the last axis."""

    role = Role.REDUCTION

    def evaluate(self, x: Array) -> Array:
        weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return np.asarray(weights / weights.sum(-1, keepdims=True))

    def decompose(self, x: Value) -> Value:
        weights, total = _exponentials(x)
        return flush(weights * _along_rows(1 / total, x))

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        return _softmax_tangent(_forgiven(node.output), *filter(None, tangents))


class Normalize(_ShapeKeeping):
    """A layer norm along the last axis, before its scale and bias."""

    role = Role.REDUCTION

    def evaluate(self, x: Array, *, epsilon: float) -> Array:
        count = x.shape[-1]
        centred = x - x.sum(-1, keepdims=True) / count
        return np.asarray(centred / np.sqrt((centred**2).sum(-1, keepdims=True) / count + epsilon))

    def decompose(self, x: Value, *, epsilon: float) -> Value:
        centred = x - _along_rows(mean(x, [-1]), x)
        return centred * _along_rows(1 / sqrt(mean(centred * centred, [-1]) + epsilon), x)


class Attention(Composite):
    """Queries `[..., m, d]`, keys `[..., n, d]`, values `[..., n, e]` and a bias `[..., m, n]`.

    The bias is optional. With `forgives`, a row whose softmax is NaN weighs every value by 0.
    """

    role = Role.CONTRACTION

    def __call__(self, *operands: Value, scale: float = 1.0, forgives: bool = False) -> Value:
        dtype = operands[0].dtype
        wide = [convert(operand, dtype.computed) for operand in operands]
        return convert(emit(self, *wide, scale=scale, forgives=forgives), dtype)

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, *bias: TensorType, **attributes: Any
    ) -> TensorType:
        if min(q.rank, k.rank, v.rank) < 2:
            raise InvalidNode("queries, keys and values must each have at least 2 axes")
        check_shape(k.shape, (*q.shape[:-2], k.shape[-2], q.shape[-1]), "the keys")
        check_shape(v.shape, (*k.shape[:-1], v.shape[-1]), "the values")
        for given in bias:
            check_shape(given.shape, (*q.shape[:-1], k.shape[-2]), "the bias")
        return TensorType(check_dtype(self, FLOAT, q, k, v, *bias), (*q.shape[:-1], v.shape[-1]))

    def evaluate(
        self, q: Array, k: Array, v: Array, *bias: Array, scale: float, forgives: bool
    ) -> Array:
        weights = softmax.evaluate(sum(bias, q @ k.swapaxes(-1, -2) * scale))
        return np.asarray(np.where(np.isnan(weights) & forgives, 0, weights) @ v)

    def decompose(
        self, q: Value, k: Value, v: Value, *bias: Value, scale: float, forgives: bool
    ) -> Value:
        scores = dot(q, move_axis(k, -1, -2)) * scale
        weights, total = _exponentials(scores + bias[0] if bias else scores)
        if forgives:
            weights = select(_along_rows(is_nan(total), weights), 0, weights)
            total = select(is_nan(total), 1, total)
        mixed = dot(weights, v)
        return mixed * _along_rows(1 / maximum(total, 1), mixed)  # only no keys give less than 1

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (q, k, v, *bias), (d_q, d_k, d_v, *d_bias) = node.inputs, tangents

        def score(queries: Value, keys: Value) -> Value:
            return dot(queries, move_axis(keys, -1, -2)) * float(node["scale"])

        weights = _forgiven(softmax(sum(bias, score(q, k))))
        d_scores = summed([d_q and score(d_q, k), d_k and score(q, d_k), *d_bias])
        by_weights = d_scores and dot(_softmax_tangent(weights, d_scores), v)
        return or_zeros(summed([by_weights, d_v and dot(weights, d_v)]), node.output)


gelu = Gelu("gelu")
softmax = Softmax("softmax")
normalize = Normalize("normalize")
attention = Attention("attention")


def log_total(shifted: Value, axis: int) -> Value:
    """`log(sum(exp(shifted)))` along an axis on which the largest element is 0."""
    # The 1 that a maximum adds is kept out of the sum, where it would drown tiny terms.
    top = elementwise.equal(shifted, 0)
    ties = reduce(convert(top, shifted.dtype), SUM, [axis]) - 1
    terms = flushed_exp(shifted)
    return elementwise.log1p(reduce(select(top, terms - 1, terms), SUM, [axis]) + ties)


def _forgiven(weights: Value) -> Value:
    """A fully masked row is flat. Its NaN would spread even from where a model drops the row."""
    return select(is_nan(weights), 0, weights)


def _softmax_tangent(y: Value, change: Value) -> Value:
    return y * (change - _along_rows(reduce(y * change, SUM, [-1]), y))


def _along_rows(per_row: Value, like: Value) -> Value:
    return broadcast(per_row, like.shape, range(per_row.rank))


def _exponentials(x: Value) -> tuple[Value, Value]:
    weights = flushed_exp(x - _along_rows(reduce(x, MAX, [-1]), x))
    return weights, reduce(weights, SUM, [-1])
