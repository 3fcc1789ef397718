"""What an ONNX name can stand for beside a tensor of numbers, and how our graph carries each.

An optional is the thing that it holds, or `ABSENT`: which one is settled when the graph is built.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.host import HANDLE
from trivet.runtime.host import sequences

_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Strings:
    """A tensor of strings, as the i64 number of each. Equal strings have equal numbers."""

    numbers: Value


@dataclass(frozen=True)
class TensorList:
    """A sequence: its tensors, where they are known now, or else a handle for host steps."""

    held: tuple[Value, ...] | Value
    dtype: DType
    rank: int | None
    """Of its tensors. None if it is known to have none yet."""
    strings: bool = False

    @classmethod
    def of(cls, items: tuple[Value, ...], dtype: DType, strings: bool = False) -> TensorList:
        if any(item.dtype is not dtype for item in items):
            raise InvalidNode("the tensors of a sequence must have one type")
        return cls(items, dtype, items[0].rank if items else None, strings)

    @property
    def handle(self) -> Value:
        if isinstance(self.held, Value):
            return self.held
        return ops.host(sequences.construct, self.held, [HANDLE])[0]


@dataclass(frozen=True)
class Maps:
    """The handle of a dict, or of a list of them."""

    handle: Value
    listed: bool
    values: np.dtype[Any] = _FLOAT
    """The type of its values, which is `object` for strings."""


class Absent:
    def __repr__(self) -> str:
        return "an empty optional"


ABSENT = Absent()
Item: TypeAlias = Value | Strings | TensorList | Maps | Absent


def carrier(item: Item) -> Value:
    """The one tensor that takes an item through a branch, a loop or the model's outputs."""
    if isinstance(item, Absent):
        return ops.constant(0, dtypes.i64)
    if isinstance(item, Value | Strings):
        return item if isinstance(item, Value) else item.numbers
    return item.handle


def carried(like: Item, value: Value) -> Item:
    """The inverse of `carrier`."""
    if isinstance(like, TensorList):
        return replace(like, held=value)
    if isinstance(like, Maps):
        return replace(like, handle=value)
    if isinstance(like, Strings):
        return Strings(value)
    return like if isinstance(like, Absent) else value


def either(first: Item, second: Item) -> Item:
    """An item of the kind that both are, for `carried`."""
    if type(first) is not type(second):
        if ABSENT in (first, second):
            raise Mismatch("an optional that is empty only at times")
        raise InvalidNode(f"{describe(first)} and {describe(second)} cannot take the same place")
    if isinstance(first, TensorList) and isinstance(second, TensorList):
        if (first.dtype, first.strings) != (second.dtype, second.strings):
            raise InvalidNode(f"sequences of {first.dtype} and {second.dtype} cannot be one")
        return second if first.rank is None else first
    return first


class Mismatch(UnsupportedError):
    """Two items are both valid in one place, but no one graph can hold both."""


def describe(item: Item) -> str:
    kinds = {Strings: "a tensor of strings", TensorList: "a sequence", Maps: "a map"}
    return str(item.type) if isinstance(item, Value) else kinds.get(type(item), repr(item))
