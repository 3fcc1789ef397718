"""Operators that map categories to other values. Strings are looked up by number, natively."""

from __future__ import annotations

from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.lookup import look_up, position_in
from trivet.frontends.onnx.operators.control import tensor
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.tables import Ints, Texts, labels_of, same_length
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.values import Item, Strings, carried, describe
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value

_NO_STRING = "_Unused"


@operator("CategoryMapper", domain=DOMAIN, takes=Takes.ITEMS)
def category_mapper(
    x: Item,
    *,
    cats_int64s: Ints = (),
    cats_strings: Texts = (),
    default_int64: int = -1,
    default_string: str = _NO_STRING,
) -> Item:
    integers, texts = ops.constant(cats_int64s, dtypes.i64), context().strings(cats_strings)
    if isinstance(x, Strings):
        return _mapped(x, texts, integers, ops.constant(default_int64, dtypes.i64))
    return _mapped(x, integers, texts, context().strings([default_string]))


@operator("LabelEncoder", domain=DOMAIN, takes=Takes.ITEMS)
def label_encoder_by_position(x: Item, *, classes_strings: Texts = (), **defaults: Any) -> Item:
    positions = range(len(classes_strings))
    return category_mapper(x, cats_int64s=positions, cats_strings=classes_strings, **defaults)


@operator("LabelEncoder", domain=DOMAIN, since=2, takes=Takes.ITEMS)
def label_encoder(
    x: Item,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = _NO_STRING,
    default_tensor: Array | Strings | None = None,
    **lists: Any,
) -> Item:
    keys, values = _listed(lists, "keys"), _listed(lists, "values")
    default: Item
    if default_tensor is not None:
        default = _item(default_tensor)
    elif isinstance(values, Strings):
        default = context().strings([default_string])
    else:
        default = ops.constant(default_float if values.dtype.is_float else default_int64)
    return _mapped(x, keys, values, default)


@operator("OneHotEncoder", domain=DOMAIN, takes=Takes.ITEMS)
def one_hot_encoder(
    item: Item, *, cats_int64s: Ints = (), cats_strings: Texts = (), zeros: int = 1
) -> Value:
    categories = labels_of(cats_int64s, cats_strings)
    _check_kind(item, categories, "input")
    x, keys = tensor(item), _elements(categories)
    place = position_in(ops.convert(x, dtypes.i64), keys)
    if not zeros:
        unknown = ops.convert(ops.equal(place, len(keys)), dtypes.i64)
        count = ops.bind(ops.reduce(unknown, ops.SUM, range(x.rank)))
        current().require(count, "<=", 0, "the number of values that are in no category")
    return ops.convert(
        ops.equal(ops.reshape(place, (*x.shape, 1)), ops.iota(len(keys))), dtypes.f32
    )


def _mapped(item: Item, keys: Item, values: Item, default: Item) -> Item:
    _check_kind(item, keys, "input")
    _check_kind(default, values, "default")
    same_length(keys=_elements(keys), values=_elements(values))
    if tensor(item).dtype is not tensor(keys).dtype:
        raise InvalidNode(f"its input is {describe(item)}, but its keys are {describe(keys)}")
    if _elements(default).size != 1:
        raise InvalidNode("its default_tensor must have one element")
    found = look_up(tensor(item), _elements(keys), _elements(values), _elements(default)[0])
    return carried(values, found)


def _listed(lists: dict[str, Any], role: str) -> Value | Strings:
    """The keys or the values, from whichever attribute has them."""
    names = [name for name in lists if name.startswith(role)]
    if len(names) != 1:
        raise InvalidNode(f"it must have exactly one attribute that lists its {role}")
    given = lists[names[0]]
    match names[0].removeprefix(role):
        case "_strings":
            return context().strings(given)
        case "_floats":
            return ops.constant(given, dtypes.f32)
        case "_int64s":
            return ops.constant(given, dtypes.i64)
    return _item(given)


def _item(given: Array | Strings) -> Value | Strings:
    return given if isinstance(given, Strings) else ops.constant(given)


def _elements(constant: Item) -> Array:
    array = tensor(constant).array
    assert array is not None
    return np.ravel(array)


def _check_kind(item: Item, like: Item, subject: str) -> None:
    if isinstance(item, Strings) != isinstance(like, Strings):
        wanted = "strings" if isinstance(like, Strings) else "numbers"
        raise InvalidNode(f"its {subject} is {describe(item)}, but must be {wanted}")
