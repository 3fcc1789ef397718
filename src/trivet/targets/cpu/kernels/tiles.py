"""The register tile that matrix products, convolutions and attention are all made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.indices import Index
from trivet.kir.builder import Cell, KernelBuilder
from trivet.kir.nodes import Buffer, Expr
from trivet.targets.cpu.kernels.factors import Form
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, destination

_PORTS = 2
"""Multiply-adds that start in one cycle, and loads."""
_LATENCY = 4
_MOST_SUMS = 24
"""More would be spilled, since LLVM keeps an epilogue's constants in registers too."""
_PER_TURN = 24
"""The most products that a loop is unrolled to."""
_MANY_ROWS, _MANY_COLUMNS = 2520, 192
"""What a free axis is taken to be. Every tile divides these."""

Panel = Callable[[Dim, int], Expr]
"""One of the vectors of the right operand at a step along the depth."""


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators, of `width` elements each."""

    form: Form
    rows: int
    vectors: int
    width: int

    @property
    def dtype(self) -> DType:
        return self.form.word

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

    def panel(self, k: KernelBuilder, words: Buffer, start: Dim) -> Panel:
        """A panel that lies in memory step by step."""
        return lambda step, n: k.load(
            words, start + step * self.columns + n * self.width, self.width
        )

    def cycles(self, rows: int) -> float:
        """For one step along the depth. Loads are not quite free even when they fit."""
        products, loads = rows * self.vectors * self.form.products, rows + self.vectors
        return max(products / _PORTS, loads / _PORTS, _LATENCY) + loads / 8

    def grain(self, rows: int, run: Dim) -> int:
        """The steps in one turn of the loop over a run: enough to hide the loop's own work."""
        products = self.rows * self.vectors * self.form.products
        wanted = (n for n in (4, 2) if rows == self.rows and n * products <= _PER_TURN)
        return next((n for n in wanted if run % n == 0), 1)

    def cost(self, rows: int, columns: int) -> float:
        """The cycles that one step takes over a whole result."""
        whole, rest = divmod(rows, self.rows)
        down = whole * self.cycles(self.rows) + (self.cycles(rest) if rest else 0)
        return -(-columns // self.columns) * down


def best_tile(
    unit: VectorUnit,
    form: Form | DType,
    columns: Dim,
    most_rows: int = 12,
    rows: Dim = _MANY_ROWS,
) -> Tile:
    """The tile that covers a result in the fewest cycles."""
    form = form if isinstance(form, Form) else Form(form, form)
    # Beside the accumulators, the registers hold one row of the right operand and one broadcast.
    free = unit.registers - 1 - form.spare
    tiles = [
        Tile(form, min((free - n) // n, _MOST_SUMS // n, most_rows), n, unit.width(form.word))
        for n in (4, 3, 2, 1)
    ]
    height = rows if isinstance(rows, int) and rows else _MANY_ROWS
    count = columns if isinstance(columns, int) and columns else _MANY_COLUMNS
    return min(tiles, key=lambda tile: tile.cost(height, count))


def cover_rows(
    kernel: GroupKernel, tile: Tile, left: Dim, total: Dim | None, body: Callable[[Dim, int], None]
) -> None:
    """Calls `body(first row, height)` to cover a tile's rows, or the `left` that remain.

    Only the last tile of `total` rows is short. Where its height is not known now, it is made of
    powers of two. With no `total` there are rows to spare, and it is a whole tile or half of one.
    """
    k = kernel.k
    if total is None:
        with k.when(k.index(left) > tile.rows // 2):
            body(0, tile.rows)
        with k.otherwise():
            body(0, max(tile.rows // 2, 1))
        return
    last = total % tile.rows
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


class Stream(NamedTuple):
    """Memory to fetch while multiplying: where it is at step 0, and how far each step goes."""

    buffer: Buffer
    start: Dim
    pace: Dim
    lines: float = 0
    """The most cache lines that a step can pass, if that may be over one."""

    def from_step(self, step: Dim) -> Stream:
        """The same, with steps counted from this one."""
        return self._replace(start=self.start + step * self.pace)


def next_block(
    k: KernelBuilder, tile: Tile, weights: Buffer, start: Dim, length: Dim, number: Dim, tiles: Dim
) -> Stream:
    """One tile's share of the next block of weights. Two tiles are enough to fetch all of it."""
    half = dims.ceil_div(tile.columns // 2, tiles)
    pace, most = k.named(half, "pace") * 2, tile.columns * tile.dtype.size / CACHE_LINE
    return Stream(weights, start + number * length * pace, pace, most / 2)


def fetch_result(kernel: GroupKernel, tile: Tile, index: Index) -> None:
    """Asks for one row of a tile in the group's result, and in its residuals."""
    group = kernel.group
    offset = indices.flatten(destination(group, index), group.output.shape)
    for buffer in (kernel.output, *(kernel.buffers[x] for x in group.residuals)):
        for n in range(0, tile.columns, CACHE_LINE // buffer.dtype.size):
            kernel.k.prefetch(buffer, offset + n, soon=False)


class Accumulators:
    """A tile's chains of multiply-adds, over one block of the depth."""

    def __init__(self, k: KernelBuilder, tile: Tile, height: int) -> None:
        self._k, self._tile = k, tile
        zero = k.constant(0, tile.dtype, tile.width)
        self._sums: list[list[Cell]] = [
            [k.variable(zero) for _ in range(tile.vectors)] for _ in range(height)
        ]

    def run(
        self,
        steps: tuple[Dim, Dim],
        grain: int,
        left: Sequence[Callable[[Dim], Expr]],
        panel: Panel,
        streams: Sequence[Stream],
    ) -> None:
        """Multiplies each row's `left` words by a panel, over some steps, `grain` at a time."""
        k = self._k
        with k.loop(steps[0] // grain, steps[1] // grain, "turn") as turn:
            for step in (turn * grain + n for n in range(grain)):
                self.step(left, panel, step)
            for buffer, start, pace, lines in streams:
                count = max(math.ceil(lines * grain), 1)
                for n in range(count):
                    at = start + turn * grain * pace + n * (grain * pace // count)
                    k.prefetch(buffer, at, soon=False)

    def step(self, left: Sequence[Callable[[Dim], Expr]], panel: Panel, step: Dim) -> None:
        k, tile = self._k, self._tile
        right = [panel(step, n) for n in range(tile.vectors)]
        for word, sums in zip(left, self._sums, strict=True):
            element = k.broadcast(word(step), tile.width)
            for cell, vector in zip(sums, right, strict=True):
                cell.value = tile.form.multiply_add(element, vector, cell.value)

    def add_to(self, totals: Buffer, offset: Dim, stride: Dim, block: Dim) -> None:
        """Adds the chains to rows of totals, which count as +0 before block 0 and may be i32."""
        k = self._k
        if block == 0:
            self._store(totals, offset, stride, lambda at: 0)
            return
        held = partial(k.load, totals, width=self._tile.width)
        if isinstance(block, int):
            self._store(totals, offset, stride, held)
            return
        with k.when(k.index(block).equals(0)):
            self._store(totals, offset, stride, lambda at: 0)
        with k.otherwise():
            self._store(totals, offset, stride, held)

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
