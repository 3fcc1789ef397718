"""Operators that make, measure, cut and rearrange tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.registry import Ints, ints, operator, sizes
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value

_SENTINEL = 2**30
"""A slice's bound as large as this is taken to mean the end of the axis."""


def distinct_axes(given: Ints, rank: int) -> list[int]:
    axes = [ops.check_axis(axis, rank) for axis in ints(given, "axes")]
    if len(set(axes)) < len(axes):
        raise InvalidNode(f"its axes {axes} name one axis twice")
    return axes


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms = [(value, None), (value_float, dtypes.f32), (value_floats, dtypes.f32)]
    forms += [(value_int, dtypes.i64), (value_ints, dtypes.i64)]
    given = [ops.constant(elements, dtype) for elements, dtype in forms if elements is not None]
    if len(given) != 1:
        raise InvalidNode(f"it has {len(given)} values, but must have one")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = ops.constant(np.float32(0) if value is None else value)
    return ops.broadcast(ops.reshape(fill, ()), _extents(shape), ())


@operator("Range")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    if delta.array is None or start.literal is None or limit.literal is None:
        raise UnsupportedError("bounds that depend on data")
    step, span = delta.array.item(), limit.literal.item() - start.literal.item()
    if step == 0 or (start.dtype.is_float and not math.isfinite(span / step)):
        raise InvalidNode(f"it would never get from its start to its limit in steps of {step}")
    if start.dtype.is_float:
        count = math.ceil(span / step)
    else:
        count = dims.ceil_div(span if step > 0 else -span, abs(step))
    return start + ops.convert(ops.iota(_larger(0, count)), start.dtype) * delta


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return current().dims(x.shape[start:end])


@operator("Size")
def size_of(x: Value) -> Value:
    return current().dims(x.type.count)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    target = sizes(shape, "shape")
    for axis, size in enumerate(target):
        if size != -1 and not allowzero and current().decide(size, 0, usually=False):
            if axis >= x.rank:
                raise InvalidNode(f"axis {axis} of its shape copies an axis that {x.type} lacks")
            current().require(0, "<=", size, "the least size")
            target[axis] = x.shape[axis]
        elif size != -1:
            current().require(0 if allowzero else 1, "<=", size, "the least size")
    if target.count(-1) > 1:
        raise InvalidNode("its shape has more than one -1")
    if -1 in target:
        others = dims.product(size for size in target if size != -1)
        if others == 0:
            raise InvalidNode("its shape has a -1 beside a 0, so any size would do")
        target[target.index(-1)] = dims.floor_div(x.type.count, others)
    return ops.reshape(x, target)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = x.rank if axis == x.rank else ops.check_axis(axis, x.rank)
    return ops.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    if axes is None:
        gone = [
            i for i, n in enumerate(x.shape) if n != 0 and current().decide(n, 1, usually=False)
        ]
    else:
        gone = distinct_axes(axes, x.rank)
    for axis in gone:
        current().require(x.shape[axis], "==", 1, f"axis {axis}")
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(ints(axes, "axes")))):
        shape.insert(axis, 1)
    return ops.reshape(x, shape)


@operator("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return ops.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.common_shape(x.shape, tuple(_extents(shape))))


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return ops.concat(parts, axis)


@operator("Split")
def split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    axis = ops.check_axis(axis, x.rank)
    if split is not None:
        lengths = _extents(split)
    elif num_outputs:
        each = dims.ceil_div(x.shape[axis], num_outputs)
        lengths = [each] * (outputs - 1) + [x.shape[axis] - each * (outputs - 1)]
        current().require(0, "<=", lengths[-1], "the least size")
    else:
        lengths = [x.shape[axis] // outputs] * outputs
    if len(lengths) != outputs or num_outputs not in (0, outputs):
        raise InvalidNode(f"it has {outputs} outputs, but {num_outputs or len(lengths)} parts")
    current().require(x.shape[axis], "==", dims.total(lengths), f"axis {axis}")
    starts = itertools.accumulate(lengths, initial=0)
    return [ops.narrow(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


@operator("Slice")
def slice_(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    firsts, lasts = sizes(starts, "starts"), sizes(ends, "ends")
    chosen = distinct_axes(range(len(firsts)) if axes is None else axes, x.rank)
    strides = [1] * len(firsts) if steps is None else ints(steps, "steps")
    if not len(firsts) == len(lasts) == len(chosen) == len(strides) or 0 in strides:
        raise InvalidNode("it needs a start, an end and a nonzero step for each axis")
    origin: list[Dim] = [0] * x.rank
    shape, pace = list(x.shape), [1] * x.rank
    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        size, back = x.shape[axis], step < 0
        first = _clamped(first, size, 0, size - back)
        last = _clamped(last, size, -back, size - back)
        count = dims.ceil_div(first - last if back else last - first, abs(step))
        shape[axis] = 0 if size == 0 else _larger(0, count)
        origin[axis], pace[axis] = first, 1 if shape[axis] in (0, 1) else step
    return ops.slice(x, origin, shape, pace)


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.take(x, indices, axis)


@operator("NonZero")
def non_zero(x: Value) -> Value:
    positions = ops.true_positions(ops.reshape(ops.convert(x, dtypes.boolean), (x.type.count,)))
    rows = [ops.full((0, *positions.shape), 0, dtypes.i64)]
    for axis, size in enumerate(x.shape):
        along = positions / current().dims(dims.product(x.shape[axis + 1 :]))
        rows.append(ops.reshape(ops.remainder(along, current().dims(size)), (1, *positions.shape)))
    return ops.concat(rows, 0)


def _extents(given: Ints) -> list[Dim]:
    found = sizes(given, "shape")
    for size in found:
        current().require(0, "<=", size, "the least size")
    return found


def _clamped(bound: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """A slice's bound as a position. Usually it is inside the axis, unless it is a sentinel."""
    builder, far = current(), isinstance(bound, int) and abs(bound) >= _SENTINEL
    negative = builder.decide(bound, -1, usually=False)
    if negative is None:
        bound += size * dims.minimum(dims.maximum(-bound, 0), 1)
    elif negative:
        bound += size
    bound = _larger(bound, low) if far and negative else _larger(low, bound)
    return _smaller(high, bound) if far and not negative else _smaller(bound, high)


def _smaller(usually: Dim, other: Dim) -> Dim:
    """The smaller of two sizes, behind a guard where they are known before the run."""
    holds = current().decide(usually, other, usually=True)
    return dims.minimum(usually, other) if holds is None else usually if holds else other


def _larger(other: Dim, usually: Dim) -> Dim:
    holds = current().decide(other, usually, usually=True)
    return dims.maximum(usually, other) if holds is None else usually if holds else other
