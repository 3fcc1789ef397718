"""Reads a tensor between its elements, as a weighted sum of the neighbours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import InvalidNode, Value


@dataclass(frozen=True)
class Tap:
    """One neighbour along one axis. Its i64 position may lie outside the axis."""

    position: Value
    weight: Value


@dataclass(frozen=True)
class Filter:
    reach: int
    """The distance from which all weights are 0."""
    weight: Callable[[Value], Value]
    """Of a distance, which is not negative."""

    def taps(self, coordinate: Value) -> list[Tap]:
        whole = ops.floor(coordinate)
        first, fraction = ops.convert(whole, dtypes.i64), coordinate - whole
        return [
            Tap(first + step, self.weight(ops.absolute(fraction - step)))
            for step in range(1 - self.reach, 1 + self.reach)
        ]


LINEAR = Filter(1, lambda distance: ops.maximum(1 - distance, 0))


def cubic(a: float = -0.75) -> Filter:
    """Keys' filter, whose slope is `a` at a distance of 1."""

    def weight(d: Value) -> Value:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return ops.select(ops.less(d, 1), near, ops.select(ops.less(d, 2), far, 0))

    return Filter(2, weight)


def scalar(size: Dim, dtype: DType = dtypes.i64) -> Value:
    return ops.convert(current().dims(size), dtype)


def added(terms: Iterable[Value]) -> Value:
    return functools.reduce(ops.add, terms)


def inside(position: Value, size: Dim) -> Value:
    """Whether a position is between an axis's first and last element."""
    last = scalar(size - 1, position.dtype)
    return ops.bit_and(ops.less_equal(0, position), ops.less_equal(position, last))


def clamped(position: Value, size: Dim) -> Value:
    return ops.clamp(position, 0, scalar(size - 1, position.dtype))


def wrapped(position: Value, size: Dim) -> Value:
    period = scalar(dims.maximum(size, 1))
    rest = ops.remainder(position, period)
    return ops.select(ops.less(rest, 0), rest + period, rest)


def mirrored(position: Value, size: Dim, repeat_edge: bool = False) -> Value:
    """Reflects about the first and last element, or with `repeat_edge` about their outer sides."""
    turn = 2 * size - 2 + repeat_edge
    rest = wrapped(position, turn + repeat_edge)
    return ops.minimum(rest, scalar(turn) - rest)


def blend(axes: Sequence[Sequence[Tap]], read: Callable[[Sequence[Value]], Value]) -> Value:
    """The weighted sum of what `read` gives at each choice of one tap for each axis."""

    def along(chosen: Sequence[Value]) -> Value:
        if len(chosen) == len(axes):
            return read(chosen)
        return added(along([*chosen, tap.position]) * tap.weight for tap in axes[len(chosen)])

    return along([])


def working_type(dtype: DType) -> DType:
    """The float type in which elements are interpolated."""
    if dtype.is_float:
        return dtype.computed
    if dtype not in dtypes.INTEGER:
        raise InvalidNode(f"elements of {dtype} cannot be interpolated")
    return dtypes.f32 if dtype.bits <= 16 else dtypes.f64
