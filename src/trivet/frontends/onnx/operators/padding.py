"""Operators that add a border to a tensor, or cut one off."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.interpolation import clamped, mirrored, scalar, wrapped
from trivet.frontends.onnx.operands import Ints, distinct_axes, extents, sizes
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.values import Item, Strings, carried, carrier
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value

_BORDERS: dict[str, Callable[[Value, Dim], Value]] = {
    "edge": clamped,
    "reflect": mirrored,
    "wrap": wrapped,
}
"""Where each mode finds the element for a position outside an axis."""


def framed(x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value | float = 0) -> Value:
    """Like `ops.pad`, but a negative amount cuts, even into the padding of the other side."""
    shape = list(map(dims.total, zip(before, x.shape, after, strict=True)))
    for size in shape:
        current().require(0, "<=", size, "a size")
    padded = ops.pad(x, _positive(before), _positive(after), fill)
    return ops.slice(padded, _positive([-amount for amount in before]), shape, [1] * x.rank)


@operator("Pad", takes=Takes.ITEMS)
def pad(
    data: Item,
    pads: Ints,
    value: Item | float | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Item:
    if mode != "constant" and mode not in _BORDERS:
        raise InvalidNode(f"mode is {mode!r}, which is none of the standard's")
    if not isinstance(data, Value | Strings):
        raise InvalidNode("its data must be a tensor")
    x, amounts = carrier(data), sizes(pads, "pads")
    chosen = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    if len(amounts) != 2 * len(chosen):
        raise InvalidNode(f"it has {len(amounts)} pads, but must have {2 * len(chosen)}")
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    for axis, first, last in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        before[axis], after[axis] = first, last
    if mode == "constant":
        return carried(data, framed(x, before, after, _fill(data, value)))
    for axis in chosen:
        x = _continued(x, axis, before[axis], after[axis], _BORDERS[mode])
    return carried(data, x)


@operator("CenterCropPad", since=18)
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    chosen = distinct_axes(range(x.rank) if axes is None else axes, x.rank)
    wanted = extents(shape, "shape")
    if len(wanted) != len(chosen):
        raise InvalidNode(f"its shape has {len(wanted)} sizes, but must have {len(chosen)}")
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    for axis, size in zip(chosen, wanted, strict=True):
        growth = size - x.shape[axis]
        before[axis] = dims.maximum(growth, 0) // 2 - dims.maximum(-growth, 0) // 2
        after[axis] = growth - before[axis]
    return framed(x, before, after)


def _positive(amounts: Sequence[Dim]) -> list[Dim]:
    return [dims.maximum(amount, 0) for amount in amounts]


def _fill(data: Item, value: Item | float | None) -> Value | float:
    if isinstance(value, int | float):
        return value
    if value is not None and carrier(value).type.count != 0:
        return ops.reshape(carrier(value), ())
    return context().strings([""], ()).numbers if isinstance(data, Strings) else 0


def _continued(
    x: Value, axis: int, before: Dim, after: Dim, border: Callable[[Value, Dim], Value]
) -> Value:
    """Cuts one axis where an amount is negative, and continues what is left past its ends."""
    start, cut = _positive([-before, -after])
    kept, length = x.shape[axis] - start - cut, before + x.shape[axis] + after
    current().require(0, "<=", kept, f"what is left of axis {axis}")
    if kept == length:
        return ops.narrow(x, axis, start, kept)
    current().require(dims.minimum(length, 1), "<=", kept, f"what is left of axis {axis}")
    positions = border(ops.iota(length) - scalar(before + start), kept)
    return ops.take(x, positions + scalar(start), axis)
