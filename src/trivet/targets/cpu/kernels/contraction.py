"""Matrix products and convolutions on register tiles, with the epilogue run on each tile.

A workgroup takes a band of rows and a few panels of columns. For each block of the depth and each
panel, it walks down the band, so that one block of weights serves every row while it is in cache,
and meanwhile fetches the next block. A convolution differs only in where a row's factors lie.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.indices import Index
from trivet.kir.nodes import Buffer
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Conv, Product
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering, Packing, Query
from trivet.targets.cpu.kernels import panels, sharing
from trivet.targets.cpu.kernels.bands import DirectBand, StagedBand, lies_ready
from trivet.targets.cpu.kernels.factors import form_of
from trivet.targets.cpu.kernels.tiles import (
    Accumulators,
    Stream,
    Tile,
    best_tile,
    cover_rows,
    each_block,
    next_block,
)
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site, destination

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


def _arranged(product: Product, tile: Tile, run: int, left: DType, weights: Array) -> Array:
    """Panels of words, and then what each column's sum gains by any excess of the left factors."""
    matrices = product.matrices(weights)
    words = tile.form.words(matrices.reshape(len(matrices), -1, run, matrices.shape[-1]))
    arranged = panels.arrange(words, tile.columns)
    if not (excess := tile.form.excess(left)):
        return arranged
    gains = excess * matrices.sum(1, np.int32, keepdims=True)
    return np.concatenate([arranged.ravel(), panels.arrange(gains, tile.columns).ravel()])


@dataclass(frozen=True)
class _Pass:
    """One walk down a band: a block of the depth, times one panel."""

    batch: Index
    height: Dim
    block: Dim
    length: Dim
    panel: Dim
    totals: Dim
    """Where its totals start, if they wait for further blocks."""

    @property
    def start(self) -> Dim:
        return self.block * CONTRACTION_BLOCK


class _Contraction:
    def __init__(self, unit: VectorUnit, group: Group) -> None:
        assert group.anchor is not None
        self.product = product = _product(group)
        self.left, self.right = left, right = group.anchor.inputs
        sole = right in group.constants and len(group.graph.users()[right]) == 1
        self.packed = sole and right.type.count != 0
        form, rows = form_of(unit, group.anchor, self.packed), dims.product(product.rows)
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
        self.held = self.band.most_rows + tile.rows * self.band.spare_rows
        abreast = dims.minimum(self.panels, sharing.MOST_PANELS) if direct else 1
        places = (self.held * abreast if self.waits else tile.rows) * tile.columns
        self.totals = k.local("totals", group.anchor.output.dtype, places)
        self.few_weights = dims.at_most(right.type.nbytes, _FEW_WEIGHTS)
        self.weights = self._packed_weights() if self.packed else self._panel()

    def _packed_weights(self) -> Buffer:
        tile, run, left = self.tile, self.band.factors, self.left.dtype
        columns = dims.product(self.product.batch) * self.panels * tile.columns
        size = columns * (self.depth + bool(tile.form.excess(left))) * tile.dtype.size
        assert isinstance(size, int) and isinstance(run, int)
        arrange = partial(_arranged, self.product, tile, run, left)
        return self.kernel.packed(self.right, Packing(size, arrange), tile.dtype)

    def _panel(self) -> Buffer:
        steps = dims.round_up(dims.minimum(self.depth, CONTRACTION_BLOCK), self.tile.width)
        return self.k.local("panel", self.tile.dtype, steps * self.tile.columns)

    def build(self) -> Lowering:
        k, columns, batches = self.k, self.tile.columns, self.product.batch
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
                    panel = first + turn + nth
                    at = _Pass(batch, height, block, length, panel, nth * height * columns)
                    if self.packed:
                        base = ((number * self.panels + panel) * self.depth + at.start) * columns
                        self._walk(at, base, self._next_block(at, base, nth, abreast))
                    else:
                        self._pack(at)
                        self._walk(at, 0, None)
        return self.kernel.finish()

    def _pack(self, at: _Pass) -> None:
        column = at.panel * self.tile.columns

        def index(step: Dim, n: Dim) -> Index:
            depth = indices.unflatten(at.start + step, self.product.depth)
            return self.product.right(at.batch, depth, column + n)

        shape = at.length, self.product.columns - column
        panels.pack(self.kernel, self.tile, self.right, index, shape, self.weights, 0)

    def _next_block(self, at: _Pass, base: Dim, nth: Dim, count: Dim) -> Dim:
        """Where the weights start that this thread will want after those at `base`."""
        k, panel = self.k, self.depth * self.tile.columns
        below = base + at.length * self.tile.columns
        if count == 1:
            return below
        more_blocks = k.index(at.start + at.length) < k.index(self.depth)
        wrapped = k.select(more_blocks, k.index(below - nth * panel), k.index(below))
        more_panels = k.index(nth + 1) < k.index(count)
        return k.bind(k.select(more_panels, k.index(base + panel), wrapped), "ahead")

    def _walk(self, at: _Pass, base: Dim, ahead: Dim | None) -> None:
        k, tile, band = self.k, self.tile, self.band
        tiles = dims.ceil_div(at.height, tile.rows)
        with k.loop(0, tiles, "tile") as number:
            top = number * tile.rows
            place = at.totals + top * tile.columns if self.waits else 0
            streams = []
            if isinstance(band, StagedBand):
                blocks = dims.ceil_div(self.depth, CONTRACTION_BLOCK)
                streams = band.next_window(at.block * tiles + number, blocks * tiles, at.length)
            if ahead is not None and not (streams and self.few_weights):
                streams += [next_block(k, tile, self.weights, ahead, at.length, number, tiles)]

            def multiply(done: Dim, height: int) -> None:
                sums = self._sums(at, top + done, height, base, streams)
                sums.add_to(self.totals, place + done * tile.columns, tile.columns, at.block)

            total = None if band.spare_rows else band.total
            cover_rows(self.kernel, tile, at.height - top, total, multiply)
            with self.kernel.provided(at.start + at.length - self.depth):
                self._epilogue(at, top, place)

    def _sums(
        self, at: _Pass, row: Dim, height: int, base: Dim, streams: list[Stream]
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
                (self.weights, base + shift * tile.columns),
                [stream.from_step(shift) for stream in streams],
            )
        return sums

    def _fetch_for_row(self, at: _Pass, row: Dim, first_step: Dim) -> list[Stream]:
        """Fetches a row's result and residuals, and gives the next tile's row as a stream."""
        kernel, tile, group = self.kernel, self.tile, self.kernel.group
        index = self.product.result(at.batch, self.band.row(row), at.panel * tile.columns)
        offset = indices.flatten(destination(group, index), group.output.shape)
        residuals = [kernel.buffers[x] for x in group.residuals]
        for buffer in (kernel.output, *residuals):
            for n in range(0, tile.columns, CACHE_LINE // buffer.dtype.size):
                self.k.prefetch(buffer, offset + n, soon=False)
        if not isinstance(self.band, DirectBand) or not dims.at_most(self.panels, _NARROW):
            return []
        source, start = self.band.locate(row + tile.rows, at.start)
        if source not in kernel.buffers:
            return []
        lines = tile.rows * tile.dtype.size / CACHE_LINE
        return [Stream(kernel.buffers[source], start - first_step * tile.rows, tile.rows, lines)]

    def _epilogue(self, at: _Pass, top: Dim, place: Dim) -> None:
        k, tile, batches = self.k, self.tile, self.product.batch
        column = at.panel * tile.columns
        gains = (
            dims.product(batches) * self.depth + indices.flatten(at.batch, batches)
        ) * self.panels * tile.columns + column
        with k.loop(0, dims.minimum(at.height - top, tile.rows), "row") as r:
            row = self.band.row(top + r)

            def finish(site: Site, n: Dim) -> None:
                total = k.load(self.totals, place + r * tile.columns + n, tile.width)
                if tile.form.excess(self.left.dtype):
                    total -= k.load(self.weights, gains + n, tile.width)
                site.finish(self.product.result(at.batch, row, column + n + site.lane), total)

            count = tile.columns_from(column, self.product.columns)
            self.kernel.sweep(0, count, tile.width, finish)
