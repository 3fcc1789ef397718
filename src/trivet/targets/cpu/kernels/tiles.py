"""The register tile that matrix products, convolutions and attention are all made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.kir.builder import Cell, KernelBuilder
from trivet.kir.nodes import Buffer, Expr
from trivet.ops.contractions import multiply_add
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.site import GroupKernel

_PORTS = 2
"""Multiply-adds that start in one cycle, and loads."""
_LATENCY = 4


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators, of `width` elements each."""

    dtype: DType
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width

    def columns_from(self, first: Dim, total: Dim) -> Dim:
        """How many of `total` columns the tile that starts at `first` covers."""
        if total % self.columns == 0:
            return self.columns
        if total % self.width == 0:
            return dims.minimum((total - first) // self.width, self.vectors) * self.width
        return dims.minimum(total - first, self.columns)

    @property
    def cycles(self) -> float:
        """For one step along the depth. Loads are not quite free even when they fit."""
        products, loads = self.rows * self.vectors, self.rows + self.vectors
        return max(products / _PORTS, loads / _PORTS, _LATENCY) + loads / 8


def best_tile(unit: VectorUnit, dtype: DType, columns: Dim, most_rows: int = 12) -> Tile:
    """The tile that covers `columns` in the fewest cycles for each row."""
    # Beside the accumulators, the registers hold one row of the right operand and one broadcast.
    tiles = [
        Tile(dtype, min((unit.registers - n - 1) // n, most_rows), n, unit.width(dtype))
        for n in (4, 3, 2, 1)
    ]
    count = columns if isinstance(columns, int) and columns else 64 * 3
    return min(tiles, key=lambda tile: -(-count // tile.columns) * tile.cycles / tile.rows)


def cover_rows(
    kernel: GroupKernel, tile: Tile, left: Dim, total: Dim, body: Callable[[Dim, int], None]
) -> None:
    """Calls `body(first row, height)` to cover a tile's rows, or the `left` that remain.

    Only the last tile of `total` rows is short. Where its height is not known now, it is made of
    powers of two.
    """
    k, last = kernel.k, total % tile.rows
    if last == 0 or (isinstance(total, int) and total < tile.rows):
        body(0, tile.rows if last == 0 else int(dims.bounds(total)[0]))
        return
    with k.when(k.index(left) >= tile.rows):
        body(0, tile.rows)
    with k.otherwise():
        if isinstance(last, int):
            body(0, last)
            return
        remaining = k.index(left)
        for bit in reversed(range((tile.rows - 1).bit_length())):
            with k.when((remaining & (1 << bit)).differs(0)):
                body(k.bind(remaining & -(2 << bit), "done"), 1 << bit)


class Accumulators:
    """A tile's chains of multiply-adds, over one block of the depth."""

    def __init__(self, k: KernelBuilder, tile: Tile, height: int) -> None:
        self._k, self._tile = k, tile
        zero = k.constant(0, tile.dtype, tile.width)
        self._sums: list[list[Cell]] = [
            [k.variable(zero) for _ in range(tile.vectors)] for _ in range(height)
        ]

    def step(self, left: Callable[[int], Expr], panel: Buffer, offset: Dim) -> None:
        """Multiplies each row's `left` element by the row of a panel that starts at `offset`."""
        k, tile = self._k, self._tile
        right = [k.load(panel, offset + n * tile.width, tile.width) for n in range(tile.vectors)]
        for row, sums in enumerate(self._sums):
            element = k.broadcast(left(row), tile.width)
            for cell, vector in zip(sums, right, strict=True):
                cell.value = multiply_add(element, vector, cell.value)

    def add_to(self, totals: Buffer, offset: Dim, stride: Dim, block: Dim) -> None:
        """Adds the chains to rows of totals, which count as +0 before block 0 and may be i32."""
        k = self._k
        if block == 0:
            self._store(totals, offset, stride, lambda at: 0)
            return
        with k.when(k.index(block).equals(0)):
            self._store(totals, offset, stride, lambda at: 0)
        with k.otherwise():
            self._store(totals, offset, stride, lambda at: k.load(totals, at, self._tile.width))

    def _store(
        self, totals: Buffer, offset: Dim, stride: Dim, before: Callable[[Dim], Expr | float]
    ) -> None:
        for row, sums in enumerate(self._sums):
            for n, cell in enumerate(sums):
                at = offset + row * stride + n * self._tile.width
                self._k.store(totals, at, before(at) + cell.value.cast(totals.dtype))


@contextmanager
def each_block(k: KernelBuilder, depth: Dim, size: int) -> Iterator[tuple[Dim, Dim]]:
    """Loops over blocks of the depth, giving each one's number and length. There is always one."""
    if dims.at_most(depth, size):
        yield 0, depth
        return
    with k.loop(0, dims.maximum(dims.ceil_div(depth, size), 1), "block") as block:
        whole = depth % size == 0 and dims.at_most(1, depth)
        yield block, size if whole else k.named(dims.minimum(depth - block * size, size), "length")
