"""Rewrites of contractions that their weights and their fixed sizes decide."""

from __future__ import annotations

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes, indices
from trivet.ir.dtypes import Array
from trivet.ir.graph import Node, Role, Value
from trivet.ops.views import Reindex, locate
from trivet.ops.winograd import TAPS, transformed
from trivet.passes.algebra import again
from trivet.passes.patterns import Capture, Op, uniform
from trivet.passes.rewriter import Rules

RULES = Rules()
"""These change rounding."""
EXACT_RULES = Rules()
_FEWEST_CHANNELS = 16
"""With fewer, in or out, Winograd's transforms cost more than they save."""
_PATCHES = ((128 * 128, 4), (512 * 512, 2))
"""The outputs along a patch, for up to so many pairs of channels. Patches of 4 and 2 make the
weights 4 and 1.8 times as large, and a deep layer has few pixels to spread their reading over."""
_LARGEST_WEIGHT = 2.0**64
_MANY_ROWS = 8


@RULES.on(ops.Contraction)
def subnormal_weights(node: Node) -> Value | None:
    operands = tuple(map(_without_subnormals, node.inputs))
    return None if operands == node.inputs else again(node, operands)


@RULES.on(ops.add, Op(ops.add, Capture("sums"), Capture("bias")))
def subnormal_bias(node: Node, sums: Value, bias: Value) -> Value | None:
    """A channel that training has switched off would feed its bias to all that follows."""
    maker = locate(sums, indices.coordinates(sums.shape))[0].node
    if maker is None or maker.op.role is not Role.CONTRACTION:
        return None
    flushed = _without_subnormals(bias)
    return None if flushed is bias else sums + flushed


def _without_subnormals(operand: Value) -> Value:
    """Looks through views, since whether those were folded depends on the sizes around them."""
    source, steps = operand, []
    while (node := source.node) and (isinstance(node.op, Reindex) or node.op is ops.convert):
        steps.append(node)
        source = node.inputs[0]
    if source.array is None or operand.dtype is not dtypes.f32:
        return operand
    for node in reversed(steps):
        source = again(node, [source]) if node.op is ops.convert else source
    assert source.array is not None
    if (flushed := _flushed(source.array)) is source.array:
        return operand
    source = ops.constant(flushed)
    for node in reversed(steps):
        source = source if node.op is ops.convert else again(node, [source])
    return source


def _flushed(array: Array) -> Array:
    subnormal = np.subtract(array.view(np.uint32) & 0x7FFFFFFF, 1) < 0x7FFFFF
    return np.where(subnormal, 0, array) if subnormal.any() else array


@RULES.on(ops.conv)
def minimal_filtering(node: Node) -> Value | None:
    x, weights = node.inputs[0], node.inputs[1].array
    if weights is None or weights.dtype != np.float32 or weights.shape[:-2] != (TAPS, TAPS):
        return None
    if {node["groups"], *node["strides"], *node["dilations"]} != {1}:
        return None
    step = next((step for most, step in _PATCHES if weights[0, 0].size <= most), None)
    if step is None or min(weights.shape[2:]) < _FEWEST_CHANNELS:
        return None
    if not -_LARGEST_WEIGHT < weights.min() <= weights.max() < _LARGEST_WEIGHT:
        return None
    size = node.output.shape[1:3]
    x = ops.pad(x, [0] * 4, (0, *(dims.modulo(-length, step) for length in size), 0))
    return ops.winograd(x, ops.constant(_flushed(transformed(weights, step))), size)


@EXACT_RULES.on(ops.dot, Op(ops.dot, Capture("x"), Capture("spread", Op(ops.broadcast))))
def one_matrix_for_a_batch(node: Node, x: Value, spread: Value) -> Value | None:
    """As a plain matrix, weights are packed once, and the whole batch is its rows."""
    assert spread.node is not None
    (weights,), last = spread.node.inputs, spread.rank - 1
    shared = weights.array is not None and spread.node["axes"] == (last - 1, last)
    return ops.dot(x, weights) if shared else None


@EXACT_RULES.on(ops.dot)
def one_hot(node: Node) -> Value | None:
    """Rows with a single 1 among zeros pick rows of finite weights, and give the same bits."""
    hot, table = node.inputs[0], node.inputs[1].array
    if table is None or table.ndim != 2 or not table.size or (found := _labels(hot)) is None:
        return None
    (labels, first), count = found, len(table)
    if not np.isfinite(table).all():
        return None
    inside = ops.bit_and(ops.less_equal(first, labels), ops.less_equal(labels, first + count - 1))
    places = ops.select(inside, ops.convert(labels, dtypes.i64) - first, count)
    return ops.take(ops.constant(np.concatenate([table, table[:1] * 0]) + 0), places, 0)


@EXACT_RULES.on(ops.dot)
def one_column(node: Node) -> Value | None:
    """A matrix times a vector is turned about, so that the long axis of the result is its last."""
    left, right = node.inputs
    *batch, depth, columns = right.shape
    rows = dims.product(left.shape[len(batch) : -1])
    if columns != 1 or not dims.at_most(_MANY_ROWS, rows):
        return None
    matrix = ops.move_axis(ops.reshape(left, (*batch, rows, depth)), -1, -2)
    return ops.reshape(ops.dot(ops.reshape(right, (*batch, 1, depth)), matrix), node.output.shape)


def _labels(hot: Value) -> tuple[Value, int] | None:
    """For 1 where a row's label equals its column's number: the labels, and the first number."""
    chosen = hot.made_by(ops.select)
    if chosen and [uniform(x) for x in chosen.inputs[1:]] == [1, 0]:
        flags = chosen.inputs[0]
    elif converted := hot.made_by(ops.convert):
        flags = converted.inputs[0]
    else:
        return None
    if not (equal := flags.made_by(ops.equal)) or equal.inputs[0].dtype not in dtypes.SIGNED:
        return None
    index = indices.coordinates(hot.shape)
    sides = [locate(side, index) for side in equal.inputs]
    for (labels, row), (numbers, column) in (sides, sides[::-1]):
        if numbers.array is None or column != index[-1] or numbers.array.size != hot.shape[-1]:
            continue
        listed, rows = numbers.array.ravel().tolist(), hot.shape[:-1]
        counts = listed == list(range(listed[0], listed[0] + len(listed)))
        one_each = labels.type.count == dims.product(rows)
        if counts and one_each and row == indices.flatten(index[:-1], rows):
            return ops.reshape(labels, rows), listed[0]
    return None
