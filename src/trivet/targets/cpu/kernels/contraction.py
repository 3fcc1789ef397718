"""Matrix products and convolutions on register tiles, with the epilogue run on each tile.

A workgroup takes a band of rows and a few panels of columns. For each block of the depth and each
panel, it walks down the band, so that one block of weights serves every row while it is in cache,
and meanwhile fetches the next block. A convolution differs only in where a row's factors lie.
"""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Product
from trivet.ops.convolutions import Conv
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import sharing
from trivet.targets.cpu.kernels.bands import DirectBand, StagedBand, lies_ready
from trivet.targets.cpu.kernels.factors import form_of
from trivet.targets.cpu.kernels.right_operands import (
    Columns,
    CopiedColumns,
    PackedColumns,
    Pass,
    lies_in_rows,
)
from trivet.targets.cpu.kernels.tiles import (
    Accumulators,
    Panel,
    Stream,
    best_tile,
    cover_rows,
    each_block,
    fetch_result,
)
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site

_SHALLOW = 2 * CONTRACTION_BLOCK
"""Up to this depth, a tile would wait noticeably for the memory of its epilogue."""
_FEW_WEIGHTS = 1 << 17
"""So few bytes are soon in cache, and a loop's registers are better spent on other streams."""
_SHORT = 32
"""Up to this depth, a block is over too soon to be cut into stretches."""
_NARROW = 2
"""With up to this many panels, a tile would wait noticeably for its left operand."""
_MOST_POINTERS = 8
"""Rows that are not a fixed distance apart need a general register each."""


def objection(query: Query) -> str | None:
    product = _product(query.group)
    convolves = query.group.anchor is not None and isinstance(query.group.anchor.op, Conv)
    if convolves and product.columns == 1 and product.batch != (1,):
        return "each group has one output, so vectors are better spent across the groups"
    return None


def objection_to_words(query: Query) -> str | None:
    assert query.group.anchor is not None
    left, right = query.group.anchor.inputs
    if not left.dtype.is_integer or right not in query.group.constants:
        return "it takes bytes and constant weights"
    return objection(query)


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Contraction(unit, query.group).build()


def _product(group: Group) -> Product:
    assert group.anchor is not None and isinstance(group.anchor.op, ops.Contraction)
    return group.anchor.op.product(group.anchor)


class _Contraction:
    def __init__(self, unit: VectorUnit, group: Group) -> None:
        assert group.anchor is not None
        self.product = product = _product(group)
        left, right = group.anchor.inputs
        sole = right in group.constants and len(group.graph.users()[right]) == 1
        packed, rows = sole and right.type.count != 0, dims.product(product.rows)
        form = form_of(unit, group.anchor, packed)
        direct = lies_ready(product, left, form)
        most_rows = 12 if direct and isinstance(product.depth[-1], int) else _MOST_POINTERS
        self.tile = tile = best_tile(unit, form, product.columns, most_rows, rows)
        self.panels = dims.ceil_div(product.columns, tile.columns)
        self.kernel = kernel = GroupKernel(group)
        self.k = k = kernel.k
        self.band: DirectBand | StagedBand
        if direct:
            tiles, self.together = sharing.of_direct_rows(unit, product, tile)
            self.band, self.share = DirectBand(kernel, product, left, tile, tiles), self.together
        else:
            self.band = StagedBand(kernel, product, left, tile, sharing.box(unit, product, tile))
            self.together, self.share = 1, sharing.panels_of_a_box(product, tile, self.band.count)
        self.depth = self.band.runs * self.band.run
        # Totals that wait for further blocks need a place each. Otherwise one tile's is enough.
        self.waits = not dims.at_most(self.depth, CONTRACTION_BLOCK)
        held = self.band.most_rows + tile.rows * self.band.spare_rows
        abreast = dims.minimum(self.panels, sharing.MOST_PANELS) if direct else 1
        places = (held * abreast if self.waits else tile.rows) * tile.columns
        self.totals = k.local("totals", group.anchor.output.dtype, places)
        self.few_weights = dims.at_most(right.type.nbytes, _FEW_WEIGHTS)
        self.columns: Columns
        # A short tile reads each vector once, so a copy would gain it nothing.
        self.in_place = None
        if packed:
            depth = (dims.evaluate(size, {}) for size in (self.band.runs, self.band.factors))
            self.columns = PackedColumns(kernel, product, right, tile, left.dtype, *depth)
        else:
            self.columns = CopiedColumns(kernel, product, right, tile)
            if direct and lies_in_rows(product, right):
                self.in_place = Columns(kernel, product, right, tile)

    def build(self) -> Lowering:
        k, batches = self.k, self.product.batch
        number, band, span = k.grid(
            dims.product(batches), self.band.count, dims.ceil_div(self.panels, self.share)
        )
        batch = indices.unflatten(number, batches)
        height = self.band.enter(batch, band)
        first = k.named(span * self.share, "first_panel")
        count = k.named(dims.minimum(self.share, self.panels - first), "panels")
        # Panels go abreast through the depth where they share blocks of the left operand.
        turns, abreast = (count, 1) if self.together == 1 else (1, count)
        with k.loop(0, turns, "turn") as turn:
            with each_block(k, self.depth, CONTRACTION_BLOCK) as (block, length):
                with k.loop(0, abreast, "panel") as nth:
                    self._walk(Pass(batch, block, length, first + turn + nth, nth, abreast), height)
        return self.kernel.finish()

    def _walk(self, at: Pass, height: Dim) -> None:
        k, tile, band = self.k, self.tile, self.band
        tiles, short = dims.ceil_div(height, tile.rows), self.in_place or self.columns
        with self.kernel.provided(height - tile.rows if self.in_place else 0):
            whole_panel = self.columns.enter(at)
        short_panel = self.in_place.enter(at) if self.in_place else whole_panel
        with k.loop(0, tiles, "tile") as number:
            top = number * tile.rows
            place = (at.nth * height + top) * tile.columns if self.waits else 0
            window = []
            if isinstance(band, StagedBand):
                blocks = dims.ceil_div(self.depth, CONTRACTION_BLOCK)
                window = band.next_window(at.block * tiles + number, blocks * tiles, at.length)

            def multiply(done: Dim, rows: int) -> None:
                whole = rows == tile.rows
                columns, panel = (self.columns, whole_panel) if whole else (short, short_panel)
                ahead = [] if window and self.few_weights else columns.streams(at, number, tiles)
                sums = self._sums(at, top + done, rows, panel, window + ahead)
                sums.add_to(self.totals, place + done * tile.columns, tile.columns, at.block)

            total = None if band.spare_rows else band.total
            cover_rows(self.kernel, tile, height - top, total, multiply)
            with self.kernel.provided(at.start + at.length - self.depth):
                self._epilogue(at, top, dims.minimum(height - top, tile.rows), place)

    def _sums(
        self, at: Pass, row: Dim, height: int, panel: Panel, streams: list[Stream]
    ) -> Accumulators:
        """Takes some rows through a block, run by run."""
        k, tile, size, stop = self.k, self.tile, self.band.run, at.start + at.length
        readers = [self.band.reader(row + r) for r in range(height)]
        several, grain = self.band.runs != 1, tile.grain(height, size)
        runs = (dims.floor_div(at.start, size), dims.ceil_div(stop, size)) if several else (0, 1)
        # Rows of a whole tile each fetch what they will need in a stretch of the block's own.
        fetches = height == tile.rows and dims.at_most(self.depth, _SHALLOW)
        stretched = fetches and not several and not dims.at_most(self.depth, _SHORT)
        if fetches and not stretched:
            with k.loop(0, height, "row") as r:
                self._fetch_for_row(at, row + r, 0)
        sums = Accumulators(k, tile, height)
        with k.loop(*runs, "run") as run, k.loop(0, height if stretched else 1, "stretch") as part:
            first, last, shift = at.start - run * size, stop - run * size, run * size - at.start
            if several and self.waits:
                first, last = dims.maximum(first, 0), dims.minimum(last, size)
            elif several:
                first, last = 0, size
            elif stretched:
                stretch = dims.round_up(dims.ceil_div(at.length, height), grain)
                first += part * stretch
                last = dims.minimum(first + stretch, last)
                streams = streams + self._fetch_for_row(at, row + part, part * stretch)
            sums.run(
                (first, last),
                grain,
                [partial(reader, run) for reader in readers],
                lambda step, n: panel(step + shift, n),
                [stream.from_step(shift) for stream in streams],
            )
        return sums

    def _fetch_for_row(self, at: Pass, row: Dim, first_step: Dim) -> list[Stream]:
        """Fetches a row's result and residuals, and gives the next tile's row as a stream."""
        kernel, tile = self.kernel, self.tile
        index = self.product.result(at.batch, self.band.row(row), at.panel * tile.columns)
        fetch_result(kernel, tile, index)
        if not isinstance(self.band, DirectBand) or not dims.at_most(self.panels, _NARROW):
            return []
        source, start = self.band.locate(row + tile.rows, at.start)
        if source not in kernel.buffers:
            return []
        lines = tile.rows * tile.dtype.size / CACHE_LINE
        return [Stream(kernel.buffers[source], start - first_step * tile.rows, tile.rows, lines)]

    def _epilogue(self, at: Pass, top: Dim, rows: Dim, place: Dim) -> None:
        k, tile, column = self.k, self.tile, at.panel * self.tile.columns
        with k.loop(0, rows, "row") as r:
            row = self.band.row(top + r)

            def finish(site: Site, n: Dim) -> None:
                sums = k.load(self.totals, place + r * tile.columns + n, tile.width)
                index = self.product.result(at.batch, row, column + n + site.lane)
                site.finish(index, self.columns.total(at, n, sums))

            count = tile.columns_from(column, self.product.columns)
            self.kernel.sweep(0, count, tile.width, finish)
