"""Support vector machines, with tables laid out as in libsvm."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, combinations, pairwise

import numpy as np

from trivet import ops
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.linear import linear_regressor
from trivet.frontends.onnx.operators.ml.scores import best, both_classes, labelled, transformed
from trivet.frontends.onnx.operators.ml.tables import (
    Floats,
    Ints,
    Texts,
    choice,
    filled,
    labels_of,
    rows_of,
    vector,
    weights_for,
)
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.values import Item
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value

_MOST_SWEEPS = 100
_LEAST_PROBABILITY = 1e-7


@operator("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Value:
    if n_supports:
        x = _kernel(rows_of(x), support_vectors, n_supports, kernel_type, kernel_params)
    score = linear_regressor(x, coefficients=coefficients, intercepts=rho)
    if one_class:
        return ops.select(ops.less(0, score), ops.constant(1, dtypes.f32), -1)
    return transformed(score, post_transform)


@operator("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    x: Value,
    *,
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
    coefficients: Floats = (),
    kernel_params: Floats = (0, 0, 0),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> tuple[Item, Value]:
    labels = labels_of(classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints or classlabels_strings)
    if not any(vectors_per_class):
        shared = [*rho[:1]] * classes
        scores = linear_regressor(x, coefficients=coefficients, intercepts=shared, targets=classes)
        return labelled(labels, best(scores)), transformed(scores, post_transform)
    if classes < 2 or len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise InvalidNode("its vectors_per_class must have a count for each of two or more classes")
    pairs = classes * (classes - 1) // 2
    offsets = vector(rho, pairs, "rho")
    near = _kernel(rows_of(x), support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    scores = ops.matmul(near, _pair_weights(coefficients, vectors_per_class)) + offsets
    wins = _by_class(ops.convert(ops.less(0, scores), dtypes.f32), classes)
    label = labelled(labels, best(ops.reduce(wins, ops.SUM, [2])))
    if prob_a or prob_b:
        odds = scores * vector(prob_a, pairs, "prob_a") + vector(prob_b, pairs, "prob_b")
        chances = ops.clamp(ops.logistic(-odds), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = _coupled(_by_class(chances, classes), classes)
    elif classes == 2:
        return label, both_classes(scores, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(scores, post_transform)


def _kernel(x: Value, elements: Floats, count: int, kind: str, parameters: Floats) -> Value:
    """How near each row is to each support vector."""
    vectors = weights_for(x, elements, count, "support_vectors")
    if len(parameters) != 3:
        raise InvalidNode("its kernel_params must be gamma, coef0 and degree")
    gamma, offset, degree = parameters

    def products() -> Value:
        return ops.matmul(x, ops.transpose(vectors, (1, 0)))

    def radial() -> Value:
        gaps = ops.reshape(x, (x.shape[0], 1, x.shape[1])) - vectors
        return ops.exp(ops.reduce(gaps * gaps, ops.SUM, [2]) * -gamma)

    kernels: dict[str, Callable[[], Value]] = {
        "LINEAR": products,
        "POLY": lambda: ops.power(products() * gamma + offset, degree),
        "RBF": radial,
        "SIGMOID": lambda: ops.tanh(products() * gamma + offset),
    }
    return choice(kernels, kind, "kernel_type")()


def _pair_weights(coefficients: Floats, counts: Ints) -> Value:
    """A column for each pair of classes, in which only their own support vectors have weight."""
    classes, total = len(counts), sum(counts)
    if len(coefficients) != (classes - 1) * total:
        raise InvalidNode(f"its coefficients must be {classes - 1} rows of {total}")
    given = np.reshape(coefficients, (classes - 1, total))
    own = [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    weights = filled((total, classes * (classes - 1) // 2), 0, dtypes.f32)
    for pair, (i, j) in enumerate(combinations(range(classes), 2)):
        weights[own[i], pair], weights[own[j], pair] = given[j - 1, own[i]], given[i, own[j]]
    return ops.constant(weights)


def _by_class(chances: Value, classes: int) -> Value:
    """From the chance that the first of each pair wins: that class i beats class j, at [i, j]."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    never = ops.full((chances.shape[0], 1), 0, chances.dtype)
    return ops.take(ops.concat([chances, 1 - chances, never], 1), ops.constant(places), 1)


def _coupled(beats: Value, classes: int) -> Value:
    """The probabilities that best fit pairwise ones, by the second method of Wu, Lin and Weng.

    It minimizes p'Qp, one class at a time. Each row stops by itself, at libsvm's tolerance.
    """
    rows, loses = beats.shape[0], ops.transpose(beats, (0, 2, 1))
    diagonal = ops.reduce(loses * loses, ops.SUM, [2])
    on_diagonal = ops.constant(np.eye(classes, dtype=bool))
    q = ops.select(on_diagonal, ops.reshape(diagonal, (rows, classes, 1)), -(beats * loses))

    def slopes(p: Value) -> Value:
        qp = ops.reduce(q * ops.reshape(p, (rows, 1, classes)), ops.SUM, [2])
        return qp - ops.reduce(p * qp, ops.SUM, [1], keep=True)

    def adjust(which: Value, p: Value) -> list[Value]:
        p = ops.select(ops.equal(ops.iota(classes), which), p - slopes(p) / diagonal, p)
        p = p / ops.reduce(p, ops.SUM, [1], keep=True)
        return [ops.less(which + 1, classes), which + 1, p]

    def sweep(number: Value, p: Value) -> list[Value]:
        error = ops.reduce(ops.absolute(slopes(p)), ops.MAX, [1], keep=True)
        moves = ops.less_equal(0.005 / classes, error)
        any_moves = ops.less(0, ops.reduce(ops.convert(moves, dtypes.i32), ops.MAX, [0, 1]))
        _, better = ops.while_loop(any_moves, adjust, zero, p)
        again = ops.bit_and(any_moves, ops.less(number + 1, _MOST_SWEEPS))
        return [
            again,
            number + 1,
            ops.select(moves, better, ops.select(ops.is_nan(error), error, p)),
        ]

    zero, even = ops.constant(0, dtypes.i64), ops.full((rows, classes), 1 / classes, dtypes.f32)
    return ops.while_loop(ops.constant(True), sweep, zero, even)[1]
