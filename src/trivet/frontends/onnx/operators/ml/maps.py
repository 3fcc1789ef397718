"""Operators that take or give dicts, through host steps."""

from __future__ import annotations

from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.tables import Ints, Texts, choice, labels_of, rows_of
from trivet.frontends.onnx.operators.strings import cast_text
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.frontends.onnx.values import Item, Maps, Strings, carried, carrier, describe
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, TensorType, Value
from trivet.ops.host import HANDLE
from trivet.runtime.host import maps

_CASTS = {
    "TO_FLOAT": TensorProto.FLOAT,
    "TO_INT64": TensorProto.INT64,
    "TO_STRING": TensorProto.STRING,
}


@operator("ZipMap", domain=DOMAIN)
def zip_map(x: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Texts = ()) -> Maps:
    rows, keys = rows_of(x), _keys(classlabels_int64s, classlabels_strings)
    current().require(rows.shape[1], "==", len(keys), "the number of scores")
    return Maps(ops.host(maps.from_rows, [rows], [HANDLE], keys=keys)[0], listed=True)


@operator("DictVectorizer", domain=DOMAIN, takes=Takes.ITEMS)
def dict_vectorizer(
    item: Item, *, int64_vocabulary: Ints = (), string_vocabulary: Texts = ()
) -> Item:
    given, keys = _one_map(item), _keys(int64_vocabulary, string_vocabulary)
    result = TensorType(_carrier_dtype(given), (len(keys),))
    (row,) = ops.host(maps.at_keys, [given.handle], [result], keys=keys, dtype=given.values.name)
    return _values(given, rows_of(row, row.dtype))


@operator("CastMap", domain=DOMAIN, takes=Takes.ITEMS)
def cast_map(
    item: Item, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Item:
    """The values in the order of their keys. The sparse form puts each at its key."""
    given, to = _one_map(item), choice(_CASTS, cast_to, "cast_to")
    results = [(dtypes.i64, 1), (_carrier_dtype(given), 1)]
    keys, found = ops.host.sized(maps.entries, [given.handle], results, dtype=given.values.name)
    values = _values(given, found)
    if isinstance(values, Value) and to != TensorProto.STRING:
        values = ops.convert(values, dtype_of(to))
    else:
        values = cast_text(values, to)
    row = carrier(values)
    if choice({"DENSE": False, "SPARSE": True}, map_form, "map_form"):
        if max_map < 1:
            raise InvalidNode(f"its max_map is {max_map}, but must be positive")
        is_text = isinstance(values, Strings)
        blank = context().strings(["0.f"]).numbers if is_text else ops.constant([0], row.dtype)
        (places,) = ops.host(
            maps.places, [keys], [TensorType(dtypes.i64, (max_map,))], count=max_map
        )
        row = ops.take(ops.concat([blank, row], 0), places, 0)
    return carried(values, rows_of(row, row.dtype))


def _keys(integers: Ints, texts: Texts) -> tuple[int | str, ...]:
    labels_of(integers, texts)
    return (*integers, *texts)


def _one_map(item: Item) -> Maps:
    if not isinstance(item, Maps) or item.listed:
        raise InvalidNode(f"it needs one map where it has {describe(item)}")
    return item


def _carrier_dtype(given: Maps) -> DType:
    return dtypes.i64 if given.values.hasobject else dtypes.from_numpy(given.values)


def _values(given: Maps, found: Value) -> Item:
    return Strings(found) if given.values.hasobject else found
