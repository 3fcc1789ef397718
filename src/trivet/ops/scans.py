"""Ops that walk along one axis in order: running totals, and sorting."""

from __future__ import annotations

import numpy as np

from trivet.ir import dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Contract, Role, TensorType, Value
from trivet.ops.contract import check_axis, check_dtype, replaced
from trivet.ops.conversions import convert, widened
from trivet.ops.reductions import Monoid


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


cumulate = Cumulate("cumulate")
argsort = Argsort("argsort")
