"""Winograd's convolution, with a band of patches going all the way while it is in cache.

A workgroup stages its band's pixels and evaluates them at every point. Then, for each panel, it
multiplies by the weights of one point after another, and interpolates the products.
"""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, f32
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.winograd import evaluated, interpolated
from trivet.plan.providers import Lowering, Packing, Query
from trivet.targets.cpu.kernels import panels, sharing
from trivet.targets.cpu.kernels.bands import StagedBand
from trivet.targets.cpu.kernels.tiles import (
    Accumulators,
    best_tile,
    cover_rows,
    each_block,
    next_block,
)
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    constant = anchor is not None and anchor.inputs[1] in query.group.constants
    return None if constant else "its weights are not constant"


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Patches(unit, query).build()


def _arranged(columns: int, weights: Array) -> Array:
    return panels.arrange(weights.reshape(1, -1, weights.shape[-1]), columns)


class _Patches:
    def __init__(self, unit: VectorUnit, query: Query) -> None:
        node = query.group.anchor
        assert node is not None
        x, weights = node.inputs
        self.side, _, self.channels, columns = (dims.evaluate(n, {}) for n in weights.shape)
        self.size, self.points = node["size"], self.side**2
        self.product = product = ops.winograd.patches(node)
        self.tile = tile = best_tile(unit, f32, columns, rows=dims.product(product.rows))
        self.panels, self.kernel = -(-columns // tile.columns), GroupKernel(query.group)
        self.k = k = self.kernel.k
        # The spare line keeps the rows of a tile out of each other's sets in the cache.
        self.depth = -(-self.channels // tile.width) * tile.width
        self.pitch = self.points * self.depth + CACHE_LINE // f32.size
        held = (self.pitch + self.points * tile.columns) * f32.size
        self.band = StagedBand(
            self.kernel, product, x, tile, sharing.box(unit, product, tile, held)
        )
        rows = self.band.most_rows + tile.rows * self.band.spare_rows
        self.values = k.local("values", f32, rows * self.pitch)
        self.products = k.local("products", f32, rows * self.points * tile.columns)
        self.halfway = k.local("halfway", f32, self.points * max(self.depth, tile.columns))
        self.outputs = k.local("outputs", f32, (self.side - 2) * tile.columns)
        size = self.panels * self.points * self.channels * tile.columns * f32.size
        packing = Packing(size, partial(_arranged, tile.columns))
        self.weights = self.kernel.packed(weights, packing, f32)

    def build(self) -> Lowering:
        k = self.k
        share = sharing.panels_of_a_box(self.product, self.tile, self.band.count)
        number, span = k.grid(self.band.count, dims.ceil_div(self.panels, share))
        height = self.band.enter((), number)
        with k.loop(0, self._covered(height), "patch") as patch:
            self._evaluate(patch)
        first = k.named(span * share, "first_panel")
        with k.loop(first, dims.minimum(first + share, self.panels), "panel") as panel:
            with k.loop(0, self.points, "point") as point:
                self._multiply(height, panel, point)
            with k.loop(0, height, "patch") as patch:
                self._interpolate(patch, panel)
        return self.kernel.finish()

    def _covered(self, height: Dim) -> Dim:
        """The rows that tiles will read, spare ones included."""
        if not self.band.spare_rows:
            return height
        rows, half = self.tile.rows, self.tile.rows // 2
        return dims.maximum(dims.round_up(height - half, rows), height // rows * rows + half)

    def _evaluate(self, patch: Dim) -> None:
        k, width, side, depth = self.k, self.tile.width, self.side, self.depth
        pixel = self.band.pixels(patch)
        with k.loop(0, side, "line") as line, k.loop(0, depth // width, "vector") as vector:
            first = vector * width
            pixels = [pixel((0, line, n), first, width) for n in range(side)]
            for n, value in enumerate(evaluated(pixels, k.fma)):
                k.store(self.halfway, (line * side + n) * depth + first, value)
        with k.loop(0, side * depth // width, "vector") as vector:
            places = [n * side * depth + vector * width for n in range(side)]
            values = evaluated([k.load(self.halfway, at, width) for at in places], k.fma)
            for at, value in zip(places, values, strict=True):
                k.store(self.values, patch * self.pitch + at, value)

    def _multiply(self, height: Dim, panel: Dim, point: Dim) -> None:
        k, tile, stride = self.k, self.tile, self.points * self.tile.columns
        tiles = dims.ceil_div(height, tile.rows)
        with each_block(k, self.channels, CONTRACTION_BLOCK) as (block, length):
            start = block * CONTRACTION_BLOCK
            base = ((panel * self.points + point) * self.channels + start) * tile.columns
            with k.loop(0, tiles, "tile") as number:
                ahead = self.band.next_window(point * tiles + number, self.points * tiles, length)
                following = base + length * tile.columns
                ahead.append(next_block(k, tile, self.weights, following, length, number, tiles))

                def multiply(done: Dim, rows: int) -> None:
                    top, sums = number * tile.rows + done, Accumulators(k, tile, rows)
                    first = top * self.pitch + point * self.depth + start
                    left = [partial(self._value, first + r * self.pitch) for r in range(rows)]
                    grain = tile.grain(rows, self.channels)
                    sums.run((0, length), grain, left, tile.panel(k, self.weights, base), ahead)
                    sums.add_to(self.products, top * stride + point * tile.columns, stride, block)

                total = None if self.band.spare_rows else self.band.total
                cover_rows(self.kernel, tile, height - number * tile.rows, total, multiply)

    def _value(self, row: Dim, step: Dim) -> Expr:
        return self.k.load(self.values, row + step)

    def _interpolate(self, patch: Dim, panel: Dim) -> None:
        k, tile, side, step = self.k, self.tile, self.side, self.side - 2
        width, columns = tile.width, tile.columns
        with k.loop(0, side * tile.vectors, "vector") as vector:
            places = [n * side * columns + vector * width for n in range(side)]
            products = [
                k.load(self.products, patch * self.points * columns + at, width) for at in places
            ]
            for at, value in zip(places, interpolated(products, k.fma), strict=False):
                k.store(self.halfway, at, value)
        image, top, left = (k.named(n, "patch") for n in self.band.row(patch))
        lines, pixels = (
            step if size % step == 0 else dims.minimum(size - first * step, step)
            for size, first in zip(self.size, (top, left), strict=True)
        )
        with k.loop(0, lines, "line") as line:
            with k.loop(0, tile.vectors, "vector") as vector:
                first = line * side * columns + vector * width
                products = [k.load(self.halfway, first + n * columns, width) for n in range(side)]
                for n, value in enumerate(interpolated(products, k.fma)):
                    k.store(self.outputs, n * columns + vector * width, value)
            with k.loop(0, pixels, "pixel") as pixel:
                place = image, top * step + line, left * step + pixel

                def finish(site: Site, n: Dim) -> None:
                    output = k.load(self.outputs, pixel * columns + n, width)
                    site.finish((*place, panel * columns + n + site.lane), output)

                count = tile.columns_from(panel * columns, self.product.columns)
                self.kernel.sweep(0, count, width, finish)
