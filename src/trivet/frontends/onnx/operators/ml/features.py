"""Operators that scale, fill in and arrange numeric features."""

from __future__ import annotations

import math
from collections.abc import Callable

from trivet import ops
from trivet.frontends.onnx.operands import smaller
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.tables import Floats, Ints, choice, rows_of
from trivet.frontends.onnx.registry import operator
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value

_NORMS: dict[str, Callable[[Value], Value]] = {
    "MAX": lambda x: ops.reduce(x, ops.MAX, [-1], keep=True),
    "L1": lambda x: ops.reduce(ops.absolute(x), ops.SUM, [-1], keep=True),
    "L2": lambda x: ops.sqrt(ops.reduce(x * x, ops.SUM, [-1], keep=True)),
}


@operator("Scaler", domain=DOMAIN)
def scaler(x: Value, *, offset: Floats = (0,), scale: Floats = (1,)) -> Value:
    x = x if x.dtype is dtypes.f64 else ops.convert(x, dtypes.f32)
    scaled = (x - _per_feature(x, offset, "offset")) * _per_feature(x, scale, "scale")
    return ops.convert(scaled, dtypes.f32)


@operator("Normalizer", domain=DOMAIN)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    x = ops.convert(x, dtypes.f32)
    size = choice(_NORMS, norm, "norm")(x)
    return x / ops.select(ops.equal(size, 0), 1, size)


@operator("Binarizer", domain=DOMAIN)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    wide = x if x.dtype.is_float else ops.convert(x, dtypes.f64)
    return ops.convert(ops.less(threshold, wide), x.dtype)


@operator("Imputer", domain=DOMAIN)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    if x.dtype.is_float:
        fill = _per_feature(x, imputed_value_floats, "imputed_value_floats")
        is_nan = math.isnan(replaced_value_float)
        missing = ops.is_nan(x) if is_nan else ops.equal(x, replaced_value_float)
    else:
        fill = _per_feature(x, imputed_value_int64s, "imputed_value_int64s")
        missing = ops.equal(ops.convert(x, dtypes.i64), replaced_value_int64)
    return ops.select(missing, fill, x)


@operator("ArrayFeatureExtractor", domain=DOMAIN)
def array_feature_extractor(x: Value, columns: Value) -> Value:
    x = rows_of(x, x.dtype) if x.rank < 2 else x
    return ops.take(x, ops.reshape(columns, (columns.type.count,)), -1)


@operator("FeatureVectorizer", domain=DOMAIN)
def feature_vectorizer(*inputs: Value, inputdimensions: Ints = ()) -> Value:
    """Each input is cut, or filled with zeros, to its stated width."""
    if len(inputdimensions) != len(inputs) or min(inputdimensions) < 0:
        raise InvalidNode(f"its inputdimensions must have a width for each of {len(inputs)} inputs")
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = rows_of(ops.reshape(x, (x.shape[0], dims.product(x.shape[1:]))) if x.rank > 2 else x)
        kept = smaller(width, rows.shape[1])
        parts.append(ops.pad(ops.narrow(rows, 1, 0, kept), (0, 0), (0, width - kept)))
    return ops.concat(parts, 1)


def _per_feature(x: Value, elements: Floats, name: str) -> Value:
    if not elements:
        raise InvalidNode(f"its input is {x.dtype}, so it needs {name}")
    if len(elements) == 1:
        return ops.constant(elements[0], x.dtype)
    current().require(x.shape[-1], "==", len(elements), "the number of features")
    return ops.constant(elements, x.dtype)
