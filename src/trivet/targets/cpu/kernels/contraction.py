"""Matrix products and convolutions on register tiles, with the epilogue run on each tile.

A workgroup takes a band of rows and a few panels of columns. For each block of the depth and each
panel, it walks down the band, so that one block of weights serves every row while it is in cache,
and meanwhile fetches the next block. A convolution differs only in where a row's elements lie.
"""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.indices import Index
from trivet.kir.nodes import THREADS, Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Product
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering, Packing, Query
from trivet.targets.cpu.kernels import panels
from trivet.targets.cpu.kernels.tiles import Accumulators, best_tile, cover_rows, each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.site import GroupKernel, Site

_BAND = 256
"""The most rows in a band."""
_MOST_PANELS = 4
_LEAST_WORK = 1 << 17
"""The multiply-adds that pay for a workgroup of their own."""


def objection(query: Query) -> str | None:
    product = _product(query.group)
    if product.columns == 1 and dims.product(product.batch) != 1:
        return "each product has one column, so vectors are better spent across the batch"
    return None


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Contraction(unit, query.group).build()


def _product(group: Group) -> Product:
    assert group.anchor is not None and isinstance(group.anchor.op, ops.Contraction)
    return group.anchor.op.product(group.anchor)


def _arranged(product: Product, columns: int, weights: Array) -> Array:
    return panels.arrange(product.matrices(weights), columns)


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
        self.packed = (
            self.right in group.constants
            and len(group.graph.users()[self.right]) == 1
            and self.right.type.count != 0
        )
        size = dims.product(product.batch) * self.panels * self.depth * tile.columns
        packing = partial(_arranged, product, tile.columns)
        packings = {}
        if self.packed and isinstance(size, int):
            packings[self.right] = Packing(size * tile.dtype.size, packing)
        self.kernel = GroupKernel(group, packings)
        self.k = self.kernel.k

    def _study_left(self) -> tuple[int, bool]:
        """The first depth axis of an evenly spaced run, and whether rows are evenly spaced."""
        product = self.product
        batch, depth = indices.coordinates(product.batch, "b"), indices.coordinates(product.depth)
        (row,) = indices.coordinates((self.rows,), "row")
        index = product.left(batch, indices.unflatten(row, product.rows), depth)
        between_rows, *steps = panels.strides(self.left, index, [row, *depth])
        split, spacing = len(depth), None
        for axis in reversed(range(len(depth))):
            if product.depth[axis] != 1:
                if (step := steps[axis]) is None or spacing not in (None, step):
                    break
                spacing = step * product.depth[axis]
            split = axis
        return min(split, len(depth) - 1), isinstance(between_rows, int)

    def _partition(self) -> tuple[Dim, Dim]:
        """How many tiles make a band, and how many panels a workgroup takes."""
        tile, batch = self.tile, dims.product(self.product.batch)
        tiles = dims.ceil_div(self.rows, tile.rows)
        bands = dims.ceil_div(tiles, _BAND // tile.rows)
        # Several panels share each block of the left operand when the whole will not stay in cache.
        footprint = dims.minimum(self.rows, _BAND) * self.left.shape[-1] * tile.dtype.size
        shared = dims.minimum(1 + footprint // (self.unit.cache // 2) * 2, _MOST_PANELS)
        spare = dims.floor_div(batch * bands * self.panels, 2 * THREADS)
        work = dims.minimum(self.rows, _BAND) * self.depth * tile.columns
        enough = dims.minimum(dims.ceil_div(_LEAST_WORK, work), _MOST_PANELS)
        together = dims.maximum(dims.minimum(shared, spare), dims.maximum(enough, 1))
        # With too few workgroups for the threads, bands get shorter.
        across = batch * dims.ceil_div(self.panels, together)
        wanted = dims.minimum(dims.ceil_div(2 * THREADS, across), work * together // _LEAST_WORK)
        bands = dims.maximum(bands, dims.minimum(wanted, tiles // 4))
        return dims.ceil_div(tiles, bands), together

    def build(self) -> Lowering:
        k, tile, product = self.k, self.tile, self.product
        tiles, together = self._partition()
        batch, band, span = k.grid(
            dims.product(product.batch),
            dims.ceil_div(dims.ceil_div(self.rows, tile.rows), tiles),
            dims.ceil_div(self.panels, together),
        )
        self.batch_number, self.batch = batch, indices.unflatten(batch, product.batch)
        self.first_row = k.named(band * tiles, "first_tile") * tile.rows
        self.height = k.named(dims.minimum(tiles * tile.rows, self.rows - self.first_row), "height")
        first_panel = k.named(span * together, "first_panel")
        count = k.named(dims.minimum(together, self.panels - first_panel), "panels")
        # Totals that wait for further blocks need a place each. Otherwise one tile's is enough.
        self.waits = not dims.at_most(self.depth, CONTRACTION_BLOCK)
        held = dims.minimum(self.rows, _BAND) * dims.minimum(self.panels, _MOST_PANELS)
        self.totals = k.local(
            "totals", tile.dtype, (held if self.waits else tile.rows) * tile.columns
        )
        if self.packed:
            self.weights = self.kernel.buffers[self.right]
        else:
            steps = dims.round_up(dims.minimum(self.depth, CONTRACTION_BLOCK), tile.width)
            self.weights = k.local("panel", tile.dtype, steps * tile.columns)
        with each_block(k, self.depth, CONTRACTION_BLOCK) as (self.block, self.length):
            with k.loop(0, count, "panel") as nth:
                self._panel(first_panel + nth, nth, count)
        return self.kernel.finish()

    def _panel(self, panel: Dim, nth: Dim, count: Dim) -> None:
        """Multiplies the whole band by one block of one panel."""
        k, tile, product = self.k, self.tile, self.product
        start, column = self.block * CONTRACTION_BLOCK, panel * tile.columns
        tiles = dims.ceil_div(self.height, tile.rows)
        if self.packed:
            base = ((self.batch_number * self.panels + panel) * self.depth + start) * tile.columns
            ahead = self._next_block(base, nth, count)
        else:

            def index(step: Dim, n: Dim) -> Index:
                depth = indices.unflatten(start + step, product.depth)
                return product.right(self.batch, depth, column + n)

            shape = self.length, product.columns - column
            base, ahead = 0, None
            panels.pack(self.kernel, tile, self.right, index, shape, self.weights, 0)
        pace = k.named(dims.ceil_div(tile.columns // 2, tiles), "pace")
        with k.loop(0, tiles, "tile") as number:
            top = number * tile.rows
            place = (nth * self.height + top) * tile.columns if self.waits else 0

            def multiply(done: Dim, height: int) -> None:
                sums = Accumulators(k, tile, height)
                fetch = None if ahead is None else (ahead + number * self.length * pace * 2, pace)
                self._chains(sums, self.first_row + top + done, base, fetch)
                sums.add_to(self.totals, place + done * tile.columns, tile.columns, self.block)

            cover_rows(self.kernel, tile, self.height - top, self.rows, multiply)
            with self.kernel.provided(start + self.length - self.depth):
                self._epilogue(top, column, place)

    def _next_block(self, base: Dim, nth: Dim, count: Dim) -> Dim:
        """Where the weights that come after those at `base` start."""
        k, columns, start = self.k, self.tile.columns, self.block * CONTRACTION_BLOCK
        beside = k.index(base + self.depth * columns)
        below = base + self.length * columns
        more = k.index(start + self.length) < k.index(self.depth)
        wrapped = k.select(more, k.index(below - nth * self.depth * columns), k.index(below))
        return k.bind(k.select(k.index(nth + 1) < k.index(count), beside, wrapped), "ahead")

    def _chains(
        self, sums: Accumulators, row: Dim, base: Dim, fetch: tuple[Dim, Dim] | None
    ) -> None:
        """Runs through one block of the depth, in runs along which the left operand is even."""
        k, product, start = self.k, self.product, self.block * CONTRACTION_BLOCK
        outer, inner = product.depth[: self.split], product.depth[self.split :]
        size, stop = dims.product(inner), start + self.length
        runs = (0, 1) if not outer else (dims.floor_div(start, size), dims.ceil_div(stop, size))
        with k.loop(*runs, "run") as run:
            first, last = start - run * size, stop - run * size
            if outer:
                first, last = dims.maximum(first, 0), dims.minimum(last, size)
            with k.loop(first, last, "step") as along:
                site, step = self.kernel.site(), run * size + along - start
                depth = (*indices.unflatten(run, outer), *indices.unflatten(along, inner))

                def left(r: int) -> Expr:
                    rows = indices.unflatten(row + r, product.rows)
                    return site.read(self.left, product.left(self.batch, rows, depth))

                sums.step(left, self.weights, base + step * self.tile.columns)
                if fetch is not None:
                    k.prefetch(self.weights, fetch[0] + step * fetch[1] * 2, soon=False)
                    k.prefetch(self.weights, fetch[0] + step * fetch[1] * 2 + fetch[1], soon=False)

    def _epilogue(self, top: Dim, column: Dim, place: Dim) -> None:
        k, tile, product = self.k, self.tile, self.product
        with k.loop(0, dims.minimum(self.height - top, tile.rows), "row") as r:
            rows = indices.unflatten(self.first_row + top + r, product.rows)

            def finish(site: Site, n: Dim) -> None:
                total = k.load(self.totals, place + r * tile.columns + n, tile.width)
                site.finish(product.result(self.batch, rows, column + n + site.lane), total)

            self.kernel.sweep(0, tile.columns_from(column, product.columns), tile.width, finish)
