"""Checks the attributes that hold a model's tables, and the rows of features that meet them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from trivet import ops
from trivet.errors import ResourceError
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.values import Strings
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.constants import LARGEST_CONSTANT
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Value

Ints = Sequence[int]
Floats = Sequence[float]
Texts = Sequence[str]
_K = TypeVar("_K")
_V = TypeVar("_V")


def rows_of(x: Value, dtype: DType = dtypes.f32) -> Value:
    """A matrix of features. A vector is one row."""
    if x.rank not in (1, 2):
        raise InvalidNode(f"its input has {x.rank} axes, but must have 1 or 2")
    return ops.convert(x if x.rank == 2 else ops.reshape(x, (1, *x.shape)), dtype)


def weights_for(x: Value, elements: Floats, count: int, name: str) -> Value:
    """`count` rows of weights, each as long as a row of `x`."""
    if count < 1 or not elements or len(elements) % count:
        raise InvalidNode(f"its {len(elements)} {name} do not make {count} rows")
    current().require(x.shape[1], "==", len(elements) // count, "the number of features")
    return ops.constant(np.array(elements, np.float32).reshape(count, -1))


def vector(elements: Floats, length: int, name: str) -> Value:
    if len(elements) != length:
        raise InvalidNode(f"its {name} has {len(elements)} elements, but must have {length}")
    return ops.constant(elements, dtypes.f32)


def same_length(**columns: Sequence[Any] | Array) -> None:
    (first, length), *others = ((name, len(column)) for name, column in columns.items())
    for name, other in others:
        if other != length:
            raise InvalidNode(f"its {name} has {other} elements, but its {first} has {length}")


def within(positions: Array, count: int, subject: str) -> Array:
    wrong = positions[(positions < 0) | (positions >= count)]
    if wrong.size:
        raise InvalidNode(f"it refers to {subject} {wrong[0]}, which does not exist")
    return positions


def filled(shape: Sequence[int], fill: float, dtype: DType) -> Array:
    """A dense table for attributes that list only some of its elements."""
    if math.prod(shape) * dtype.size > LARGEST_CONSTANT:
        raise ResourceError(
            f"a table of shape {tuple(shape)} takes more than {LARGEST_CONSTANT:,} bytes, which is "
            f"trivet's limit.\nFix: export a model with fewer classes or targets."
        )
    return np.full(shape, fill, dtype.numpy)


def choice(options: Mapping[_K, _V], given: _K, name: str) -> _V:
    if given not in options:
        allowed = ", ".join(map(str, options))
        raise InvalidNode(f"its {name} is {given!r}, but must be one of {allowed}")
    return options[given]


def labels_of(integers: Ints, texts: Texts) -> Value | Strings:
    """A list that a node gives either as integers or as strings."""
    if bool(integers) == bool(texts):
        raise InvalidNode("it must list either integers or strings as its labels")
    return context().strings(texts) if texts else ops.constant(integers, dtypes.i64)
