"""Linear models."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.scores import (
    above,
    best,
    both_classes,
    labelled,
    transformed,
)
from trivet.frontends.onnx.operators.ml.tables import (
    Floats,
    Ints,
    Texts,
    labels_of,
    rows_of,
    vector,
    weights_for,
)
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.values import Item
from trivet.ir.graph import InvalidNode, Value


@operator("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    rows = rows_of(x)
    weights = weights_for(rows, coefficients, targets, "coefficients")
    scores = ops.matmul(rows, ops.transpose(weights, (1, 0)))
    if intercepts:
        scores = scores + vector(intercepts, targets, "intercepts")
    return transformed(scores, post_transform)


@operator("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Item, Value]:
    labels = labels_of(classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints or classlabels_strings)
    columns = len(intercepts) or (1 if x.shape[-1] == len(coefficients) else classes)
    scores = linear_regressor(x, coefficients=coefficients, intercepts=intercepts, targets=columns)
    if (columns, classes) == (1, 2):
        both = both_classes(scores, post_transform, is_probability=True)
        return labelled(labels, above(scores, 0)), both
    if columns != classes:
        raise InvalidNode(f"it has {columns} intercepts for {classes} classes")
    return labelled(labels, best(scores)), transformed(scores, post_transform)
