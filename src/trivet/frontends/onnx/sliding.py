"""How a window moves over an image, as the attributes of convolutions and pools say it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.reductions import Monoid
from trivet.ops.windows import window_counts

_MOST_TAPS = 1 << 20
"""Of a window over padding, which takes no memory, so that no other limit bounds its work."""


@dataclass(frozen=True)
class Sliding:
    """How a window moves along each spatial axis. Its methods take channels-last tensors."""

    taps: Sequence[Dim]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    overhang: Sequence[Dim]
    """How far the last window of a pool reaches past the padding."""

    def padded(self, x: Value, fill: Value | float) -> Value:
        after = map(dims.total, zip(self.after, self.overhang, strict=True))
        return ops.pad(x, (0, *self.before, 0), (0, *after, 0), fill)

    def pooled(self, x: Value, by: Monoid) -> Value:
        taps, strides, dilations = (
            (1, *self.taps, 1),
            (1, *self.strides, 1),
            (1, *self.dilations, 1),
        )
        return ops.reduce_window(x, by, taps, strides, dilations)

    def places(self, axis: int, padded: Dim) -> Value:
        """`[windows, taps]`: where each tap lies along one padded spatial axis."""
        taps, stride, dilation = self.taps[axis], self.strides[axis], self.dilations[axis]
        (count,) = window_counts((padded,), (taps,), (stride,), (dilation,))
        return ops.reshape(ops.iota(count) * stride, (count, 1)) + ops.iota(taps) * dilation

    def patches(self, x: Value) -> Value:
        """A padded tensor with two axes in place of each spatial one: windows, and taps."""
        for axis in reversed(range(len(self.taps))):
            x = ops.take(x, self.places(axis, x.shape[axis + 1]), axis + 1)
        return x


def slide(
    x: Value,
    taps: Sequence[Dim],
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int | None = None,
) -> Sliding:
    """From a node's attributes, for a channels-first `x`. Only a pool has a `ceil_mode`."""
    rank = x.rank - 2
    pads, strides, dilations = checked(x, taps, auto_pad, pads, strides, dilations)
    is_padded = auto_pad.startswith("SAME") or any(pads)
    if is_padded and dims.at_most(_MOST_TAPS + 1, dims.product(taps)):
        raise UnsupportedError(f"padding, and a window of more than {_MOST_TAPS:,} elements")
    before: list[Dim] = [0] * rank if auto_pad == "VALID" else [*pads[:rank]]
    after: list[Dim] = [0] * rank if auto_pad == "VALID" else [*pads[rank:]]
    overhang: list[Dim] = [0] * rank
    for axis, (size, stride) in enumerate(zip(x.shape[2:], strides, strict=True)):
        span = (taps[axis] - 1) * dilations[axis] + 1
        room = before[axis] + size + after[axis] - span
        if auto_pad.startswith("SAME"):
            total = dims.maximum((dims.ceil_div(size, stride) - 1) * stride + span - size, 0)
            before[axis] = (total + (auto_pad == "SAME_LOWER")) // 2
            after[axis] = total - before[axis]
        elif ceil_mode:
            # A window must start inside the input, or in the padding before it.
            moves = dims.minimum(dims.ceil_div(room, stride), (before[axis] + size - 1) // stride)
            overhang[axis] = dims.maximum(moves * stride - room, 0)
        elif ceil_mode == 0 and stride > 1 and current().decide(0, room, usually=True) is False:
            # ONNX Runtime rounds the moves toward 0, so an input a little too small has one window.
            least = dims.maximum(span - stride + 1, 1)
            current().require(least, "<=", span + room, f"axis {axis + 2} with its padding")
            overhang[axis] = -room
    return Sliding(taps, strides, dilations, before, after, overhang)


def checked(
    x: Value,
    taps: Sequence[Dim],
    auto_pad: str,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """The pads, strides and dilations, with their defaults."""
    rank = x.rank - 2
    pads, strides, dilations = pads or [0, 0] * rank, strides or [1] * rank, dilations or [1] * rank
    if rank < 1 or {len(taps), len(strides), len(dilations)} != {rank} or len(pads) != 2 * rank:
        raise InvalidNode(f"its kernel, strides, dilations and pads do not all fit {x.type}")
    if min(*strides, *dilations) < 1 or min(pads) < 0:
        raise InvalidNode("its strides and dilations must be positive, and its pads not negative")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidNode(f"auto_pad is {auto_pad!r}, which is none of the standard's")
    return pads, strides, dilations
