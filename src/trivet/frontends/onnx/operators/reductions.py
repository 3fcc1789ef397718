"""Operators that reduce axes, or keep a running total along one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trivet import ops
from trivet.frontends.onnx.operands import Ints, distinct_axes, number
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import replaced

Reduction = Callable[[Value, Sequence[int], bool], Value]


def _sum(x: Value, axes: Sequence[int], keep: bool) -> Value:
    return ops.reduce(x, ops.SUM, axes, keep)


def _real(function: Callable[[Value], Value], x: Value) -> Value:
    """A function of floats, which ONNX also applies to integers."""
    return function(x) if x.dtype.is_float else function(ops.convert(x, dtypes.f64))


def _largest(x: Value, axes: Sequence[int], otherwise: float) -> Value:
    """The largest element, where that is finite."""
    top = ops.reduce(x, ops.MAX, axes, keep=True)
    return ops.select(ops.less(ops.absolute(top), x.dtype.highest), top, otherwise)


def _log_sum_exp(x: Value, axes: Sequence[int], keep: bool) -> Value:
    x = x if x.dtype.is_float else ops.convert(x, dtypes.f64)
    shift = _largest(x, axes, 0)
    total = ops.log(_sum(ops.exp(x - shift), axes, keep))
    return total + ops.reshape(shift, total.shape)


def _norm(x: Value, p: int, axes: Sequence[int]) -> Value:
    if p < 1:
        raise InvalidNode(f"its p is {p}, but must be at least 1")
    if p == 1:
        return _sum(ops.absolute(x), axes, True)
    if p == 2:
        return ops.sqrt(_sum(x * x, axes, True))
    return ops.power(_sum(ops.power(ops.absolute(x), p), axes, True), 1 / p)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *how: _sum(ops.absolute(x), *how),
    "ReduceL2": lambda x, *how: _real(ops.sqrt, _sum(x * x, *how)),
    "ReduceLogSum": lambda x, *how: _real(ops.log, _sum(x, *how)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, *how: ops.reduce(x, ops.MAX, *how),
    "ReduceMean": ops.mean,
    "ReduceMin": lambda x, *how: ops.reduce(x, ops.MIN, *how),
    "ReduceProd": lambda x, *how: ops.reduce(x, ops.PRODUCT, *how),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, *how: _sum(x * x, *how),
}


def _register(name: str, reduction: Reduction) -> None:
    @operator(name)
    def reduce(
        x: Value, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = distinct_axes(axes, x.rank) or ([] if noop_with_empty_axes else range(x.rank))
        wide = ops.convert(x, x.dtype.computed)
        return ops.convert(reduction(wide, chosen, bool(keepdims)), x.dtype)


for _name, _reduction in _REDUCTIONS.items():
    _register(_name, _reduction)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank), keep=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce(x, ops.MAX, range(2, x.rank), keep=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return ops.convert(_norm(ops.convert(x, x.dtype.computed), p, range(2, x.rank)), x.dtype)


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """Rows are first scaled to a largest magnitude of 1, so that no norm overflows or vanishes."""
    wide = ops.convert(x, x.dtype.computed)
    scaled = _over(wide, _largest(ops.absolute(wide), [axis], 1))
    return ops.convert(_over(scaled, _norm(scaled, p, [axis])), x.dtype)


def _over(x: Value, size: Value) -> Value:
    return x / ops.select(ops.equal(size, 0), 1, size)


@operator("CumSum")
def cumulative_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _cumulate(x, ops.SUM, number(axis, "axis"), exclusive, reverse)


@operator("CumProd")
def cumulative_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _cumulate(x, ops.PRODUCT, number(axis, "axis"), exclusive, reverse)


@operator("LogCumSumExp")
def cumulative_log_sum_exp(x: Value, *, axis: int = 0) -> Value:
    return ops.cumulate(x, ops.LOG_SUM, axis)


def _cumulate(x: Value, by: ops.Monoid, axis: int, exclusive: int, reverse: int) -> Value:
    axis, zeros = ops.check_axis(axis, x.rank), (0,) * x.rank

    def turned(y: Value) -> Value:
        steps = [-1 if other == axis else 1 for other in range(y.rank)]
        return ops.slice(y, replaced(zeros, axis, y.shape[axis] - 1), y.shape, steps)

    rows = turned(x) if reverse else x
    if exclusive:
        later = ops.pad(rows, replaced(zeros, axis, 1), zeros, by.identity(x.dtype))
        rows = ops.narrow(later, axis, 0, x.shape[axis])
    totals = ops.cumulate(rows, by, axis)
    return turned(totals) if reverse else totals
