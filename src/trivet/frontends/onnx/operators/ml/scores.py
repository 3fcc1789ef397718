"""Turns a matrix of raw scores into probabilities and labels."""

from __future__ import annotations

import math
from collections.abc import Callable

from trivet import ops
from trivet.frontends.onnx.operators.ml.tables import choice
from trivet.frontends.onnx.values import Item, carried, carrier
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.graph import Value

_WINITZKI = 0.147


def _softmax_of_nonzero(x: Value) -> Value:
    weights = ops.exp(x - ops.reduce(x, ops.MAX, [1], keep=True))
    weights = ops.select(ops.less_equal(ops.absolute(x), 1e-7), 0, weights)
    return weights / ops.reduce(weights, ops.SUM, [1], keep=True)


def _probit(p: Value) -> Value:
    """By Winitzki's approximate inverse of erf, as in ONNX's reference and ONNX Runtime."""
    x = p * 2 - 1
    logarithm = ops.log((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    size = ops.sqrt(ops.sqrt(middle * middle - logarithm / _WINITZKI) - middle) * math.sqrt(2)
    return ops.select(ops.less(x, 0), -size, size)


TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": ops.logistic,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""In the order of the numbers that TreeEnsemble gives them."""


def transformed(scores: Value, transform: str) -> Value:
    return choice(TRANSFORMS, transform, "post_transform")(scores)


def both_classes(score: Value, transform: str, *, is_probability: bool) -> Value:
    """Two columns from that of the second class, by ONNX Runtime's rules. ONNX has none."""
    choice(TRANSFORMS, transform, "post_transform")
    is_margin = transform == "LOGISTIC" or not is_probability
    both = ops.concat([-score if is_margin else 1 - score, score], 1)
    return transformed(both, transform) if transform in ("LOGISTIC", "PROBIT") else both


def best(scores: Value) -> Value:
    """The first column of each row that has its highest score."""
    columns = scores.shape[1]
    lower = ops.less(scores, ops.reduce(scores, ops.MAX, [1], keep=True))
    return ops.reduce(ops.select(lower, current().dims(columns), ops.iota(columns)), ops.MIN, [1])


def above(score: Value, threshold: float) -> Value:
    """Class 1 for each row whose only score passes the threshold, and otherwise class 0."""
    return ops.convert(ops.less(threshold, ops.reshape(score, score.shape[:1])), dtypes.i64)


def labelled(labels: Item, classes: Value) -> Item:
    return carried(labels, ops.take(carrier(labels), classes, 0))
