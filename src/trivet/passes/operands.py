"""How much of what leads to a contraction's operands is done in the contraction's own group.

A matrix product reads views with fixed strides. A convolution stages its pixels in cache, and on
the way can pad them, join them along the channels, and do a little arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Node, Role, Value
from trivet.ops.convolutions import Conv
from trivet.ops.random import threefry
from trivet.ops.views import Permutation, Reindex

_DEEPEST = 20
"""The most views that are looked through."""
_MOST_PADS = 8
_MOST_PARTS = 8
_MOST_ARITHMETIC = 6
FEW_CHANNELS = 4
"""So few are staged quickly even where each lies in a plane of its own, as an image's do."""
_JOINS = (ops.pad, ops.concat)
_SLOW = (ops.divide, ops.sqrt, ops.remainder, ops.modulo, ops.integer_power, ops.gather, threefry)


def stored_for(node: Node) -> list[Value]:
    """The values that must be in memory for a contraction."""
    first, *others = node.inputs
    staged = _pixels(first, _mixes_channels(node), 0) if _convolves(node) else [_strided(first)]
    return [*staged, *map(_strided, others)]


def is_prologue(nodes: Sequence[Node], path: Sequence[tuple[Node, int]]) -> bool:
    """Whether a group with no anchor is better done by its one reader, through these views."""
    readers = [n for n, (reader, _) in enumerate(path) if reader.op.role is Role.CONTRACTION]
    if not readers:
        return False
    (reader, position), *views = path[readers[0] :]
    if position != 0 or not _convolves(reader) or not _mixes_channels(reader):
        return False
    if not all(isinstance(view.op, Permutation) or view.op in _JOINS for view, _ in views):
        return False
    if any(n != 0 for view, n in views if view.op is ops.pad):
        return False
    arithmetic = [node for node in nodes if node.op.role is Role.ELEMENTWISE]
    turned = any(node.op is ops.transpose for node in (*nodes, *(view for view, _ in views)))
    return (
        0 < len(arithmetic) <= _MOST_ARITHMETIC
        and all(map(is_quick, nodes))
        and (not turned or dims.at_most(reader.inputs[0].shape[-1], FEW_CHANNELS))
    )


def is_quick(node: Node) -> bool:
    """Whether an element takes about one instruction."""
    return node.op.folds and node.op not in _SLOW


def _convolves(node: Node) -> bool:
    return isinstance(node.op, Conv) or node.op is ops.winograd


def _mixes_channels(node: Node) -> bool:
    """Whether each pixel that is staged serves many products."""
    return bool(node.attributes.get("groups", 1) == 1) and not dims.at_most(
        node.output.shape[-1], FEW_CHANNELS
    )


def _pixels(value: Value, joins: bool, depth: int) -> list[Value]:
    """What is stored when `value` is staged, under `depth` pads. A join counts as all of them."""
    source, spacing = _beneath(value, every_axis=not (joins and depth))
    opened = source.node if depth < _MOST_PADS and _opens(source.node, joins) else None
    if spacing != 1 and not dims.at_most(value.shape[-1], FEW_CHANNELS) and (depth or opened):
        return [value]  # which is a transpose, and is best done once
    if opened is None:
        return [source]
    if opened.op is ops.pad:
        return [*_pixels(opened.inputs[0], joins, depth + 1), opened.inputs[1]]
    return [x for part in opened.inputs for x in _pixels(part, joins, _MOST_PADS)]


def _opens(node: Node | None, joins: bool) -> bool:
    if node is None:
        return False
    return node.op is ops.pad or (
        joins and node.op is ops.concat and len(node.inputs) <= _MOST_PARTS
    )


def _strided(value: Value) -> Value:
    """A copy that has to be made anyway is made in the order that the contraction wants."""
    source, _ = _beneath(value, every_axis=True)
    turned = value.made_by(ops.transpose)
    return value if turned and turned.inputs[0] is source and source.made_by(ops.pad) else source


def _beneath(value: Value, every_axis: bool) -> tuple[Value, Dim]:
    """The furthest value of which `value` is a view with a fixed stride along its last axis, or
    along every axis, and the last of those strides.
    """
    axes = indices.coordinates(value.shape)
    index: indices.Index = axes
    found: tuple[Value, Dim] = value, 1
    for _ in range(_DEEPEST):
        node = value.node
        if node is None or not isinstance(node.op, Reindex):
            break
        value, index = node.inputs[0], node.op.source(node, index)
        offset = indices.flatten(index, value.shape)
        strides = [dims.slope(offset, axis) for axis in (axes if every_axis else axes[-1:])]
        if None not in strides:
            found = value, strides[-1] if strides and strides[-1] is not None else 1
    return found
