"""Block-quantized weights, whose codes are multiplied as bytes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import f32, i16, i32
from trivet.ir.indices import Index
from trivet.kir.builder import Cell
from trivet.kir.nodes import Expr
from trivet.ops.blocks import Record
from trivet.ops.matrices import BLOCK, PANEL, each_byte
from trivet.ops.projections import codes, projection
from trivet.plan.providers import Query
from trivet.targets.cpu.kernels.projections.projecting import NEAR, Projecting
from trivet.targets.cpu.kernels.unit import VectorUnit

_LOW_BYTES = 0x00FF00FF

_Entries = Sequence[Callable[[], Expr]]
"""One word of a block's record, for each row of a tile."""


class Codes(Projecting):
    """A tile goes the whole depth. Its registers hold exact sums, and its totals stay in L1."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        self.dot = next(iter(unit.dots), "dot_u8")
        super().__init__(unit, query, spare=3 if self.dot == "dot_u8_saturating" else 1)
        self.record, self.bits = Record.of(self.x), self.node["bits"]

    def _multiply(self, column: Dim) -> None:
        k, words = self.k, self.bits * PANEL
        self.pace = k.named(dims.ceil_div(words, self.tiles), "pace")
        far = self.depth // BLOCK * words
        lead = k.bind(k.select(k.index(self.tiles) > 1, k.index(far), min(NEAR // 4, far)), "lead")
        with k.loop(0, self.tiles, "tile") as number:
            ahead = lead + number * (self.depth // BLOCK) * self.pace
            self._fetch_epilogue(number, column)
            self._cover(number, partial(self._take, ahead))

    def _take(self, ahead: Dim, place: Dim, rows: list[Index]) -> None:
        k, tile, record, site = self.k, self.tile, self.record, self.kernel.site()
        for n in range(len(rows) * tile.vectors):
            k.store(self.totals, place + n * self.width, k.constant(0, f32, self.width))
        with k.loop(0, self.depth // BLOCK, "block") as block:
            self._fetch_block(ahead + block * self.pace)

            def entries(word: Dim) -> _Entries:
                return [partial(site.read, self.x, (*row, block, word)) for row in rows]

            for group in range(record.groups):
                sums = self._exact_sums(block, group, entries)
                step = block * BLOCK + group * record.group
                factors = [
                    projection.factors(self.node, partial(self._read, n), step)
                    for n in range(tile.vectors)
                ]
                own = zip(sums, entries(record.SCALE), entries(record.minus(group)), strict=True)
                for r, (cells, scale, minus) in enumerate(own):
                    for n, (cell, (factor, offset)) in enumerate(zip(cells, factors, strict=True)):
                        at = place + r * tile.columns + n * self.width
                        total = k.load(self.totals, at, self.width)
                        total = k.fma(cell.value.cast(f32), factor * scale().bitcast(f32), total)
                        if offset is not None:
                            total = k.fma(offset, minus().bitcast(f32), total)
                        k.store(self.totals, at, total)

    def _fetch_block(self, ahead: Dim) -> None:
        self._fetch(0, ahead, self.bits)
        for n, plane in enumerate(self.planes[1:], 1):
            self._fetch(n, dims.floor_div(ahead, self.planes[0].shape[2] // plane.shape[2]), 1)

    def _exact_sums(
        self, block: Dim, group: int, entries: Callable[[Dim], _Entries]
    ) -> list[list[Cell]]:
        k, vectors, quads = self.k, range(self.tile.vectors), self.record.quads(group)
        starts = entries(self.record.start(group))
        signed = self.bits == 8 and self.dot == "dot_i8" and self.node["zero"] == 128
        halved = self.bits == 8 and self.dot != "dot_u8" and not signed
        zero = k.constant(0, i32, self.width)
        firsts = [zero if signed or halved else k.broadcast(x(), self.width) for x in starts]
        sums = [[k.variable(first) for _ in vectors] for first in firsts]
        # LLVM would regroup a long run of separate products and sums, and spill them.
        each = 8 // self.bits if self.dot == "dot_u8_saturating" and self.bits in (4, 8) else 0

        def word(n: int, turn: Dim, number: int) -> Expr:
            return self._read(n, 0, block * self.bits + turn + number)

        with k.loop(0, len(quads) // each if each else 1, "turn") as turn:
            for quad in quads[: each or None]:
                weights = [codes(partial(word, n, turn), self.bits, quad) for n in vectors]
                weights = [x ^ ~each_byte(7) if signed else x for x in weights]
                steps = entries(quad + turn * each)
                (self._add_halves if halved else self._add)(weights, steps, sums)
        for start, cells in zip(starts, sums, strict=True) if halved else ():
            for cell in cells:
                cell.value = (cell.value >> 8) + start()
        return sums

    def _add(self, weights: list[Expr], steps: _Entries, sums: list[list[Cell]]) -> None:
        for step, cells in zip(steps, sums, strict=True):
            spread = self.k.broadcast(step(), self.width)
            for cell, vector in zip(cells, weights, strict=True):
                cell.value = self.k.apply(self.dot, vector, spread, cell.value)

    def _add_halves(self, weights: list[Expr], steps: _Entries, sums: list[list[Cell]]) -> None:
        """For bytes that the instruction would saturate on. The sums are 256 times too large."""
        k = self.k
        for odd in (False, True):
            halves = [(x >> 8 if odd else x) & _LOW_BYTES for x in weights]
            for step, cells in zip(steps, sums, strict=True):
                spread = k.broadcast(step(), self.width)
                high = spread & ~_LOW_BYTES if odd else k.regroup(k.regroup(spread, i16) << 8, i32)
                for cell, vector in zip(cells, halves, strict=True):
                    cell.value = k.apply("dot_i16", vector, high, cell.value)
