"""The views that reshape a traced array or reorder its axes, and when NumPy would copy instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trivet import ops
from trivet.frontends.trace import layouts
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.layouts import Layout
from trivet.frontends.trace.operands import as_axis
from trivet.frontends.trace.places import invalid, untraceable
from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ops.views import inverse


def reshaped(x: TracedArray, shape: Sequence[Dim]) -> TracedArray:
    shares, layout = layouts.regrouped(x.sizes, x.layout, shape)
    return _regrouped(x, shape, layout, shares)


def flattened(x: TracedArray) -> TracedArray:
    """A view with one axis whatever the layout, as `x.flat` is."""
    return _regrouped(x, [dims.product(x.sizes)], None, shares=True)


def contiguous(x: TracedArray, order: str = "C") -> TracedArray:
    """The array if it is in C or Fortran order as asked, and otherwise a copy that is."""
    way = 1 if order == "C" else -1
    if shares := layouts.is_packed(x.sizes[::way], x.layout and x.layout[::way]):
        return x
    return _regrouped(x, x.sizes, layouts.packed(x.sizes[::way])[::way], shares)


def in_order(x: TracedArray, order: Any) -> TracedArray:
    """Says of a new array which order was asked for it."""
    way = {"C": 1, "F": -1}.get(as_order(order or "K"))
    return x.laid_out(layouts.packed(x.sizes[::way])[::way]) if way else x


def permuted(x: TracedArray, order: Sequence[int]) -> TracedArray:
    layout = x.layout
    return x.viewed(
        lambda base: base.each(lambda part: ops.transpose(part, order)),
        lambda _, new: new.each(lambda part: ops.transpose(part, inverse(order))),
        None if layout is None else tuple(layout[axis] for axis in order),
    )


def moved(x: TracedArray, sources: Sequence[int], destinations: Sequence[int]) -> TracedArray:
    placed = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return permuted(x, [placed[n] if n in placed else next(others) for n in range(x.ndim)])


def on_axis(x: TracedArray, axis: Any, scalars: bool = True) -> tuple[TracedArray, int]:
    """An array and an axis of it. None flattens it, and most functions do that to `scalars`."""
    if axis is None or (scalars and not x.ndim):
        x, axis = flattened(x), axis or 0
    return x, as_axis(axis, x.ndim)


def as_order(order: Any) -> str:
    if (letter := str(order or "C").upper()) not in ("C", "F", "A", "K"):
        raise invalid(f"order is {order!r}, which is none of 'C', 'F', 'A' and 'K'")
    return letter


def reading_order(x: TracedArray, order: Any) -> str:
    """'C' or 'F'. The others go by memory, and that of an argument is not traced."""
    if (letter := as_order(order)) in "CF":
        return letter
    if x.ndim > 1:
        raise untraceable(f"order={order!r} depends on strides", "give order='C' or order='F'.")
    return "C"


def _regrouped(
    x: TracedArray, shape: Sequence[Dim], layout: Layout, shares: bool | None
) -> TracedArray:
    return x.viewed(
        lambda base: base.each(lambda part: ops.reshape(part, shape)),
        lambda base, new: new.each(lambda part: ops.reshape(part, base.sizes)),
        layout,
        shares,
    )
