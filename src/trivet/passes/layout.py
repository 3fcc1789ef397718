"""Rules that move transposes toward the outputs, where they meet their inverses and cancel.

Front ends wrap each convolution in transposes to and from channels-last. These rules leave a whole
network channels-last, with a transpose at each end.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.graph import Contract, Node, Role, Value
from trivet.ops.views import inverse, stretch
from trivet.passes.algebra import again
from trivet.passes.patterns import Capture, Op
from trivet.passes.rewriter import Rules

RULES = Rules()
_T = TypeVar("_T")
_FEW_COLUMNS = 3
"""Up to this many columns would leave vectors across them mostly empty."""


@RULES.on(Contract)
def elementwise(node: Node) -> Value | None:
    order = _shared_order(node.inputs) if node.op.role is Role.ELEMENTWISE else None
    return None if order is None else ops.transpose(again(node, _undone(node.inputs, order)), order)


@RULES.on(ops.concat)
@RULES.on(ops.cumulate)
def along_one_axis(node: Node) -> Value | None:
    if (order := _shared_order(node.inputs)) is None:
        return None
    return ops.transpose(again(node, _undone(node.inputs, order), axis=order[node["axis"]]), order)


@RULES.on(ops.pad)
@RULES.on(ops.slice)
@RULES.on(stretch)
def axis_by_axis(node: Node) -> Value | None:
    x, *rest = node.inputs
    if (order := _shared_order([x])) is None:
        return None
    per_axis = {name: _permuted(items, inverse(order)) for name, items in node.attributes.items()}
    return ops.transpose(again(node, [*_undone([x], order), *rest], **per_axis), order)


@RULES.on(ops.reduce)
def reduce(node: Node) -> Value | None:
    if (order := _shared_order(node.inputs)) is None:
        return None
    gone = order[node["axis"]]
    reduced = again(node, _undone(node.inputs, order), axis=gone)
    return ops.transpose(reduced, [axis - (axis > gone) for axis in order if axis != gone])


@RULES.on(ops.gather)
def gather(node: Node) -> Value | None:
    """Where each axis keeps its place, as in resizing or padding by reflection."""
    x, *positions = node.inputs
    in_place = all(axis in (None, i) for i, axis in enumerate(node["axes"]))
    if not (in_place and x.rank == node.output.rank and x.made_by(ops.transpose)):
        return None
    if (order := _shared_order(node.inputs)) is None:
        return None
    gathered = [order[i] for i, axis in enumerate(node["axes"]) if axis is None]
    by_axis = dict(zip(gathered, _undone(positions, order), strict=True))
    axes = [None if axis in by_axis else axis for axis in range(x.rank)]
    (source,) = _undone([x], order)
    picked = ops.gather(source, [by_axis[axis] for axis in sorted(by_axis)], axes)
    return ops.transpose(picked, order)


@RULES.on(ops.reshape, Op(ops.reshape, Op(ops.broadcast, Capture("x"))))
def repeated_elements(node: Node, x: Value) -> Value | None:
    """A broadcast whose every new axis is merged into an old one, as in upsampling."""
    turned, spread = x.made_by(ops.transpose), node.inputs[0].made_by(ops.broadcast)
    if not turned or not spread or x.rank != node.output.rank:
        return None
    shape, kept = spread["shape"], spread["axes"]
    parts = [range(*ends) for ends in itertools.pairwise((*kept, len(shape)))]
    merged = tuple(dims.product(shape[axis] for axis in part) for part in parts)
    if kept[0] != 0 or not all(parts) or merged != node.output.shape:
        return None
    back = inverse(turned["order"])
    axes = [axis for part in _permuted(parts, back) for axis in part]
    source_axes = [axes.index(axis) for axis in _permuted(kept, back)]
    repeated = ops.broadcast(turned.inputs[0], _permuted(shape, axes), source_axes)
    return ops.transpose(ops.reshape(repeated, _permuted(merged, back)), turned["order"])


@RULES.on(ops.reshape, Op(ops.reshape, Op(ops.transpose, Capture("x"))))
def reshape(node: Node, x: Value) -> Value | None:
    """Where each run of axes that a reshape regroups lies together in `x`, it moves as one.

    What is left before the reshape is the order within the runs, as in a channel shuffle.
    """
    turned, shape = node.inputs[0].node, node.output.shape
    assert turned is not None
    old = [axis for axis in turned["order"] if x.shape[axis] != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    if not old or not new or 0 in shape:
        return None
    runs = indices.reshape_runs(_permuted(x.shape, old), _permuted(shape, new))
    if not all(before and after for before, after in runs):
        return None
    runs.sort(key=lambda run: old[run[0].start])
    if [axis for run, _ in runs for axis in sorted(_permuted(old, run))] != sorted(old):
        return None
    # An axis of 1 stays at the front, or else with the next axis that is longer, or the last.
    starts = [new[0], *(axis + 1 for axis in new[:-1]), len(shape)]
    outer = list(range(new[0]))
    outer += [axis for _, run in runs for axis in range(starts[run.start], starts[run.stop])]
    inner = [old[n] for run, _ in runs for n in run]
    if inner != sorted(inner):
        if outer == sorted(outer):
            return None
        x = ops.transpose(x, [*(axis for axis in range(x.rank) if axis not in old), *inner])
    return ops.transpose(ops.reshape(x, _permuted(shape, outer)), inverse(outer))


@RULES.on(ops.softmax)
@RULES.on(ops.normalize)
def along_rows(node: Node) -> Value | None:
    """Where the rows are columns in memory, the parts of the decomposition can follow them."""
    assert isinstance(node.op, ops.Composite)
    if (order := _shared_order(node.inputs)) is None:
        return None
    (x,) = _undone(node.inputs, order)
    if order[-1] == x.rank - 1:
        return ops.transpose(again(node, [x]), order)
    if dims.at_most(dims.product(x.shape[order[-1] + 1 :]), _FEW_COLUMNS):
        return None
    return node.op.decompose(*node.inputs, **node.attributes)


def _shared_order(operands: Sequence[Value]) -> tuple[int, ...] | None:
    """The one transpose that operands come from, leaving aside those that take any for free."""
    orders = set()
    for operand in operands:
        if node := operand.made_by(ops.transpose):
            orders.add(node["order"])
        elif operand.literal is None and not operand.made_by(ops.broadcast):
            return None
    return orders.pop() if len(orders) == 1 else None


def _undone(operands: Sequence[Value], order: Sequence[int]) -> list[Value]:
    return [ops.transpose(operand, inverse(order)) for operand in operands]


def _permuted(items: Sequence[_T], order: Sequence[int]) -> tuple[_T, ...]:
    return tuple(items[axis] for axis in order)
