"""Operators that reduce axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trivet import ops
from trivet.frontends.onnx.operands import Ints, distinct_axes
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.graph import Value

Reduction = Callable[[Value, Sequence[int], bool], Value]


def _sum(x: Value, axes: Sequence[int], keep: bool) -> Value:
    return ops.reduce(x, ops.SUM, axes, keep)


def _real(function: Callable[[Value], Value], x: Value) -> Value:
    """A function of floats, which ONNX also applies to integers."""
    return function(x) if x.dtype.is_float else function(ops.convert(x, dtypes.f64))


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, *how: _sum(ops.absolute(x), *how),
    "ReduceL2": lambda x, *how: _real(ops.sqrt, _sum(x * x, *how)),
    "ReduceLogSum": lambda x, *how: _real(ops.log, _sum(x, *how)),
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
