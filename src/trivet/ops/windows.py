"""Where a sliding window lies, for pools and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.indices import Index, Shape


def window_counts(shape: Shape, window: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many positions a window has along each axis."""
    if not len(shape) == len(window) == len(strides) == len(dilations):
        raise InvalidNode(f"the window, strides and dilations must each have {len(shape)} axes")
    if not all(dims.at_most(1, number) for number in (*strides, *dilations)):
        raise InvalidNode("strides and dilations must be at least 1")
    counts = []
    for size, taps, stride, dilation in zip(shape, window, strides, dilations, strict=True):
        if taps == 1:
            counts.append(dims.ceil_div(size, stride))
            continue
        span = (taps - 1) * dilation + 1
        current().require(1, "<=", taps, "the window")
        current().require(span, "<=", size, "the span of the window")
        counts.append(dims.floor_div(size - span, stride) + 1)
    return tuple(counts)


def under_window(position: Index, tap: Index, strides: Shape, dilations: Shape) -> Index:
    steps = zip(position, strides, tap, dilations, strict=True)
    return tuple(p * stride + t * dilation for p, stride, t, dilation in steps)


def windows(
    x: Array, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Array:
    """A view of `x` with an axis for each position and then one for each tap."""
    if x.size == 0:
        spans = zip(x.shape, window, strides, dilations, strict=True)
        return np.zeros(
            [*((n - (w - 1) * d - 1) // s + 1 for n, w, s, d in spans), *window], x.dtype
        )
    view: Any = sliding_window_view
    spanned = view(x, [(w - 1) * d + 1 for w, d in zip(window, dilations, strict=True)])
    return np.asarray(spanned[tuple(slice(None, None, step) for step in (*strides, *dilations))])


def unfolded(x: Value, window: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Value:
    """An axis for each of the window's positions, and then one for all its taps."""
    counts = window_counts(x.shape, window, tuple(strides), tuple(dilations))
    shape, rank = (*counts, *window), x.rank

    def along(axis: int, step: int) -> Value:
        return ops.broadcast(ops.iota(shape[axis]) * step, shape, [axis])

    still = [(window[axis], strides[axis]) == (1, 1) for axis in range(rank)]
    positions = [
        along(axis, strides[axis]) + along(rank + axis, dilations[axis])
        for axis in range(rank)
        if not still[axis]
    ]
    if positions:
        x = ops.gather(x, positions, [axis if still[axis] else None for axis in range(rank)])
    return ops.reshape(x, (*counts, dims.product(window)))


def under_last_taps(
    y: Value, shape: Shape, window: Shape, strides: Sequence[int], dilations: Shape
) -> Value:
    """A window's results, among zeros, where its last tap lay on an operand of this shape.

    The window reversed then finds, at each step of 1, the results that one element went into.
    """
    reach = [(taps - 1) * dilation for taps, dilation in zip(window, dilations, strict=True)]
    return ops.spread(y, reach, tuple(map(dims.total, zip(shape, reach, strict=True))), strides)
