"""Operators that make, measure, cut and rearrange tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.operands import (
    Ints,
    distinct_axes,
    extent,
    extents,
    ints,
    larger,
    renamed,
    sizes,
    smaller,
)
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.values import Strings
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.known import is_foreseeable, pinned

_SENTINEL = 2**24
"""A slice's bound as large as this is taken to mean the end of the axis."""


@operator("Constant")
def constant(**forms: Any) -> Value | Strings:
    if len(forms) != 1:
        raise InvalidNode(f"it has {len(forms)} values, but must have one")
    ((form, value),) = forms.items()
    if form.startswith("value_string"):
        return (
            context().strings([value], ()) if form == "value_string" else context().strings(value)
        )
    dtype = dtypes.f32 if "float" in form else dtypes.i64 if "int" in form else None
    return value if isinstance(value, Strings) else ops.constant(value, dtype)


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = ops.constant(np.float32(0) if value is None else value)
    return ops.broadcast(ops.reshape(fill, ()), extents(shape, "shape"), ())


@operator("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    wide = dtype.computed if dtype.is_float else dtypes.i64
    start, limit, delta = (ops.convert(ops.reshape(x, ()), wide) for x in (start, limit, delta))
    if delta.array is not None and delta.array == 0:
        raise InvalidNode("it would never get from its start to its limit in steps of 0")
    if delta.array is not None and not dtype.is_float:
        step, ((first,), (last,)) = int(delta.array), (sizes(x, "bounds") for x in (start, limit))
        count = larger(0, dims.ceil_div(last - first if step > 0 else first - last, abs(step)))
    else:
        span, step_size = ops.convert(limit - start, dtypes.f64), ops.convert(delta, dtypes.f64)
        steps = ops.convert(ops.ceil(span / step_size), dtypes.i64)
        count = extent(ops.select(ops.equal(delta, 0), -1, ops.maximum(steps, 0)), "length")
    return ops.convert(start + ops.convert(ops.iota(count), wide) * delta, dtype)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return current().dims(x.shape[start:end])


@operator("Size")
def size_of(x: Value) -> Value:
    return current().dims(x.type.count)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    builder, target = current(), sizes(shape, "shape")
    for axis, size in enumerate(target):
        builder.require(-1, "<=", size, f"element {axis} of its shape")
        if not allowzero and size != -1 and (axis >= x.rank or size != x.shape[axis]):
            target[axis] = _copied_if_zero(size, x.shape[axis] if axis < x.rank else None)
    # Each of these is 1 where its axis is -1, and 0 where it is not.
    open_ = [larger(-size, 0) if size != -1 else 1 for size in target]
    builder.require(dims.total(open_), "<=", 1, "the number of -1s in its shape")
    others = dims.product(size + 2 * unknown for size, unknown in zip(target, open_, strict=True))
    if 1 in open_ and others == 0:
        raise InvalidNode("its shape has a -1 beside a 0, so any size would do")
    rest = dims.floor_div(x.type.count, others)
    return ops.reshape(
        x,
        [
            size if unknown == 0 else rest if unknown == 1 else renamed(size + unknown * (rest + 1))
            for size, unknown in zip(target, open_, strict=True)
        ],
    )


def _copied_if_zero(size: Dim, copied: Dim | None) -> Dim:
    builder = current()
    positive = builder.decide(1, size, usually=True)
    if positive or builder.decide(size, -1, usually=False):
        return size
    if copied is None:
        builder.require(1, "<=", dims.maximum(size, -size), "a size past the axes of its input")
        return size
    if positive is False:
        return copied
    if dims.at_most(0, size):  # a length found in the data: where it is 0, so must the copy be
        builder.require(dims.minimum(copied, 1), "<=", size, "a size that was found at run time")
        return size
    return size + copied * (1 - dims.is_nonzero(size))


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = x.rank if axis == x.rank else ops.check_axis(axis, x.rank)
    return ops.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    if axes is None:
        gone = [i for i, n in enumerate(x.shape) if n != 0 and _is_one(n)]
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
    return ops.broadcast_to(x, ops.common_shape(x.shape, tuple(extents(shape, "shape"))))


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return ops.concat(parts, axis)


@operator("Split")
def split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Value]:
    axis = ops.check_axis(axis, x.rank)
    if split is not None:
        lengths = extents(split, "split")
    elif num_outputs:
        each = dims.ceil_div(x.shape[axis], num_outputs)
        lengths = [each] * (outputs - 1) + [x.shape[axis] - each * (outputs - 1)]
        current().require(0, "<=", lengths[-1], "a size")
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
        shape[axis] = 0 if size == 0 else current().shortened(larger(0, count))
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


def _is_one(size: Dim) -> bool:
    small = current().decide(size, 1, usually=False)
    if small is None and is_foreseeable(size):
        return pinned(size, "a rank") == 1
    if small is None:  # a rank cannot follow the data, so the axis stays, and must be fit to
        ones = 1 - dims.is_nonzero(size - 1)
        subject = "the number of axes that the data makes 1 long, in a Squeeze that names no axes,"
        current().require(ones, "==", 0, subject)
        return False
    return small and bool(current().decide(1, size, usually=True))


def _clamped(bound: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """A slice's bound as a position. Usually it is inside the axis, unless it is a sentinel."""
    builder, far = current(), isinstance(bound, int) and abs(bound) >= _SENTINEL
    negative = builder.decide(bound, -1, usually=False)
    if negative is None:
        bound += size * dims.minimum(dims.maximum(-bound, 0), 1)
    elif negative:
        bound += size
    bound = larger(bound, low) if far and negative else larger(low, bound)
    return smaller(high, bound) if far and not negative else smaller(bound, high)
