"""Ops that join many elements into one: along an axis, or over a sliding window."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trivet.ir import dims, dtypes
from trivet.ir.builder import MOST_AXES, current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Node, Role, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir import elementary, semantics
from trivet.kir.nodes import Expr
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, tree
from trivet.ops.contract import Lowered, Site, check_axis, check_dtype, replaced
from trivet.ops.conversions import convert
from trivet.ops.elementwise import add, maximum, minimum, multiply
from trivet.ops.views import full, narrow, reshape


@dataclass(frozen=True)
class Monoid:
    """A way to join elements: an op of kernel IR, and the result for no elements."""

    op: str
    identity: Callable[[DType], float]
    ufunc: np.ufunc

    def __repr__(self) -> str:
        return self.op

    def accepts(self) -> frozenset[DType]:
        return semantics.OPS[self.op].accepts

    def join(self, a: Expr, b: Expr) -> Expr:
        return a.builder.apply(self.op, a, b)

    def running(self, x: Array, axis: int) -> Array:
        """What `evaluate` gives for each prefix along an axis."""
        start = x.dtype.type(self.identity(dtypes.from_numpy(x.dtype)))
        result = self.ufunc.accumulate(self.ufunc(start, x), axis, x.dtype)
        return self._signed(result, lambda signs: signs.accumulate(np.signbit(x), axis))

    def scattered(self, x: Array, places: Array, updates: Array) -> Array:
        """A vector with each update joined to the element at its place, in order."""

        def joined(ufunc: np.ufunc, start: Array, new: Array) -> Array:
            ufunc.at(result := start.copy(), places, new)
            return result

        result = joined(self.ufunc, x, updates)
        return self._signed(result, lambda signs: joined(signs, np.signbit(x), np.signbit(updates)))

    def evaluate(self, x: Array, axes: int | tuple[int, ...]) -> Array:
        start = self.identity(dtypes.from_numpy(x.dtype))
        result = np.asarray(self.ufunc.reduce(x, axes, x.dtype, initial=start))
        return self._signed(result, lambda signs: signs.reduce(np.signbit(x), axes))

    def _signed(self, result: Array, join_signs: Callable[[np.ufunc], Array]) -> Array:
        """Gives a zero the sign that it should have, since NumPy's zeros tie."""
        if result.dtype.kind != "f" or self.op not in ("min", "max"):
            return result
        negative = join_signs(np.logical_or if self.op == "min" else np.logical_and)
        return np.where(np.signbit(result) == negative, result, -result)


class _LogSum(Monoid):
    """Adds numbers that are held as their logarithms."""

    def accepts(self) -> frozenset[DType]:
        return semantics.FLOAT

    def join(self, a: Expr, b: Expr) -> Expr:
        k = a.builder
        gap = k.select(a.equals(b), 0.0, -abs(a - b))  # equal infinities have no difference
        return k.apply("max", a, b) + elementary.log1p(k, elementary.exp(k, gap))


SUM = Monoid("add", lambda dtype: 0, np.add)
PRODUCT = Monoid("mul", lambda dtype: 1, np.multiply)
MAX = Monoid("max", lambda dtype: dtype.lowest, np.maximum)
MIN = Monoid("min", lambda dtype: dtype.highest, np.minimum)
LOG_SUM = _LogSum("log_sum", lambda dtype: dtype.lowest, np.logaddexp)
_ELEMENTWISE = {SUM: add, PRODUCT: multiply, MAX: maximum, MIN: minimum}


class Reduce(Lowered):
    """Removes one axis."""

    role = Role.REDUCTION

    def __call__(self, x: Value, by: Monoid, axes: Sequence[int], keep: bool = False) -> Value:
        def along(part: Value, axis: int) -> Value:
            if part.literal is None or part.dtype.is_float or max(part.literal.shape) > MOST_AXES:
                return emit(self, part, by=by, axis=axis)
            # Spelled out, arithmetic on a shape folds to sizes that are known before the run.
            shape = replaced(part.shape, axis)
            terms = [
                reshape(narrow(part, axis, i, 1), shape) for i in range(part.literal.shape[axis])
            ]
            none = full(shape, by.identity(part.dtype), part.dtype)
            return functools.reduce(_ELEMENTWISE[by], terms or [none])

        return _each_axis(x, axes, keep, along)

    def infer(self, x: TensorType, *, by: Monoid, axis: int) -> TensorType:
        return TensorType(check_dtype(self, by.accepts(), x), replaced(x.shape, axis))

    def evaluate(self, x: Array, *, by: Monoid, axis: int) -> Array:
        return by.evaluate(x, axis)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        (x,), axis, by = node.inputs, node["axis"], node["by"]

        def element(i: Dim) -> Expr:
            return site.read(x, (*index[:axis], i, *index[axis:]))

        if by is SUM and x.dtype.is_float:
            return _ordered_sum(site, x.dtype, x.shape[axis], element)
        return fold_over(site, by, x.dtype, x.shape[axis : axis + 1], element)


class ReduceWindow(Lowered):
    """Joins the elements under each position of a window that lies wholly inside the operand."""

    role = Role.WINDOW

    def __call__(
        self,
        x: Value,
        by: Monoid,
        window: Sequence[Dim],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> Value:
        sliding = {"window": tuple(window), "strides": tuple(strides)}
        wide = convert(x, x.dtype.computed)
        return convert(emit(self, wide, by=by, **sliding, dilations=tuple(dilations)), x.dtype)

    def infer(self, x: TensorType, *, by: Monoid, **sliding: Shape) -> TensorType:
        return TensorType(check_dtype(self, by.accepts(), x), window_counts(x.shape, **sliding))

    def evaluate(self, x: Array, *, by: Monoid, **sliding: tuple[int, ...]) -> Array:
        return by.evaluate(windows(x, **sliding), tuple(range(x.ndim, 2 * x.ndim)))

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        (x,) = node.inputs

        def element(*tap: Dim) -> Expr:
            return site.read(x, under_window(index, tap, node["strides"], node["dilations"]))

        return fold_over(site, node["by"], x.dtype, node["window"], element)


reduce = Reduce("reduce")
reduce_window = ReduceWindow("reduce_window")


def mean(x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    def along(part: Value, axis: int) -> Value:
        count = convert(current().dims(part.shape[axis]), part.dtype)
        return reduce(part, SUM, [axis]) / count

    if x.dtype.is_float:
        return _each_axis(x, axes, keep, along)
    count = dims.product(x.shape[check_axis(axis, x.rank)] for axis in axes)
    wide = convert(x, dtypes.i64 if x.dtype.is_signed else dtypes.u64)
    return convert(
        reduce(wide, SUM, axes, keep) / convert(current().dims(count), wide.dtype), x.dtype
    )


def window_counts(shape: Shape, window: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many positions a window has along each axis."""
    if not len(shape) == len(window) == len(strides) == len(dilations):
        raise InvalidNode(f"the window, strides and dilations must each have {len(shape)} axes")
    if not all(dims.at_most(1, number) for number in (*strides, *dilations)):
        raise InvalidNode("strides and dilations must be at least 1")
    counts = []
    for size, taps, stride, dilation in zip(shape, window, strides, dilations, strict=True):
        if taps == 1:
            counts.append(dims.ceil_div(size, stride))
            continue
        span = (taps - 1) * dilation + 1
        current().require(1, "<=", taps, "the window")
        current().require(span, "<=", size, "the span of the window")
        counts.append(dims.floor_div(size - span, stride) + 1)
    return tuple(counts)


def under_window(position: Index, tap: Index, strides: Shape, dilations: Shape) -> Index:
    steps = zip(position, strides, tap, dilations, strict=True)
    return tuple(p * stride + t * dilation for p, stride, t, dilation in steps)


def windows(
    x: Array, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """A view of `x` with an axis for each position and then one for each tap."""
    if x.size == 0:
        spans = zip(x.shape, window, strides, dilations, strict=True)
        return np.zeros(
            [*((n - (w - 1) * d - 1) // s + 1 for n, w, s, d in spans), *window], x.dtype
        )
    view: Any = sliding_window_view
    spanned = view(x, [(w - 1) * d + 1 for w, d in zip(window, dilations, strict=True)])
    return np.asarray(spanned[tuple(slice(None, None, step) for step in (*strides, *dilations))])


def fold_over(
    site: Site, by: Monoid, dtype: DType, shape: Shape, element: Callable[..., Expr]
) -> Expr:
    """Joins the elements of `shape` one by one, in row-major order."""
    k = site.k
    result = k.variable(k.constant(by.identity(dtype), dtype, site.width))
    with ExitStack() as loops:
        index = [loops.enter_context(k.loop(0, size)) for size in shape]
        result.value = by.join(result.value, element(*index))
    return result.value


def _ordered_sum(site: Site, dtype: DType, length: Dim, element: Callable[[Dim], Expr]) -> Expr:
    k = site.k
    zero = k.constant(0, dtype, site.width)
    if isinstance(length, int) and length <= SUM_LANES:
        return tree([zero + element(i) for i in range(length)] or [zero], Expr.__add__)
    totals = k.local("totals", dtype, SUM_LANES * site.width)
    with k.loop(0, SUM_LANES, "lane") as lane:
        total = k.variable(zero)
        with k.loop(0, dims.ceil_div(length, SUM_BLOCK), "block") as block:
            first = block * SUM_BLOCK + lane
            count = dims.minimum(dims.ceil_div(length - first, SUM_LANES), SUM_BLOCK // SUM_LANES)
            part = fold_over(site, SUM, dtype, (count,), lambda i: element(first + i * SUM_LANES))
            total.value += part
        k.store(totals, lane * site.width, total.value)
    return tree(
        [k.load(totals, i * site.width, site.width) for i in range(SUM_LANES)], Expr.__add__
    )


def _each_axis(
    x: Value, axes: Sequence[int], keep: bool, remove: Callable[[Value, int], Value]
) -> Value:
    chosen = {check_axis(axis, x.rank) for axis in axes}
    result = convert(x, x.dtype.computed)
    for axis in sorted(chosen, reverse=True):
        result = remove(result, axis)
    if keep:
        result = reshape(result, [1 if axis in chosen else n for axis, n in enumerate(x.shape)])
    return convert(result, x.dtype)
