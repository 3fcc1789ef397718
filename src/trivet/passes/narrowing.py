"""Gives integer contractions the bytes that their operands were made from. No bit changes.

With `a` the bytes, `z` their zero point, and the weights `w = v + c` for i8 `v` and one `c` in each
column, the sum of `(a - z) * w` is `sum(a * v) - z * sum(w) + c * sum(a)`, wrapping or not.
"""

from __future__ import annotations

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Graph, Node, Value
from trivet.ops.contractions import SMALL_WEIGHT, integer_dot
from trivet.ops.convolutions import Conv, integer_conv
from trivet.ops.quantized import fits_a_byte
from trivet.ops.views import Reindex
from trivet.passes.algebra import again
from trivet.passes.patterns import Capture, Number, Op, uniform
from trivet.passes.rewriter import Rules, rewrite

RULES = Rules()
_FEWEST_COLUMNS = 8
"""With fewer in a group, the sums of rows would cost more than bytes save."""


def narrowed(graph: Graph) -> Graph:
    wanted = any(node.op in (integer_dot, integer_conv) for node in graph.walk())
    return rewrite(graph, RULES) if wanted else graph


@RULES.on(integer_dot)
@RULES.on(integer_conv)
def on_bytes(node: Node) -> Value | None:
    assert isinstance(node.op, ops.Contraction)
    (left, right), product = node.inputs, node.op.product(node)
    if right.dtype is not dtypes.f32 or right.array is None or not right.array.size:
        return None
    matrices = product.matrices(right.array)
    low, high = matrices.min(1), matrices.max(1)
    offsets = (np.maximum(high - 127, 0) + np.minimum(low + 128, 0)).astype(np.int32)
    if offsets.any() and ((high - low).max() > 255 or offsets.shape[1] < _FEWEST_COLUMNS):
        return None
    if (found := _bytes(left)) is None:
        return None
    (x, zero), shape, convolves = found, node.output.shape, isinstance(node.op, Conv)

    def per_column(numbers: Array, factor: Value | int = 1) -> Value:
        """`[batch, columns]` in the shape of the result."""
        axes = [*([] if convolves else range(right.rank - 2)), len(shape) - 1]
        listed = numbers.reshape([dims.evaluate(shape[axis], {}) for axis in axes])
        return ops.broadcast(ops.constant(listed) * factor, shape, axes)

    def times(weights: Array) -> Value:
        small = max(-int(weights.min()), int(weights.max())) <= SMALL_WEIGHT
        return again(node, [x, ops.constant(weights)], largest=SMALL_WEIGHT if small else 128)

    each = offsets.reshape(-1) if convolves else offsets.reshape(*right.array.shape[:-2], 1, -1)
    sums = times((right.array - each.astype(np.float32)).astype(np.int8))
    if offsets.any():
        groups = len(offsets) if convolves else 1
        rows = times(np.ones((*right.array.shape[:-1], groups), np.int8))
        spread = ops.broadcast(rows, (*rows.shape, offsets.shape[1]), range(rows.rank))
        sums += ops.reshape(spread, shape) * per_column(offsets)
    if zero.array is not None and not zero.array.any():
        return sums
    totals = matrices.sum(1, np.float64).astype(np.int64).astype(np.int32)
    return sums - per_column(totals, ops.convert(zero, dtypes.i32))


_CLAMPED = Op(ops.minimum, Op(ops.maximum, Capture("x"), Number("low")), Number("high"))


@RULES.on(ops.convert, Op(ops.convert, _CLAMPED))
def conversion_that_saturates(node: Node, x: Value, low: float, high: float) -> Value | None:
    dtype = node.output.dtype
    if not x.dtype.is_float or not dtype.is_integer or dtype.is_narrow:
        return None
    return ops.convert(x, dtype) if low <= dtype.lowest and dtype.highest <= high else None


_OFFSET = Op(ops.subtract, Capture("x"), Capture("first", Op(ops.broadcast)))


@RULES.on(ops.add, Op(ops.add, _OFFSET, Capture("second", Op(ops.broadcast))))
def two_offsets(node: Node, x: Value, first: Value, second: Value) -> Value | None:
    """A zero point's share joins the bias, where both are known for each column."""
    assert first.node is not None and second.node is not None
    (a,), (b,) = first.node.inputs, second.node.inputs
    if not x.dtype.is_integer or first.node["axes"] != second.node["axes"]:
        return None
    return x + again(first.node, [b - a])


def _bytes(steps: Value) -> tuple[Value, Value] | None:
    """The bytes and the one zero point that `steps` is the difference of."""
    views: list[Node] = []
    while (node := steps.node) and (isinstance(node.op, Reindex) or node.op is ops.pad):
        if node.op is ops.pad and not _is_zero(node.inputs[1]):
            return None
        views.append(node)
        steps = node.inputs[0]
    difference = steps.made_by(ops.subtract)
    widened = (difference.inputs[0] if difference else steps).made_by(ops.convert)
    if widened is None or not fits_a_byte((x := widened.inputs[0]).dtype):
        return None
    dtype = dtypes.i8 if x.dtype.is_signed else dtypes.u8
    zero = _one_byte(difference.inputs[1], dtype) if difference else ops.constant(0, dtype)
    if zero is None:
        return None
    x = ops.convert(x, dtype)
    for view in reversed(views):
        x = again(view, [x, zero] if view.op is ops.pad else [x])
    return x, zero


def _one_byte(zero: Value, dtype: DType) -> Value | None:
    if (number := uniform(zero)) is not None:
        fits = dtype.lowest <= number.item() <= dtype.highest
        return ops.constant(int(number.item()), dtype) if fits else None
    while node := zero.made_by(ops.broadcast) or zero.made_by(ops.reshape):
        zero = node.inputs[0]
    widened = zero.made_by(ops.convert)
    if widened is None or zero.type.count != 1 or widened.inputs[0].dtype is not dtype:
        return None
    return ops.reshape(widened.inputs[0], ())


def _is_zero(value: Value) -> bool:
    return (number := uniform(value)) is not None and bool(number == 0)
