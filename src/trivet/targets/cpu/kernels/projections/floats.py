"""Weights of 16 or 32 bits, in the order of any other contraction."""

from __future__ import annotations

from functools import partial

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import f32
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.matrices import PANEL
from trivet.plan.providers import Query
from trivet.targets.cpu.kernels.projections.projecting import FEW_TILES, NEAR, Projecting
from trivet.targets.cpu.kernels.tiles import Accumulators, Panel, each_block
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit


class Floats(Projecting):
    """Each block of the depth goes down all the tiles while it is in cache."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        super().__init__(unit, query, spare=0)
        self.size = self.planes[0].dtype.size

    def _multiply(self, column: Dim) -> None:
        k, tile = self.k, self.tile
        widens = self.size != f32.size and not dims.at_most(self.rows, FEW_TILES * tile.rows)
        wide = k.local("wide", f32, CONTRACTION_BLOCK * tile.columns * widens)
        self.pace = k.named(dims.ceil_div(PANEL, self.tiles), "pace")
        far = min(CONTRACTION_BLOCK, self.depth) * PANEL
        near = min(NEAR // self.size, far)
        lead = k.bind(k.select(k.index(self.tiles) > 1, k.index(far), near), "lead")
        with each_block(k, self.depth, CONTRACTION_BLOCK) as (block, length):
            start = block * CONTRACTION_BLOCK

            def narrow(step: Dim, n: int) -> Expr:
                return self._read(n, 0, start + step)

            if widens:
                with self.kernel.provided(self.tiles - FEW_TILES - 1), k.loop(0, length) as step:
                    for n in range(tile.vectors):
                        k.store(wide, step * tile.columns + n * self.width, narrow(step, n))
            with k.loop(0, self.tiles, "tile") as number:
                ahead = start * PANEL + lead + number * length * self.pace

                def part(place: Dim, rows: list[Index]) -> None:
                    take = partial(self._take, block, length, ahead, place, rows)
                    if not widens or len(rows) < tile.rows:
                        take(narrow)
                        return
                    with k.when(k.index(self.tiles) > FEW_TILES):
                        take(tile.panel(k, wide, 0))
                    with k.otherwise():
                        take(narrow)

                with self.kernel.provided(-block):
                    self._fetch_epilogue(number, column)
                self._cover(number, part)

    def _take(
        self, block: Dim, length: Dim, ahead: Dim, place: Dim, rows: list[Index], panel: Panel
    ) -> None:
        k, sums = self.k, Accumulators(self.k, self.tile, len(rows))
        grain = 2 if self.depth % 2 == 0 else 1

        def element(row: Index, step: Dim) -> Expr:
            return self.kernel.site().read(self.x, (*row, block * CONTRACTION_BLOCK + step))

        with k.loop(0, length // grain, "turn") as turn:
            for n in range(grain):
                sums.step([partial(element, row) for row in rows], panel, turn * grain + n)
            lines = -(-grain * PANEL * self.size // CACHE_LINE)
            self._fetch(0, ahead + turn * grain * self.pace, lines)
        sums.add_to(self.totals, place, self.tile.columns, block)
