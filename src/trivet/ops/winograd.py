"""A 3 by 3 convolution in fewer multiplications, by Winograd's minimal filtering.

A line of `m` outputs follows from `m + 2` products: the pixels and the taps are evaluated at 0, at
pairs of opposite points and at infinity, and the products are interpolated. In two dimensions, and
summed over channels, that is a small matrix product for each pair of points.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.builder import emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Node, Role, TensorType, Value
from trivet.ir.indices import Shape
from trivet.ops import elementwise, joins, views
from trivet.ops.contract import Composite, check_dtype, replaced
from trivet.ops.contractions import Product, Window, dot

TAPS = 3
POINTS = {2: (1.0,), 4: (0.625, 1.5)}
"""The positive points, by the outputs in a line. These err far less than 1 and 2, and every
coefficient that they give is exact in f32."""

_T = TypeVar("_T", bound=Any)
Fma: TypeAlias = Callable[[float, _T, _T], _T]


def evaluated(pixels: Sequence[_T], fma: Fma[_T]) -> list[_T]:
    """A line of pixels at each point: 0, each pair, and infinity."""
    points = POINTS[len(pixels) - 2]

    def vanishing_at(roots: Sequence[float], items: Sequence[_T]) -> _T:
        _, *coefficients = np.atleast_1d(np.poly([root * root for root in roots])).tolist()
        total = items[-1]
        for coefficient, item in zip(coefficients, items[-2::-1], strict=True):
            total = fma(coefficient, item, total)
        return total

    values = [vanishing_at(points, pixels[::2])]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = vanishing_at(others, pixels[2::2]), vanishing_at(others, pixels[1:-1:2])
        values += [fma(point, odd, even), fma(-point, odd, even)]
    return [*values, vanishing_at(points, pixels[1::2])]


def interpolated(products: Sequence[_T], fma: Fma[_T]) -> list[_T]:
    """A line of outputs, from the products at each point."""
    at_zero, *paired, at_infinity = products
    points, pairs = POINTS[len(paired)], list(zip(paired[::2], paired[1::2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    outputs = []
    for power in range(len(paired)):
        terms = [(p**power, half) for p, half in zip(points, halves[power % 2], strict=True)]
        if power in (0, len(paired) - 1):
            total = at_infinity if power else at_zero
        else:
            coefficient, half = terms.pop(0)
            total = half * coefficient
        for coefficient, half in terms:
            total = fma(coefficient, half, total)
        outputs.append(total)
    return outputs


def transformed(weights: Array, outputs: int) -> Array:
    """Weights `[3, 3, channels, n]` at each pair of points, rounded once from float64."""
    points = POINTS[outputs]

    def along_first(taps: Array) -> Array:
        result = np.empty((outputs + 2, *taps.shape[1:]))
        result[0], result[-1] = taps[0] / math.prod(-p * p for p in points), taps[2]
        for n, p in enumerate(points):
            scale = 2 * p * p * math.prod(p * p - q * q for q in points if q != p)
            even, odd = (taps[0] + taps[2] * (p * p)) / scale, taps[1] * (p / scale)
            result[2 * n + 1], result[2 * n + 2] = even + odd, even - odd
        return result

    result = np.empty((outputs + 2, outputs + 2, *weights.shape[2:]), np.float32)
    for line, taps in zip(result, along_first(weights.astype(np.float64, order="C")), strict=True):
        line[...] = along_first(taps)
    return result


class Winograd(Composite):
    """Pixels `[batch, height, width, channels]` with `transformed` weights.

    The result has `size` rows and columns. The pixels reach to the end of its last whole patch.
    """

    role = Role.CONTRACTION

    def __call__(self, x: Value, weights: Value, size: Sequence[Dim]) -> Value:
        return emit(self, x, weights, size=tuple(size))

    def infer(self, x: TensorType, weights: TensorType, *, size: Shape) -> TensorType:
        dtype = check_dtype(self, frozenset({dtypes.f32}), x, weights)
        return TensorType(dtype, (x.shape[0], *size, weights.shape[-1]))

    def evaluate(self, x: Array, weights: Array, *, size: tuple[int, int]) -> Array:
        values = at_points.evaluate(x, points=len(weights))
        return from_points.evaluate(values @ weights[:, :, None, None], size=size)

    def decompose(self, x: Value, weights: Value, *, size: Shape) -> Value:
        step = _points(weights) - 2
        patches = tuple(dims.ceil_div(length, step) for length in size)
        values = emit(at_points, x, points=step + 2, patches=patches)
        return emit(from_points, dot(values, weights), size=size)

    def patches(self, node: Node) -> Product:
        """It seen as a convolution with a row for each patch, whose taps are the patch's pixels."""
        x, weights = node.inputs
        points, step = _points(weights), _points(weights) - 2
        return Product(
            batch=(),
            rows=(x.shape[0], *(dims.ceil_div(length, step) for length in node["size"])),
            depth=weights.shape[:-1],
            columns=weights.shape[-1],
            windows=(Window(), Window(points, step), Window(points, step)),
            source=lambda b, pixel, channel: (*pixel, channel),
            right=lambda b, k, n: (*k, n),
            result=lambda b, m, n: (*m, n),
            place=lambda index: ((), index[:-1], index[-1]),
            matrices=lambda array: array.reshape(1, -1, array.shape[-1]),
        )


class AtPoints(Composite):
    """Each patch of pixels, evaluated: `[points, points, batch, *patches, channels]`."""

    role = Role.WINDOW

    def infer(self, x: TensorType, *, points: int, patches: Shape) -> TensorType:
        return TensorType(x.dtype, (points, points, x.shape[0], *patches, x.shape[-1]))

    def evaluate(self, x: Array, *, points: int, **_: Any) -> Array:
        for axis in (-2, -3):
            starts = np.arange(0, x.shape[axis] - 2, points - 2)
            x = np.stack(evaluated([x.take(starts + n, axis) for n in range(points)], _unfused))
        return x

    def decompose(self, x: Value, *, points: int, patches: Shape) -> Value:
        fma: Fma[Value] = elementwise.fma
        for back, count in ((2, patches[1]), (3, patches[0])):
            every = partial(_every, x, x.rank - back, count, points - 2)
            x = _stack(evaluated(list(map(every, range(points))), fma), 0)
        return x


class FromPoints(Composite):
    """The image of `size` that is interpolated from the products at each pair of points."""

    role = Role.WINDOW

    def infer(self, y: TensorType, *, size: Shape) -> TensorType:
        return TensorType(y.dtype, (y.shape[2], *size, y.shape[-1]))

    def evaluate(self, y: Array, *, size: tuple[int, int]) -> Array:
        step = len(y) - 2
        for axis in (-3, -2):
            y = np.stack(interpolated(list(y), _unfused), axis)
            y = y.reshape(*y.shape[: axis - 1], y.shape[axis - 1] * step, *y.shape[axis + 1 :])
        return np.asarray(y[:, : size[0], : size[1]])

    def decompose(self, y: Value, *, size: Shape) -> Value:
        points = _points(y)
        fma: Fma[Value] = elementwise.fma
        for back in (3, 2):
            lines = [views.reshape(_every(y, 0, 1, 1, n), y.shape[1:]) for n in range(points)]
            axis = y.rank - 1 - back
            y = _stack(interpolated(lines, fma), axis + 1)
            merged = (*y.shape[:axis], y.shape[axis] * (points - 2), *y.shape[axis + 2 :])
            y = views.reshape(y, merged)
        return views.slice(y, [0] * 4, (y.shape[0], *size, y.shape[-1]), [1] * 4)


winograd = Winograd("winograd")
at_points = AtPoints("at_points")
from_points = FromPoints("from_points")


def _unfused(coefficient: float, a: Array, b: Array) -> Array:
    return np.asarray(coefficient * a + b)


def _points(weights: Value) -> int:
    return dims.evaluate(weights.shape[0], {})


def _every(x: Value, axis: int, count: Dim, step: int, first: int) -> Value:
    steps = [step if other == axis else 1 for other in range(x.rank)]
    starts = replaced((0,) * x.rank, axis, first)
    return views.slice(x, starts, replaced(x.shape, axis, count), steps)


def _stack(parts: Sequence[Value], axis: int) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return joins.concat([views.reshape(part, shape) for part in parts], axis)
