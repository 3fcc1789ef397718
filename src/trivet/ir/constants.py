"""Constant values, and folding a node whose operands are all constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from trivet.ir import dtypes
from trivet.ir.dims import Dim, Polynomial
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Contract, TensorType, Value, map_dims

_GROWTH = 4096
"""How many more elements a folded constant may have than its operands."""
_MOST_DIMS = 64
_SPARE_BYTES = 1 << 20
LARGEST_CONSTANT = 1 << 28
"""The most bytes that a front end spells out for a constant that its file holds more briefly."""


class Allowance:
    """The bytes by which folding may still outgrow its operands.

    It starts small, and each of the model's own constants adds its size. So weights can be joined,
    and a constant that is doubled again and again is left to the run, which has a memory limit.
    """

    def __init__(self) -> None:
        self._left = _SPARE_BYTES
        self._seen: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def spend(self, operands: Sequence[Array], growth: int) -> bool:
        for array in operands:
            self._left += 0 if id(array) in self._seen else array.nbytes
            self.note(array)
        if growth > self._left:
            return False
        self._left -= growth
        return True

    def note(self, array: Array) -> None:
        self._seen[id(array)] = array


def constant(elements: Any, dtype: DType | None = None) -> Value:
    with np.errstate(over="ignore"):
        array = np.asarray(elements, None if dtype is None else dtype.numpy)
    return Value(TensorType(dtypes.from_numpy(array.dtype), array.shape), literal=array)


def of_dims(elements: Dim | Sequence[Dim] | Array, dtype: DType = dtypes.i64) -> Value:
    """An integer tensor whose elements are dims: a shape, or arithmetic on one."""
    array = np.array(elements, object)
    if any(isinstance(element, Polynomial) for element in array.flat):
        return Value(TensorType(dtype, array.shape), literal=array)
    wrapped = np.array([int(element) % 2**64 for element in array.flat], np.uint64)
    return constant(wrapped.astype(dtype.numpy).reshape(array.shape))


def map_literal(value: Value, change: Callable[[Dim], Dim]) -> Value:
    """A constant with `change` applied to each of its dims."""
    assert value.literal is not None
    changed = [change(element) for element in value.literal.flat]
    return of_dims(np.array(changed, object).reshape(value.literal.shape), value.dtype)


def fold(
    op: Contract,
    inputs: Sequence[Value],
    attributes: Mapping[str, Any],
    result: TensorType,
    allowance: Allowance,
) -> Value | None:
    """The node's result as a constant, if it can be had exactly and is not much larger."""
    if not op.folds or not result.is_static:
        return None
    if result.count == 0:
        return constant(np.zeros(result.shape, result.dtype.numpy))
    known = [found for value in inputs if (found := _elements(value)) is not None]
    if len(known) < len(inputs) or _mentions_symbols(attributes):
        return None
    arrays, count = [array for array, _ in known], result.count
    assert isinstance(count, int)
    if any(array.dtype == object for array in arrays):
        if max(count, *(array.size for array in arrays)) > _MOST_DIMS:
            return None
        folded = op.evaluate_dims(*(array.astype(object) for array in arrays), **attributes)
        return None if folded is None else of_dims(folded, result.dtype)
    held = [source for _, source in known]
    if count > sum(source.size for source in held) + _GROWTH:
        return None
    growth = count - max((source.size for source in held), default=0)
    if not allowance.spend(held, growth * result.dtype.size if growth > _GROWTH else 0):
        return None
    with np.errstate(all="ignore"):
        made = constant(op.evaluate(*arrays, **attributes), result.dtype)
    assert made.literal is not None
    allowance.note(made.literal)
    return made


def _elements(value: Value) -> tuple[Array, Array] | None:
    """A known value's elements, and those of them that are really held in memory."""
    if value.literal is not None:
        return value.literal, value.literal
    node = value.node
    if node is not None and node.op.expands and value.type.is_static:
        source = node.inputs[0].literal
        if source is not None:
            return node.op.evaluate(source, **node.attributes), source
    return None


def _mentions_symbols(attributes: Mapping[str, Any]) -> bool:
    return bool(map_dims(attributes, lambda _: 0) != attributes)
