"""Ops that join many elements into one: along an axis, or over a sliding window."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import MOST_AXES, current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Node, NoRule, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir import elementary, semantics
from trivet.kir.nodes import Expr
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, tree
from trivet.ops.contract import Lowered, Site, check_axis, check_dtype, replaced
from trivet.ops.conversions import convert
from trivet.ops.elementwise import add, equal, exp, maximum, minimum, multiply, select
from trivet.ops.views import broadcast, flip, full, narrow, reshape
from trivet.ops.windows import under_last_taps, under_window, unfolded, window_counts, windows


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
ELEMENTWISE = {SUM: add, PRODUCT: multiply, MAX: maximum, MIN: minimum}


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
            return functools.reduce(ELEMENTWISE[by], terms or [none])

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

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (x,), (change,) = node.inputs, filter(None, tangents)
        return _tangent(node["by"], x, node.output, change, [node["axis"]])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        if node["by"] is not SUM:
            raise NoRule
        return [_repeated(cotangent, node.inputs[0], [node["axis"]])]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], node["by"], [node["axis"] + 1])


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

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (x,), (change,) = node.inputs, filter(None, tangents)
        sliding = node["window"], node["strides"], node["dilations"]
        if node["by"] is SUM:
            return self(change, SUM, *sliding)
        x, change = (unfolded(y, *sliding) for y in (x, change))
        return _tangent(node["by"], x, node.output, change, [x.rank - 1])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        if node["by"] is not SUM:
            raise NoRule
        window, dilations = node["window"], node["dilations"]
        placed = under_last_taps(
            cotangent, node.inputs[0].shape, window, node["strides"], dilations
        )
        return [self(placed, SUM, window, [1] * len(window), dilations)]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        sliding = ((1, *node[name]) for name in ("window", "strides", "dilations"))
        return self(node.inputs[0], node["by"], *sliding)


reduce = Reduce("reduce")
reduce_window = ReduceWindow("reduce_window")


def _tangent(by: Monoid, x: Value, y: Value, change: Value, axes: Sequence[int]) -> Value:
    """Of `y`, which joins `x` along one axis. Elements that tie for an extreme share it."""
    if by is LOG_SUM:
        change *= exp(x - _repeated(y, x, axes))
    elif by is PRODUCT:  # by the product of the others, since dividing fails at a zero
        change *= _products_before(x, *axes) * flip(_products_before(flip(x, axes), *axes), axes)
    elif by is not SUM:
        shares = _ties(by, x, y, axes)
        change = select(equal(shares, 0), 0, change * shares)
        return reduce(change, SUM, axes) / reduce(shares, SUM, axes)
    return reduce(change, SUM, axes)


def _ties(by: Monoid, x: Value, y: Value, axes: Sequence[int]) -> Value:
    """For how many elements that equal the extreme each of `x` stands, over all reduced axes."""
    chosen = convert(equal(x, _repeated(y, x, axes)), x.dtype)
    if (inner := x.made_by(reduce)) is None or inner["by"] is not by:
        return chosen
    before = [inner["axis"]]
    return chosen * reduce(_ties(by, inner.inputs[0], x, before), SUM, before)


def _products_before(x: Value, axis: int) -> Value:
    none = (0,) * x.rank
    shifted = ops.views.cut(ops.pad(x, replaced(none, axis, 1), none, 1), x.shape)
    return ops.cumulate(shifted, PRODUCT, axis)


def _repeated(y: Value, like: Value, axes: Sequence[int]) -> Value:
    return broadcast(y, like.shape, [axis for axis in range(like.rank) if axis not in axes])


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


def lane_total(
    site: Site, by: Monoid, dtype: DType, length: Dim, lane: Dim, element: Callable[[Dim], Expr]
) -> Expr:
    """One of the lanes of a sum of `length` elements."""
    k = site.k
    total = k.variable(k.constant(by.identity(dtype), dtype, site.width))
    with k.loop(0, dims.ceil_div(length, SUM_BLOCK), "block") as block:
        first = block * SUM_BLOCK + lane
        count = dims.minimum(dims.ceil_div(length - first, SUM_LANES), SUM_BLOCK // SUM_LANES)
        part = fold_over(site, by, dtype, (count,), lambda i: element(first + i * SUM_LANES))
        total.value = by.join(total.value, part)
    return total.value


def _ordered_sum(site: Site, dtype: DType, length: Dim, element: Callable[[Dim], Expr]) -> Expr:
    k = site.k
    zero = k.constant(0, dtype, site.width)
    if isinstance(length, int) and length <= SUM_LANES:
        return tree([zero + element(i) for i in range(length)] or [zero], Expr.__add__)
    totals = k.local("totals", dtype, SUM_LANES * site.width)
    with k.loop(0, SUM_LANES, "lane") as lane:
        k.store(totals, lane * site.width, lane_total(site, SUM, dtype, length, lane, element))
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
