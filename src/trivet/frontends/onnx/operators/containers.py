"""Sequences and optionals. A sequence whose length is known now costs nothing at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx.operands import extents
from trivet.frontends.onnx.operators.control import repeat, tensor
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.scopes import Subgraph
from trivet.frontends.onnx.tensors import dtype_of
from trivet.frontends.onnx.values import ABSENT, Item, Strings, TensorList, describe
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import replaced
from trivet.ops.host import HANDLE
from trivet.runtime.host import sequences

_MOST_UNROLLED = 256


@operator("Identity", takes=Takes.ITEMS)
def identity(x: Item) -> Item:
    return x


@operator("Optional", takes=Takes.ITEMS)
def optional(x: Item = ABSENT, *, type: Any = None) -> Item:
    return x


@operator("OptionalHasElement", takes=Takes.ITEMS)
def optional_has_element(x: Item = ABSENT) -> Value:
    return ops.constant(x is not ABSENT)


@operator("OptionalGetElement", takes=Takes.ITEMS)
def optional_get_element(x: Item) -> Item:
    if x is ABSENT:
        raise InvalidNode("it takes the element of an optional that is empty")
    return x


@operator("SequenceEmpty", takes=Takes.ITEMS)
def sequence_empty(*, dtype: int = TensorProto.FLOAT) -> TensorList:
    strings = dtype == TensorProto.STRING
    return TensorList.of((), dtypes.i64 if strings else dtype_of(dtype), strings)


@operator("SequenceConstruct", takes=Takes.ITEMS)
def sequence_construct(*items: Item) -> TensorList:
    made = TensorList.of((), tensor(items[0]).dtype, isinstance(items[0], Strings))
    return TensorList.of(tuple(_fitting(made, item) for item in items), made.dtype, made.strings)


@operator("SequenceLength", takes=Takes.ITEMS)
def sequence_length(given: Item) -> Value:
    held = _sequence(given).held
    if isinstance(held, tuple):
        return current().dims(len(held))
    return ops.host(sequences.length, [held], [HANDLE])[0]


@operator("SequenceAt", takes=Takes.ITEMS)
def sequence_at(given: Item, position: Item) -> Item:
    sequence, place = _sequence(given), _position(position)
    if isinstance(sequence.held, tuple) and place.array is not None:
        return _element(sequence, sequence.held[_within(place, len(sequence.held), 0)])
    if isinstance(sequence.held, tuple) and len({x.shape for x in sequence.held}) == 1:
        stacked = ops.concat([ops.reshape(x, (1, *x.shape)) for x in sequence.held], 0)
        return _element(sequence, ops.take(stacked, place, 0))
    result = [(sequence.dtype, _rank(sequence))]
    return _element(sequence, *ops.host.sized(sequences.at, [sequence.handle, place], result))


@operator("SequenceInsert", takes=Takes.ITEMS)
def sequence_insert(given: Item, item: Item, position: Item | None = None) -> TensorList:
    sequence = _sequence(given)
    value, places = _fitting(sequence, item), [] if position is None else [_position(position)]
    if isinstance(held := sequence.held, tuple) and all(p.array is not None for p in places):
        at = _within(places[0], len(held), 1) if places else len(held)
        return TensorList.of((*held[:at], value, *held[at:]), sequence.dtype, sequence.strings)
    (handle,) = ops.host(sequences.insert, [sequence.handle, value, *places], [HANDLE])
    return replace(sequence, held=handle, rank=value.rank)


@operator("SequenceErase", takes=Takes.ITEMS)
def sequence_erase(given: Item, position: Item | None = None) -> TensorList:
    sequence = _sequence(given)
    place = ops.constant(-1, dtypes.i64) if position is None else _position(position)
    if isinstance(held := sequence.held, tuple) and place.array is not None:
        at = _within(place, len(held), 0)
        return replace(sequence, held=held[:at] + held[at + 1 :])
    return replace(sequence, held=ops.host(sequences.erase, [sequence.handle, place], [HANDLE])[0])


@operator("SplitToSequence", takes=Takes.ITEMS)
def split_to_sequence(
    item: Item, split: Item | None = None, *, axis: int = 0, keepdims: int = 1
) -> TensorList:
    x, strings = tensor(item), isinstance(item, Strings)
    axis, keep = ops.check_axis(axis, x.rank), bool(keepdims) or split is not None
    size, given = x.shape[axis], ops.constant(1, dtypes.i64) if split is None else tensor(split)
    if given.rank > 1 or given.dtype not in dtypes.INTEGER:
        raise InvalidNode(f"its split is {given.type}, but must be an integer or a list of them")
    each = given.array.item() if given.array is not None and not given.rank else 0
    if given.rank == 1 and given.type.is_static:
        lengths = extents(given, "split")
    elif each > 0 and isinstance(size, int) and size <= _MOST_UNROLLED * each:
        lengths = [min(each, size - start) for start in range(0, size, each)]
    else:
        (handle,) = ops.host(sequences.split, [x, given], [HANDLE], axis=axis, keep=keep)
        return TensorList(handle, x.dtype, x.rank - (not keep), strings)
    current().require(size, "==", sum(lengths), f"axis {axis}")
    parts = [ops.narrow(x, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]
    parts = parts if keep else [ops.reshape(part, replaced(x.shape, axis)) for part in parts]
    return TensorList(tuple(parts), x.dtype, x.rank - (not keep), strings)


@operator("ConcatFromSequence", takes=Takes.ITEMS)
def concat_from_sequence(given: Item, *, axis: int, new_axis: int = 0) -> Item:
    sequence = _sequence(given)
    rank = _rank(sequence) + bool(new_axis)
    axis = ops.check_axis(axis, rank)
    if isinstance(parts := sequence.held, tuple) and parts:
        if new_axis:
            parts = tuple(ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts)
        return _element(sequence, ops.concat(parts, axis))
    joined = ops.host.sized(
        sequences.concatenate,
        [sequence.handle],
        [(sequence.dtype, rank)],
        axis=axis,
        stack=new_axis,
    )
    return _element(sequence, *joined)


@operator("SequenceMap", takes=Takes.ITEMS)
def sequence_map(first: Item, *others: Item, body: Subgraph) -> Sequence[Item]:
    items = first, *others
    lengths = [sequence_length(item) for item in items if isinstance(item, TensorList)]
    count = ops.bind(sequence_length(first))
    for length in lengths[1:]:
        current().require(ops.bind(length), "==", count, "the length of a sequence")

    def mapped(place: Value) -> list[Item]:
        return body(*(sequence_at(x, place) if isinstance(x, TensorList) else x for x in items))

    if isinstance(count, int) and 0 < count <= _MOST_UNROLLED:
        rows = [mapped(current().dims(position)) for position in range(count)]
        return [sequence_construct(*column) for column in zip(*rows, strict=True)]
    kinds: list[TensorList] = []

    def turn(number: Value, handles: Sequence[Item]) -> tuple[Value, Sequence[Item], list[Item]]:
        kinds[:] = [sequence_construct(result) for result in mapped(number)]
        longer = [
            ops.host(sequences.insert, [tensor(handle), *_items(kind)], [HANDLE])[0]
            for handle, kind in zip(handles, kinds, strict=True)
        ]
        return ops.constant(True), longer, []

    empty = [sequence_empty().handle] * len(body.proto.output)
    handles = repeat(lengths[0], ops.constant(True), turn, empty)
    return [replace(kind, held=tensor(handle)) for kind, handle in zip(kinds, handles, strict=True)]


def _sequence(item: Item) -> TensorList:
    if not isinstance(item, TensorList):
        raise InvalidNode(f"it needs a sequence of tensors where it has {describe(item)}")
    return item


def _items(sequence: TensorList) -> tuple[Value, ...]:
    assert isinstance(sequence.held, tuple)
    return sequence.held


def _rank(sequence: TensorList) -> int:
    if sequence.rank is None:
        raise InvalidNode("it takes a tensor from a sequence that is empty")
    return sequence.rank


def _element(sequence: TensorList, value: Value) -> Item:
    return Strings(value) if sequence.strings else value


def _fitting(sequence: TensorList, item: Item) -> Value:
    value = tensor(item)
    if value.dtype is not sequence.dtype or isinstance(item, Strings) != sequence.strings:
        raise InvalidNode(f"{describe(item)} cannot join a sequence of another type")
    return value


def _position(item: Item) -> Value:
    if tensor(item).dtype not in dtypes.SIGNED:
        raise InvalidNode(f"its position is {describe(item)}, but must be an integer")
    return ops.reshape(tensor(item), ())


def _within(place: Value, count: int, beyond: int) -> int:
    assert place.array is not None
    position = int(place.array)
    if not -count <= position < count + beyond:
        raise InvalidNode(f"position {position} is outside a sequence of {count} tensors")
    return position + count if position < 0 else position
