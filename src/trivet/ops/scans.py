"""Ops that walk along one axis in order: running totals, and sorting."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Contract, Node, NoRule, Role, Tangents, TensorType, Value
from trivet.ops.contract import check_axis, check_dtype, replaced
from trivet.ops.conversions import convert, widened
from trivet.ops.reductions import LOG_SUM, PRODUCT, SUM, Monoid
from trivet.ops.views import cut, flip, full, move_axis


class Cumulate(Contract):
    """Each element joined with all before it: one by one from the identity, in ascending order."""

    role = Role.REDUCTION

    def __call__(self, x: Value, by: Monoid, axis: int) -> Value:
        wide = convert(x, x.dtype.computed)
        return convert(emit(self, wide, by=by, axis=check_axis(axis, x.rank)), x.dtype)

    def infer(self, x: TensorType, *, by: Monoid, axis: int) -> TensorType:
        return TensorType(check_dtype(self, by.accepts(), x), x.shape)

    def evaluate(self, x: Array, *, by: Monoid, axis: int) -> Array:
        return by.running(x, axis)

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (x,), (change,), y = node.inputs, filter(None, tangents), node.output
        by, axis, none = node["by"], node["axis"], (0,) * x.rank
        if by is SUM:
            return self(change, SUM, axis)
        before = cut(ops.pad(y, replaced(none, axis, 1), none, by.identity(x.dtype)), x.shape)
        if by is PRODUCT:
            return _recurrence(x, before * change, axis)
        if by is LOG_SUM:
            return _recurrence(ops.exp(before - y), ops.exp(x - y) * change, axis)
        old, new = (convert(ops.equal(side, y), x.dtype) for side in (before, x))
        return _recurrence(old / (old + new), new / (old + new) * change, axis)

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        if node["by"] is not SUM:
            raise NoRule
        axis = node["axis"]
        return [flip(self(flip(cotangent, [axis]), SUM, axis), [axis])]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], node["by"], node["axis"] + 1)


def _recurrence(factors: Value, terms: Value, axis: int) -> Value:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, from zero."""

    def turn(carry: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        y = row[0] * carry[0] + row[1]
        return [y], [y]

    rows = [move_axis(x, axis, 0) for x in (factors, terms)]
    zero = full(rows[0].shape[1:], 0, terms.dtype)
    _, (result,) = ops.scan(turn, [zero], rows, terms.shape[axis])
    return move_axis(result, 0, axis)


class Argsort(Contract):
    """The i64 positions along an axis of its `count` smallest elements, or largest, in order.

    Equal elements stay in the order that they had. -0 equals +0, and NaN is above all numbers.
    """

    role = Role.REDUCTION
    folds = True

    def __call__(
        self, x: Value, axis: int, descending: bool = False, count: Dim | None = None
    ) -> Value:
        axis = check_axis(axis, x.rank)
        count = x.shape[axis] if count is None else count
        return emit(self, x, axis=axis, descending=descending, count=count)

    def infer(self, x: TensorType, *, axis: int, descending: bool, count: Dim) -> TensorType:
        current().require(count, "<=", x.shape[axis], "the number of elements to pick")
        return TensorType(dtypes.i64, replaced(x.shape, axis, count))

    def evaluate(self, x: Array, *, axis: int, descending: bool, count: int) -> Array:
        if descending:
            backwards = np.argsort(np.flip(widened(x), axis), axis, stable=True)
            order = x.shape[axis] - 1 - np.flip(backwards, axis)
        else:
            order = np.argsort(widened(x), axis, stable=True)
        return np.take(order, np.arange(count), axis)

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], node["axis"] + 1, node["descending"], node["count"])


cumulate = Cumulate("cumulate")
argsort = Argsort("argsort")
