"""The shape of a staged band: a box of rows, and the window of pixels that those need."""

from __future__ import annotations

from dataclasses import dataclass

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.indices import Shape
from trivet.kir.nodes import THREADS
from trivet.ops.contractions import Product, Window

MOST_ROWS = 256
"""Of any band."""
_WIDEST_BOX = 64
"""Along an axis, where an earlier one has taps. So a box has several lines to share their halo."""


@dataclass(frozen=True)
class Axis:
    """One axis of a box of rows, and of its window in scratch.

    The window holds each pixel once, or, where taps lie far `apart`, the box's pixels for each tap.
    """

    window: Window
    rows: Dim
    box: Dim
    apart: bool

    def span(self, count: Dim) -> Dim:
        """The positions in scratch that `count` rows need."""
        return self.window.taps * self.box if self.apart else self.window.span(count)

    def position(self, row: Dim, tap: Dim) -> Dim:
        return tap * self.box + row if self.apart else self.window.pixel(row, tap)


def box_axes(product: Product, most_rows: Dim) -> list[Axis]:
    sizes = _sizes(product.rows, product.windows, most_rows, THREADS)
    return list(map(Axis, product.windows, product.rows, sizes, _lies_apart(product)))


def staged_factors(product: Product) -> Dim:
    """About how many factors a staged band holds for each of its rows."""
    pairs = zip(product.windows, _lies_apart(product), strict=True)
    return dims.product(w.taps if apart else w.stride for w, apart in pairs) * product.depth[-1]


def _lies_apart(product: Product) -> list[bool]:
    """For each axis, whether a usual box has a smaller window when each tap is held apart."""
    rows = tuple(n if isinstance(n, int) else MOST_ROWS for n in product.rows)
    usual = _sizes(rows, product.windows, MOST_ROWS // 2, threads=1)
    boxes = (dims.maximum(size, 2) for size in usual)  # one row would hide a stride
    pairs = zip(product.windows, boxes, strict=True)
    return [dims.at_most(w.taps * box + 1, w.span(box)) for w, box in pairs]


def _sizes(rows: Shape, windows: tuple[Window, ...], most_rows: Dim, threads: Dim) -> list[Dim]:
    """The size of a box along each axis. Cuts are even, and their number suits the threads."""
    boxes: list[Dim] = []
    for axis, size in reversed(list(enumerate(rows))):
        has_halo = any(window.taps != 1 for window in windows[:axis])
        parts = dims.ceil_div(size, dims.minimum(most_rows, _WIDEST_BOX) if has_halo else most_rows)
        if not has_halo:
            parts = dims.ceil_div(parts, threads) * dims.minimum(parts, threads)
        boxes.append(1 if size == 1 else dims.maximum(dims.ceil_div(size, parts), 1))
        most_rows = dims.maximum(dims.floor_div(most_rows, boxes[-1]), 1)
    return boxes[::-1]
