"""Matrix products and convolutions on register tiles, with the epilogue run on each tile.

A workgroup takes a band of rows and a few panels of columns. For each block of the depth and each
panel, it walks down the band, so that one block of weights serves every row while it is in cache,
and meanwhile fetches the next block. A convolution differs only in where a row's elements lie.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.indices import Index
from trivet.kir.nodes import THREADS, Buffer, Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Conv, Product
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering, Packing, Query
from trivet.targets.cpu.kernels import panels
from trivet.targets.cpu.kernels.tiles import Accumulators, best_tile, cover_rows, each_block
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site, destination

_BAND = 256
"""The most rows in a band."""
_MOST_PANELS = 4
_LEAST_WORK = 1 << 17
"""The multiply-adds that pay for a workgroup of their own."""
_SHALLOW = 2 * CONTRACTION_BLOCK
"""Up to this depth, a tile would wait noticeably for the memory of its epilogue."""
_NARROW = 2
"""With up to this many panels, a tile would wait noticeably for its left operand."""


def objection(query: Query) -> str | None:
    product = _product(query.group)
    convolves = query.group.anchor is not None and isinstance(query.group.anchor.op, Conv)
    if convolves and product.columns == 1 and product.batch != (1,):
        return "each group has one output, so vectors are better spent across the groups"
    return None


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Contraction(unit, query.group).build()


def _product(group: Group) -> Product:
    assert group.anchor is not None and isinstance(group.anchor.op, ops.Contraction)
    return group.anchor.op.product(group.anchor)


def _arranged(product: Product, columns: int, weights: Array) -> Array:
    return panels.arrange(product.matrices(weights), columns)


@dataclass(frozen=True)
class _Pass:
    """One walk down a band: a block of the depth, times one panel."""

    batch: Index
    first_row: Dim
    height: Dim
    block: Dim
    length: Dim
    column: Dim
    totals: Dim
    """Where its totals start, if they wait for further blocks."""

    @property
    def start(self) -> Dim:
        return self.block * CONTRACTION_BLOCK


_Stream = tuple[Buffer, Dim, Dim]
"""Memory to fetch while multiplying: where it is at step 0, and how far each step goes."""


class _Contraction:
    def __init__(self, unit: VectorUnit, group: Group) -> None:
        assert group.anchor is not None
        self.unit, self.product = unit, (product := _product(group))
        self.left, self.right = group.anchor.inputs
        self.rows, self.depth = dims.product(product.rows), dims.product(product.depth)
        self.split, evenly_spaced = self._study_left()
        # Rows that are not evenly spaced need a general register each.
        tile = best_tile(unit, self.left.dtype, product.columns, 12 if evenly_spaced else 8)
        self.tile, self.panels = tile, dims.ceil_div(product.columns, tile.columns)
        size = dims.product(product.batch) * self.panels * self.depth * tile.columns
        sole = self.right in group.constants and len(group.graph.users()[self.right]) == 1
        packings = {}
        if sole and isinstance(size, int) and size:
            arrange = partial(_arranged, product, tile.columns)
            packings[self.right] = Packing(size * tile.dtype.size, arrange)
        self.packed, self.kernel = bool(packings), GroupKernel(group, packings)
        self.k = k = self.kernel.k
        # Totals that wait for further blocks need a place each. Otherwise one tile's is enough.
        self.waits = not dims.at_most(self.depth, CONTRACTION_BLOCK)
        held = dims.minimum(self.rows, _BAND) * dims.minimum(self.panels, _MOST_PANELS)
        places = (held if self.waits else tile.rows) * tile.columns
        self.totals = k.local("totals", group.anchor.output.dtype, places)
        if self.packed:
            self.weights = self.kernel.buffers[self.right]
        else:
            steps = dims.round_up(dims.minimum(self.depth, CONTRACTION_BLOCK), tile.width)
            self.weights = k.local("panel", tile.dtype, steps * tile.columns)

    def _study_left(self) -> tuple[int, bool]:
        """The first depth axis of an evenly spaced run, and whether rows are evenly spaced."""
        product = self.product
        batch, depth = indices.coordinates(product.batch, "b"), indices.coordinates(product.depth)
        (row,) = indices.coordinates((self.rows,), "row")
        _, offset = panels.locate(self.left, self._left_index(batch, row, depth))
        split, spacing = len(depth), None
        for axis in reversed(range(len(depth))):
            if product.depth[axis] != 1:
                if (step := dims.slope(offset, depth[axis])) is None or spacing not in (None, step):
                    break
                spacing = step * product.depth[axis]
            split = axis
        return min(split, len(depth) - 1), isinstance(dims.slope(offset, row), int)

    def _left_index(self, batch: Index, row: Dim, depth: Index) -> Index:
        return self.product.left(batch, indices.unflatten(row, self.product.rows), depth)

    def _result_index(self, batch: Index, row: Dim, column: Dim) -> Index:
        return self.product.result(batch, indices.unflatten(row, self.product.rows), column)

    def _partition(self) -> tuple[Dim, Dim]:
        """How many tiles make a band, and how many panels a workgroup takes."""
        tile, batch = self.tile, dims.product(self.product.batch)
        tiles, height = dims.ceil_div(self.rows, tile.rows), dims.minimum(self.rows, _BAND)
        bands = dims.ceil_div(tiles, _BAND // tile.rows)
        # Several panels share each block of the left operand when the whole will not stay in cache.
        footprint = height * self.left.shape[-1] * tile.dtype.size
        shared = 1 + footprint // (self.unit.cache // 2) * 2
        spare = dims.floor_div(batch * bands * self.panels, 2 * THREADS)
        work = height * self.depth * tile.columns
        together = dims.maximum(dims.minimum(shared, spare), dims.ceil_div(_LEAST_WORK, work))
        together = dims.maximum(dims.minimum(together, _MOST_PANELS), 1)
        # With too few workgroups for the threads, bands get shorter.
        across = batch * dims.ceil_div(self.panels, together)
        wanted = dims.minimum(dims.ceil_div(2 * THREADS, across), work * together // _LEAST_WORK)
        bands = dims.maximum(bands, dims.minimum(wanted, tiles // 4))
        return dims.ceil_div(tiles, bands), together

    def build(self) -> Lowering:
        k, tile, product = self.k, self.tile, self.product
        tiles, together = self._partition()
        number, band, span = k.grid(
            dims.product(product.batch),
            dims.ceil_div(dims.ceil_div(self.rows, tile.rows), tiles),
            dims.ceil_div(self.panels, together),
        )
        batch = indices.unflatten(number, product.batch)
        first_row = k.named(band * tiles, "first_tile") * tile.rows
        height = k.named(dims.minimum(tiles * tile.rows, self.rows - first_row), "height")
        first_panel = k.named(span * together, "first_panel")
        count = k.named(dims.minimum(together, self.panels - first_panel), "panels")
        with each_block(k, self.depth, CONTRACTION_BLOCK) as (block, length):
            with k.loop(0, count, "panel") as nth:
                panel, totals = first_panel + nth, nth * height * tile.columns
                at = _Pass(batch, first_row, height, block, length, panel * tile.columns, totals)
                if self.packed:
                    base = ((number * self.panels + panel) * self.depth + at.start) * tile.columns
                    self._walk(at, base, self._next_block(at, base, nth, count))
                else:
                    self._pack(at)
                    self._walk(at, 0, None)
        return self.kernel.finish()

    def _pack(self, at: _Pass) -> None:
        def index(step: Dim, n: Dim) -> Index:
            depth = indices.unflatten(at.start + step, self.product.depth)
            return self.product.right(at.batch, depth, at.column + n)

        shape = at.length, self.product.columns - at.column
        panels.pack(self.kernel, self.tile, self.right, index, shape, self.weights, 0)

    def _next_block(self, at: _Pass, base: Dim, nth: Dim, count: Dim) -> Dim:
        """Where the weights start that this thread will want after those at `base`."""
        k, panel = self.k, self.depth * self.tile.columns
        below = base + at.length * self.tile.columns
        more_blocks = k.index(at.start + at.length) < k.index(self.depth)
        wrapped = k.select(more_blocks, k.index(below - nth * panel), k.index(below))
        more_panels = k.index(nth + 1) < k.index(count)
        return k.bind(k.select(more_panels, k.index(base + panel), wrapped), "ahead")

    def _walk(self, at: _Pass, base: Dim, ahead: Dim | None) -> None:
        k, tile = self.k, self.tile
        tiles = dims.ceil_div(at.height, tile.rows)
        # The tiles share out the next block, so that it arrives evenly. Two fetches in each step
        # let as few as two tiles do that.
        pace = k.named(dims.ceil_div(tile.columns // 2, tiles), "pace")
        with k.loop(0, tiles, "tile") as number:
            top = number * tile.rows
            place = at.totals + top * tile.columns if self.waits else 0
            streams: list[_Stream] = []
            if ahead is not None:
                share = ahead + number * at.length * 2 * pace
                streams += [(self.weights, share + half * pace, 2 * pace) for half in (0, 1)]

            def multiply(done: Dim, height: int) -> None:
                sums, row = Accumulators(k, tile, height), at.first_row + top + done
                with self._steps(at, row, height, streams) as (step, left):
                    sums.step(left, self.weights, base + step * tile.columns)
                sums.add_to(self.totals, place + done * tile.columns, tile.columns, at.block)

            cover_rows(self.kernel, tile, at.height - top, self.rows, multiply)
            with self.kernel.provided(at.start + at.length - self.depth):
                self._epilogue(at, top, place)

    @contextmanager
    def _steps(
        self, at: _Pass, row: Dim, height: int, streams: list[_Stream]
    ) -> Iterator[tuple[Dim, Callable[[int], Expr]]]:
        """Loops over a block, giving the step and each row's element of the left operand."""
        k, depth = self.k, self.product.depth
        outer, inner = depth[: self.split], depth[self.split :]
        size, stop = dims.product(inner), at.start + at.length
        runs = (dims.floor_div(at.start, size), dims.ceil_div(stop, size)) if outer else (0, 1)
        # Rows of a whole tile each fetch what they will need in a stretch of the block's own.
        stretched = not outer and height == self.tile.rows and dims.at_most(self.depth, _SHALLOW)
        with k.loop(*runs, "run") as run, k.loop(0, height if stretched else 1, "stretch") as part:
            first, last = at.start - run * size, stop - run * size
            if outer:
                first, last = dims.maximum(first, 0), dims.minimum(last, size)
            elif stretched:
                stretch = dims.ceil_div(at.length, height)
                first, last = (
                    first + part * stretch,
                    dims.minimum(first + (part + 1) * stretch, last),
                )
                streams = streams + self._fetch_for_row(at, row + part, part * stretch)
            with k.loop(first, last, "step") as along:
                site, step = self.kernel.site(), run * size + along - at.start
                index = (*indices.unflatten(run, outer), *indices.unflatten(along, inner))
                yield (
                    step,
                    lambda r: site.read(self.left, self._left_index(at.batch, row + r, index)),
                )
                for buffer, start, pace in streams:
                    k.prefetch(buffer, start + step * pace, soon=False)

    def _fetch_for_row(self, at: _Pass, row: Dim, first_step: Dim) -> list[_Stream]:
        """Fetches a row's result and residuals, and gives the next tile's row as a stream."""
        kernel, tile, result = self.kernel, self.tile, self.kernel.group.output
        index = destination(kernel.group, self._result_index(at.batch, row, at.column))
        offset = indices.flatten(index, result.shape)
        source, start = panels.locate(
            self.left,
            self._left_index(
                at.batch, row + tile.rows, indices.unflatten(at.start, self.product.depth)
            ),
        )
        alike = (
            x for x in kernel.buffers if x.type == result.type and x not in (source, self.right)
        )
        for buffer in (kernel.output, *(kernel.buffers[x] for x in alike)):
            for n in range(0, tile.columns, CACHE_LINE // buffer.dtype.size):
                self.k.prefetch(buffer, offset + n, soon=False)
        if source not in kernel.buffers or not dims.at_most(self.panels, _NARROW):
            return []
        return [(kernel.buffers[source], start - first_step * tile.rows, tile.rows)]

    def _epilogue(self, at: _Pass, top: Dim, place: Dim) -> None:
        k, tile = self.k, self.tile
        with k.loop(0, dims.minimum(at.height - top, tile.rows), "row") as r:

            def finish(site: Site, n: Dim) -> None:
                total = k.load(self.totals, place + r * tile.columns + n, tile.width)
                row, column = at.first_row + top + r, at.column + n + site.lane
                site.finish(self._result_index(at.batch, row, column), total)

            count = tile.columns_from(at.column, self.product.columns)
            self.kernel.sweep(0, count, tile.width, finish)
