"""Products with a stored matrix, which is read as it lies and never widened in memory.

A workgroup takes a few panels, and either a band of the rows or those that chose one expert. With
few rows the time goes in reading the weights, so every tile fetches its share of what comes next.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import f32, i32, i64
from trivet.ir.indices import Index
from trivet.kir.builder import Cell
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.blocks import Record
from trivet.ops.matrices import BLOCK, PANEL, each_byte
from trivet.ops.projections import codes, projection
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import stored
from trivet.targets.cpu.kernels.factors import Form
from trivet.targets.cpu.kernels.tiles import Accumulators, Panel, Tile, cover_rows, each_block
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site, destination

_MOST_ROWS = 8
"""Of a tile. Each may need a general register."""
_NEAR = 2048
"""How many bytes ahead a lone tile fetches in each panel."""
_FEW_TILES = 3
"""Up to so many each widen their own weights."""


def objection(query: Query) -> str | None:
    assert query.group.anchor is not None
    stored_whole = set(projection.planes(query.group.anchor)) <= set(query.group.graph.inputs)
    return None if stored_whole else "its weights are not in memory"


def objection_to_floats(query: Query) -> str | None:
    assert query.group.anchor is not None
    return objection(query) if query.group.anchor["bits"] else "it takes coded weights"


def build(unit: VectorUnit, query: Query) -> Lowering:
    assert query.group.anchor is not None
    return (_Coded if query.group.anchor["bits"] else _Plain)(unit, query).build()


class _Projection:
    def __init__(self, unit: VectorUnit, query: Query, spare: int) -> None:
        """So many registers are needed beside a tile's own."""
        assert query.group.anchor is not None
        self.node, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.k, self.x, self.width = self.kernel.k, self.node.inputs[0], unit.width(f32)
        self.planes, self.shape = projection.planes(self.node), self.node.output.shape[:-1]
        self.depth = dims.evaluate(projection.depth(self.node), {})
        self.abreast = 3 if self.width == PANEL else 1
        vectors = self.abreast * PANEL // self.width
        high = min((unit.registers - 1 - spare) // vectors - 1, _MOST_ROWS)
        self.tile = Tile(Form(f32, f32), high, vectors, self.width)
        self.rows = dims.product(self.shape)
        each = dims.evaluate(dims.product(self.x.shape[len(self.shape) :]), {}) * f32.size
        self.most_tiles = max(unit.cache // 2 // (each * high), _FEW_TILES + 1)
        held = self.rows if self.node["chosen"] else dims.minimum(self.rows, self.most_tiles * high)
        self.totals = self.k.local("totals", f32, held * self.tile.columns)

    def build(self) -> Lowering:
        k, (experts, panels) = self.k, self.planes[0].shape[:2]
        tiles = dims.ceil_div(self.rows, self.tile.rows)
        bands = dims.ceil_div(tiles, self.most_tiles)
        part, span = k.grid(
            experts if self.node["chosen"] else bands, dims.ceil_div(panels, self.abreast)
        )
        self.row: Callable[[Dim], Index]
        if self.node["chosen"]:
            expert, self.height = part, self._gather_rows(part)
        else:
            band = k.named(dims.ceil_div(tiles, dims.maximum(bands, 1)), "band") * self.tile.rows
            expert, top = 0, k.named(part * band, "top")
            self.height = k.named(dims.maximum(dims.minimum(band, self.rows - top), 0), "height")
            self.row = lambda n: indices.unflatten(top + n, self.shape)
        own = (dims.minimum(span * self.abreast + n, panels - 1) for n in range(self.abreast))
        self.panels = [expert * panels + number for number in own]
        with self.kernel.provided(self.height - 1):
            self.tiles = k.named(dims.ceil_div(self.height, self.tile.rows), "tiles")
            self._multiply(span * self.tile.columns)
            self._finish(span * self.tile.columns)
        return self.kernel.finish()

    def _gather_rows(self, expert: Dim) -> Dim:
        k, members = self.k, self.k.local("members", i64, self.rows)
        count = k.variable(k.index(0))
        with k.loop(0, self.rows, "row") as row:
            chosen = projection.expert(
                self.kernel.site(), self.node, indices.unflatten(row, self.shape)
            )
            k.store(members, k.bind(count.value, "count"), k.index(row))
            count.value += k.index(chosen).equals(k.index(expert)).cast(i64)
        self.row = lambda n: indices.unflatten(
            k.bind(k.load(members, n), "member", 0, self.rows - 1), self.shape
        )
        return k.bind(count.value, "height")

    def _multiply(self, column: Dim) -> None:
        raise NotImplementedError

    def _cover(self, number: Dim, body: Callable[[Dim, list[Index]], None]) -> None:
        """Calls `body(place in the totals, rows)` for the parts of one tile."""
        top, left = number * self.tile.rows, self.height - number * self.tile.rows

        def part(done: Dim, count: int) -> None:
            body((top + done) * self.tile.columns, [self.row(top + done + n) for n in range(count)])

        cover_rows(
            self.kernel, self.tile, left, self.height if self.node["chosen"] else self.rows, part
        )

    def _read(self, n: int, plane: int, step: Dim) -> Expr:
        """The tile's `n`th vector of a plane."""
        panel, lane = divmod(n * self.width, PANEL)
        offset = (self.panels[panel] * self.planes[plane].shape[2] + step) * PANEL + lane
        return stored.vector(self.kernel, self.planes[plane], offset, self.width)

    def _fetch(self, plane: int, ahead: Dim, lines: int) -> None:
        """From so far into each panel. Past their end come those of the next workgroup."""
        k, value = self.k, self.planes[plane]
        length, at = value.shape[2] * PANEL, k.index(ahead)
        onward = k.bind(
            k.select(at < k.index(length), at, at + k.index((self.abreast - 1) * length)), "onward"
        )
        for panel in range(self.abreast):
            for line in range(lines):
                offset = (self.panels[0] + panel) * length + line * CACHE_LINE // value.dtype.size
                k.prefetch(self.kernel.buffers[value], offset + onward, soon=False)

    def _fetch_epilogue(self, number: Dim, column: Dim) -> None:
        """Asks for a tile's part of the result, and of the residuals."""
        k, tile, group, top = self.k, self.tile, self.kernel.group, number * self.tile.rows
        with k.loop(0, dims.minimum(self.height - top, tile.rows), "row") as r:
            index = destination(group, (*self.row(top + r), column))
            offset = indices.flatten(index, group.output.shape)
            for buffer in (self.kernel.output, *(self.kernel.buffers[x] for x in group.residuals)):
                for n in range(0, tile.columns, CACHE_LINE // buffer.dtype.size):
                    k.prefetch(buffer, offset + n, soon=False)

    def _finish(self, column: Dim) -> None:
        """It comes after all the tiles, or LLVM would keep its constants in their registers."""
        k, tile = self.k, self.tile
        with k.loop(0, self.height, "row") as r:
            row = self.row(r)

            def finish(site: Site, n: Dim) -> None:
                total = k.load(self.totals, r * tile.columns + n, self.width)
                site.finish((*row, column + n + site.lane), total)

            self.kernel.sweep(
                0, tile.columns_from(column, self.node["outputs"]), self.width, finish
            )


class _Plain(_Projection):
    """Each block of the depth goes down all the tiles while it is in cache."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        super().__init__(unit, query, spare=0)
        self.size = self.planes[0].dtype.size

    def _multiply(self, column: Dim) -> None:
        k, tile = self.k, self.tile
        widens = self.size != f32.size and not dims.at_most(self.rows, _FEW_TILES * tile.rows)
        wide = k.local("wide", f32, CONTRACTION_BLOCK * tile.columns * widens)
        self.pace = k.named(dims.ceil_div(PANEL, self.tiles), "pace")
        far = min(CONTRACTION_BLOCK, self.depth) * PANEL
        near = min(_NEAR // self.size, far)
        lead = k.bind(k.select(k.index(self.tiles) > 1, k.index(far), near), "lead")
        with each_block(k, self.depth, CONTRACTION_BLOCK) as (block, length):
            start = block * CONTRACTION_BLOCK

            def narrow(step: Dim, n: int) -> Expr:
                return self._read(n, 0, start + step)

            if widens:
                with self.kernel.provided(self.tiles - _FEW_TILES - 1), k.loop(0, length) as step:
                    for n in range(tile.vectors):
                        k.store(wide, step * tile.columns + n * self.width, narrow(step, n))
            with k.loop(0, self.tiles, "tile") as number:
                ahead = start * PANEL + lead + number * length * self.pace

                def part(place: Dim, rows: list[Index]) -> None:
                    take = partial(self._take, block, length, ahead, place, rows)
                    if not widens or len(rows) < tile.rows:
                        take(narrow)
                        return
                    with k.when(k.index(self.tiles) > _FEW_TILES):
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


class _Coded(_Projection):
    """A tile goes the whole depth. Its registers hold exact sums, and its totals stay in L1."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        self.dot = next(iter(unit.dots), "dot_u8")
        super().__init__(unit, query, spare=4 if self.dot == "dot_u8_saturating" else 1)
        self.record, self.bits = Record.of(self.x), self.node["bits"]

    def _multiply(self, column: Dim) -> None:
        k, words = self.k, self.bits * PANEL
        self.pace = k.named(dims.ceil_div(words, self.tiles), "pace")
        far = self.depth // BLOCK * words
        lead = k.bind(k.select(k.index(self.tiles) > 1, k.index(far), min(_NEAR // 4, far)), "lead")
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

            def entries(word: int) -> list[Callable[[], Expr]]:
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
        self, block: Dim, group: int, entries: Callable[[int], Sequence[Callable[[], Expr]]]
    ) -> list[list[Cell]]:
        k, vectors, starts = self.k, range(self.tile.vectors), entries(self.record.start(group))
        whole = self.bits < 8 or self.dot == "dot_u8"
        signed = not whole and self.dot == "dot_i8" and self.node["zero"] == 128
        zero = k.constant(0, i32, self.width)
        firsts = [k.broadcast(start(), self.width) if whole else zero for start in starts]
        sums = [[k.variable(first) for _ in vectors] for first in firsts]

        def word(n: int, number: int) -> Expr:
            return self._read(n, 0, block * self.bits + number)

        def add(change: Callable[[Expr], Expr]) -> None:
            for quad in self.record.quads(group):
                weights = [change(codes(partial(word, n), self.bits, quad)) for n in vectors]
                for entry, cells in zip(entries(quad), sums, strict=True):
                    steps = k.broadcast(entry(), self.width)
                    for cell, vector in zip(cells, weights, strict=True):
                        cell.value = k.apply(self.dot, vector, steps, cell.value)

        if whole or signed:
            add(lambda x: x ^ ~each_byte(7) if signed else x)
            return sums
        # The instruction would saturate on a whole byte, or take it as signed.
        add(lambda x: x >> 4 & each_byte(4))
        for start, cells in zip(starts, sums, strict=True):
            for cell in cells:
                cell.value = (cell.value << 4) + start()
        add(lambda x: x & each_byte(4))
        return sums
