"""GGUF's quantized types: where the bytes of a block hold its codes and their factors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix

    Parts = tuple[Array, Sequence[Array], Sequence[Array]]
    """For each block: its codes, the factors of their scale, and those of their offset."""


class Coding(NamedTuple):
    number: int
    weights: int
    """In a block."""
    widths: tuple[int, ...]
    """The bytes of each field of a block, in the order in which `parts` takes them."""
    bits: int
    zero: int
    parts: Callable[..., Parts]

    @property
    def size(self) -> int:
        return sum(self.widths)

    def matrix(self, rows: Array) -> Matrix:
        """From the bytes of each output."""
        from trivet.ops.matrices import Matrix

        fields = np.split(rows.reshape(-1, self.size), np.cumsum(self.widths[:-1]), 1)
        codes, *factors = self.parts(*map(np.ascontiguousarray, fields))
        scales, offsets = ([x.reshape(len(rows), -1) for x in side] for side in factors)
        return Matrix.coded(codes.reshape(len(rows), -1), self.bits, self.zero, scales, offsets)


def _spread(packed: Array, bits: int, run: int) -> Array:
    """Each `run` of bytes gives the lowest `bits` of each byte, then the next ones, and so on."""
    runs = np.empty((packed.size // run, 8 // bits), f"V{run}")
    for n in range(8 // bits):
        runs[:, n] = (packed >> n * bits & (1 << bits) - 1).reshape(-1).view(runs.dtype)
    return runs.view(np.uint8).reshape(len(packed), -1)


def _half(field: Array) -> Array:
    return field.view("<f2")


def _q4_0(scale: Array, low: Array) -> Parts:
    return _spread(low, 4, 16), [_half(scale)], []


def _q4_1(scale: Array, least: Array, low: Array) -> Parts:
    return _spread(low, 4, 16), [_half(scale)], [-_half(least)]


def _five_bits(high: Array, low: Array) -> Array:
    return np.asarray(_spread(low, 4, 16) | np.unpackbits(high, 1, bitorder="little") << 4)


def _q5_0(scale: Array, high: Array, low: Array) -> Parts:
    return _five_bits(high, low), [_half(scale)], []


def _q5_1(scale: Array, least: Array, high: Array, low: Array) -> Parts:
    return _five_bits(high, low), [_half(scale)], [-_half(least)]


def _q8_0(scale: Array, signed: Array) -> Parts:
    return signed ^ 0x80, [_half(scale)], []


def _q2_k(pairs: Array, low: Array, scale: Array, offset: Array) -> Parts:
    return _spread(low, 2, 32), [_half(scale), pairs & 15], [_half(offset), pairs >> 4]


def _q3_k(high: Array, low: Array, lows: Array, highs: Array, scale: Array) -> Parts:
    scales = (_spread(lows, 4, 8) | _spread(highs, 2, 4) << 4).view(np.int8) - 32
    return _spread(low, 2, 32) | _spread(high, 1, 32) << 2, [_half(scale), scales], []


def _q4_k(
    scale: Array, offset: Array, scales: Array, offsets: Array, both: Array, low: Array
) -> Parts:
    """Of eight 6-bit factors, four have a byte each, whose spare bits top up the other four."""
    scales = np.hstack([scales & 63, scales >> 6 << 4 | both & 15])
    offsets = np.hstack([offsets & 63, offsets >> 6 << 4 | both >> 4])
    return _spread(low, 4, 32), [_half(scale), scales], [_half(offset), offsets]


def _q5_k(*fields: Array) -> Parts:
    *others, high, low = fields
    codes, scales, offsets = _q4_k(*[*others, low])
    return codes | _spread(high, 1, 32) << 4, scales, offsets


def _q6_k(low: Array, high: Array, scales: Array, scale: Array) -> Parts:
    return _spread(low, 4, 64) | _spread(high, 2, 32) << 4, [_half(scale), scales.view(np.int8)], []


CODINGS = {
    "Q4_0": Coding(2, 32, (2, 16), 4, 8, _q4_0),
    "Q4_1": Coding(3, 32, (2, 2, 16), 4, 0, _q4_1),
    "Q5_0": Coding(6, 32, (2, 4, 16), 5, 16, _q5_0),
    "Q5_1": Coding(7, 32, (2, 2, 4, 16), 5, 0, _q5_1),
    "Q8_0": Coding(8, 32, (2, 32), 8, 128, _q8_0),
    "Q2_K": Coding(10, 256, (16, 64, 2, 2), 2, 0, _q2_k),
    "Q3_K": Coding(11, 256, (32, 64, 8, 4, 2), 3, 4, _q3_k),
    "Q4_K": Coding(12, 256, (2, 2, 4, 4, 4, 128), 4, 0, _q4_k),
    "Q5_K": Coding(13, 256, (2, 2, 4, 4, 4, 32, 128), 5, 0, _q5_k),
    "Q6_K": Coding(14, 256, (128, 64, 16, 2), 6, 32, _q6_k),
}
