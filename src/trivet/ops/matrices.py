"""Weights as checkpoints store them, in 16 bits or in blocks of small integers, and no larger.

Every format becomes one layout, whatever the target: panels of `PANEL` outputs that lie side by
side, step after step along the inputs. So a table of embeddings that is also a model's last layer
is held once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trivet.ir.constants import constant
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value

PANEL = 16
BLOCK = 32
"""The inputs that share one scale of the activations."""
QUAD = 4
"""The codes that one word gives at a time, a byte each."""
QUADS = BLOCK // QUAD


def fields(bits: int, quad: int) -> list[tuple[int, int, int, int]]:
    """Where a block's words hold each part of a quad's codes.

    That is the word, the lowest bit in each of its bytes, how many bits, and their place in a code.
    A part is 8, 4, 2 or 1 bits wide, so that it fills as many words.
    """
    found, done = [], 0
    for width in (8, 4, 2, 1):
        if bits & width:
            word, nth = divmod(quad, 8 // width)
            found.append((done + word, nth * width, width, done))
            done += width
    return found


@dataclass(frozen=True, eq=False)
class Matrix:
    """`outputs` by `inputs` weights, for one expert or several. Each plane is `[experts, panels,
    steps, PANEL]`.

    With no `bits`, the one plane holds floats. Otherwise a weight is `scale * (code - zero) -
    offset`. The first plane holds the codes, and the others the factors of the scale and then those
    of the offset.
    """

    outputs: int
    inputs: int
    planes: tuple[Array, ...]
    bits: int = 0
    zero: int = 0
    scales: int = 0
    """How many factors the scale has."""
    order: Array | None = None
    """The input that each step multiplies, if they are not in order."""

    @classmethod
    def plain(cls, weights: Array) -> Matrix:
        """Of `[outputs, inputs]` in f32, f16 or bf16. It is a view, where the panels are whole."""
        return cls(weights.shape[0], weights.shape[1], (_panels(weights),))

    @classmethod
    def coded(
        cls,
        codes: Array,
        bits: int,
        zero: int,
        scales: Sequence[Array],
        offsets: Sequence[Array] = (),
        order: Array | None = None,
    ) -> Matrix:
        """Of unsigned bytes `[outputs, inputs]`, whose inputs fill whole blocks.

        A factor is `[outputs, groups]`, of floats or bytes. A group is half a block, or blocks.
        """
        outputs, inputs = codes.shape
        quads = np.ascontiguousarray(codes, np.uint8).view("<u4").reshape(outputs, -1, QUADS)
        words = np.zeros((outputs, inputs // BLOCK, bits), np.uint32)
        for quad in range(QUADS):
            for word, shift, width, place in fields(bits, quad):
                words[..., word] |= (quads[..., quad] >> place & each_byte(width)) << shift
        planes = words.view(np.int32).reshape(outputs, -1), *scales, *offsets
        return cls(outputs, inputs, tuple(map(_panels, planes)), bits, zero, len(scales), order)

    @classmethod
    def stacked(cls, experts: Sequence[Matrix]) -> Matrix | None:
        """Matrices of one shape as one with several experts. None if their formats differ."""
        return _concatenated(experts, 0)

    @classmethod
    def joined(cls, parts: Sequence[Matrix]) -> Matrix | None:
        """One with all their outputs. None if their formats differ, or a panel is not full."""
        whole = None if any(x.outputs % PANEL for x in parts) else _concatenated(parts, 1)
        return whole and replace(whole, outputs=sum(x.outputs for x in parts))

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes)

    @property
    def group(self) -> int:
        """The steps of one exact sum."""
        return min(BLOCK, *(self.inputs // plane.shape[2] for plane in self.planes[1:]))

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        return tuple(map(constant, self.planes))

    def dequantized(self) -> Array:
        """f32 `[experts, outputs, inputs]`."""
        weights = dequantized(self.planes, self.bits, self.zero, self.scales)[:, : self.outputs]
        return weights if self.order is None else weights[..., np.argsort(self.order)]


def each_byte(width: int) -> int:
    """A mask of the low bits of a word's bytes."""
    return ((1 << width) - 1) * 0x01010101


def dequantized(planes: Sequence[Array], bits: int, zero: int, scales: int) -> Array:
    """With the outputs that fill the last panel, and the inputs in the order of the steps."""
    first, *factors = (x.swapaxes(2, 3).reshape(len(x), -1, x.shape[2]) for x in planes)
    if not bits:
        return first.astype(np.float32)
    words = first.view(np.uint32).reshape(*first.shape[:2], -1, bits)
    quads = np.zeros((*words.shape[:-1], QUADS), "<u4")
    for quad in range(QUADS):
        for word, shift, width, place in fields(bits, quad):
            quads[..., quad] |= (words[..., word] >> shift & each_byte(width)) << place
    codes = quads.view(np.uint8).reshape(*first.shape[:2], -1).astype(np.float32)
    spread = [x.astype(np.float32).repeat(codes.shape[2] // x.shape[2], 2) for x in factors]
    weights = np.prod(spread[:scales], 0) * (codes - zero)
    return np.asarray(weights - np.prod(spread[scales:], 0) if spread[scales:] else weights)


def _panels(plane: Array) -> Array:
    if spare := -len(plane) % PANEL:
        plane = np.concatenate([plane, np.zeros((spare, plane.shape[1]), plane.dtype)])
    return plane.reshape(1, -1, PANEL, plane.shape[1]).swapaxes(2, 3)


def _concatenated(parts: Sequence[Matrix], axis: int) -> Matrix | None:
    def format_of(x: Matrix) -> object:
        planes = [(plane.dtype, np.delete(plane.shape, axis).tolist()) for plane in x.planes]
        return x.bits, x.zero, x.scales, planes, None if x.order is None else x.order.tolist()

    if any(format_of(x) != format_of(parts[0]) for x in parts):
        return None
    columns = zip(*(x.planes for x in parts), strict=True)
    return replace(parts[0], planes=tuple(np.concatenate(planes, axis) for planes in columns))
