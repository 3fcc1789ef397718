"""Operators that move blocks of pixels into channels, or out of them."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.frontends.onnx.interpolation import inside, scalar
from trivet.frontends.onnx.operands import extents
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.sliding import checked
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.views import inverse
from trivet.ops.windows import window_counts

_ORDERS = {"DCR": (0, 1, 3, 2, 4, 5), "CRD": (0, 1, 4, 2, 5, 3)}
"""From channels-last with its depth split in three, to `[batch, y, row, x, column, channel]`."""


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = _order(x, blocksize, mode)
    batch, depth, height, width = x.shape
    channels = _divided(depth, blocksize**2, "the channels")
    blocks = (batch, height, blocksize, width, blocksize, channels)
    split = ops.reshape(ops.move_axis(x, 1, -1), [blocks[axis] for axis in inverse(order)])
    shape = (batch, height * blocksize, width * blocksize, channels)
    return ops.move_axis(ops.reshape(ops.transpose(split, order), shape), -1, 1)


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    order = _order(x, blocksize, mode)
    batch, channels = x.shape[:2]
    height, width = (_divided(size, blocksize, "the pixels") for size in x.shape[2:])
    pixels = ops.move_axis(x, 1, -1)
    blocks = ops.reshape(pixels, (batch, height, blocksize, width, blocksize, channels))
    shape = (batch, height, width, channels * blocksize**2)
    return ops.move_axis(ops.reshape(ops.transpose(blocks, inverse(order)), shape), -1, 1)


@operator("Col2Im", since=18)
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Along one axis after another, each pixel gathers and adds the taps that cover it."""
    image, taps = extents(image_shape, "image_shape"), extents(block_shape, "block_shape")
    if x.rank != 3:
        raise InvalidNode(f"its input is {x.type}, but must have 3 axes")
    rank, like = len(image), ops.full((1, 1, *image), 0, x.dtype)
    pads, strides, dilations = checked(like, taps, "NOTSET", pads, strides, dilations)
    padded = tuple(pads[axis] + size + pads[rank + axis] for axis, size in enumerate(image))
    counts = window_counts(padded, tuple(taps), tuple(strides), tuple(dilations))
    current().require(x.shape[2], "==", dims.product(counts), "the number of blocks")
    outer = x.shape[0], _divided(x.shape[1], dims.product(taps), "the channels")
    y = ops.reshape(ops.convert(x, x.dtype.computed), (*outer, *taps, *counts))
    y = ops.transpose(y, (0, 1, *(2 + i + side for i in range(rank) for side in (0, rank))))
    y = ops.reshape(y, (*outer, *(n * count for n, count in zip(taps, counts, strict=True))))
    for axis, (size, stride, count) in enumerate(zip(image, strides, counts, strict=True)):
        tap = ops.iota(taps[axis])
        start = ops.reshape(ops.iota(size) + pads[axis], (size, 1)) - tap * dilations[axis]
        block = start / stride
        covers = ops.bit_and(ops.equal(block * stride, start), inside(block, count))
        terms = ops.take(y, ops.select(covers, tap * scalar(count) + block, 0), axis + 2)
        terms = ops.select(ops.broadcast(covers, terms.shape, (axis + 2, axis + 3)), terms, 0)
        y = ops.reduce(terms, ops.SUM, [axis + 3])
    return ops.convert(y, x.dtype)


def _order(x: Value, blocksize: int, mode: str) -> tuple[int, ...]:
    if x.rank != 4 or blocksize < 1 or mode not in _ORDERS:
        raise InvalidNode("it needs 4 axes, a positive blocksize, and the mode DCR or CRD")
    return _ORDERS[mode]


def _divided(size: Dim, block: Dim, subject: str) -> Dim:
    current().require(1, "<=", block, "the size of a block")
    block = dims.maximum(block, 1)
    current().require(size % block, "==", 0, f"{subject} left over by the blocks")
    return size // block
