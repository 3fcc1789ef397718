"""Where a tile finds its right operand: packed ahead, copied into a panel, or where it lies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Product
from trivet.ops.views import locate
from trivet.plan.providers import Packing
from trivet.targets.cpu.kernels import panels
from trivet.targets.cpu.kernels.tiles import Panel, Stream, Tile, next_block
from trivet.targets.cpu.kernels.unit import CACHE_LINE
from trivet.targets.generic.site import GroupKernel


@dataclass(frozen=True)
class Pass:
    """One walk down a band: a block of the depth, times one panel."""

    batch: Index
    block: Dim
    length: Dim
    panel: Dim
    nth: Dim
    """Its place among the panels that go `abreast` through the depth."""
    abreast: Dim

    @property
    def start(self) -> Dim:
        return self.block * CONTRACTION_BLOCK


class Columns:
    """Reads the operand where it lies, which is best when only one tile will."""

    def __init__(self, kernel: GroupKernel, product: Product, right: Value, tile: Tile) -> None:
        self._kernel, self._product, self._right, self._tile = kernel, product, right, tile

    def enter(self, at: Pass) -> Panel:
        """Begins a pass."""
        width, left = self._tile.width, self._product.columns - at.panel * self._tile.columns
        sites = [self._kernel.site(width, left - n * width) for n in range(self._tile.vectors)]

        def vector(step: Dim, n: int) -> Expr:
            factors = sites[n].read(self._right, self._index(at, step, n * width + sites[n].lane))
            return self._kernel.k.broadcast(factors.cast(self._tile.dtype), width)

        return vector

    def streams(self, at: Pass, number: Dim, tiles: Dim) -> list[Stream]:
        """What one of so many tiles fetches for the next pass."""
        step, columns = dims.Symbol("step"), self._tile.columns
        source, offset = locate(self._right, self._index(at, step, columns))
        if source not in self._kernel.buffers or (pace := dims.slope(offset, step)) is None:
            return []
        starts = range(0, columns, CACHE_LINE // source.dtype.size)
        return [
            Stream(self._kernel.buffers[source], offset - step * pace + n, pace) for n in starts
        ]

    def total(self, at: Pass, first: Dim, sums: Expr) -> Expr:
        """The result for a vector of a panel's columns, given the sums of all the blocks."""
        return sums

    def _index(self, at: Pass, step: Dim, n: Dim) -> Index:
        depth = indices.unflatten(at.start + step, self._product.depth)
        return self._product.right(at.batch, depth, at.panel * self._tile.columns + n)


def lies_in_rows(product: Product, right: Value) -> bool:
    """Whether neighbouring columns are neighbours in memory."""
    batch, depth = indices.coordinates(product.batch, "batch"), indices.coordinates(product.depth)
    (column,) = indices.coordinates((product.columns,), "column")
    return dims.slope(locate(right, product.right(batch, depth, column))[1], column) == 1


class CopiedColumns(Columns):
    """Copies each block into a panel, for all the tiles of a band."""

    def __init__(self, kernel: GroupKernel, product: Product, right: Value, tile: Tile) -> None:
        super().__init__(kernel, product, right, tile)
        steps = dims.minimum(dims.product(product.depth), CONTRACTION_BLOCK)
        length = dims.round_up(steps, tile.width) * tile.columns
        self._panel = kernel.k.local("panel", tile.dtype, length)

    def enter(self, at: Pass) -> Panel:
        kernel, tile, index = self._kernel, self._tile, partial(self._index, at)
        shape = at.length, self._product.columns - at.panel * tile.columns
        panels.pack(kernel, tile, self._right, index, shape, self._panel, 0)
        return tile.panel(kernel.k, self._panel, 0)

    def streams(self, at: Pass, number: Dim, tiles: Dim) -> list[Stream]:
        return []


class PackedColumns(Columns):
    """Weights, as panels of words. The depth is so many `runs`, each of so many `factors`.

    If `left` factors need an excess, what each column gains by it follows the panels.
    """

    def __init__(
        self,
        kernel: GroupKernel,
        product: Product,
        right: Value,
        tile: Tile,
        left: DType,
        runs: int,
        factors: int,
    ) -> None:
        super().__init__(kernel, product, right, tile)
        self._excess = tile.form.excess(left)
        self._depth = runs * -(-factors // tile.form.pack)
        self._panels = dims.ceil_div(product.columns, tile.columns)
        columns = dims.evaluate(dims.product(product.batch) * self._panels * tile.columns, {})
        self._gains = columns * self._depth
        size = (self._gains + columns * bool(self._excess)) * tile.dtype.size
        arrange = partial(_arranged, product, tile, runs, self._excess)
        self._words = kernel.packed(right, Packing(size, arrange), tile.dtype)

    def enter(self, at: Pass) -> Panel:
        k, columns = self._kernel.k, self._tile.columns
        base, panel = (self._number(at) * self._depth + at.start) * columns, self._depth * columns
        self._ahead = below = base + at.length * columns
        if at.abreast != 1:
            more_blocks = k.index(at.start + at.length) < self._depth
            wrapped = k.select(more_blocks, k.index(below - at.nth * panel), k.index(below))
            more_panels = k.index(at.nth + 1) < k.index(at.abreast)
            self._ahead = k.bind(k.select(more_panels, k.index(base + panel), wrapped), "ahead")
        return self._tile.panel(k, self._words, base)

    def streams(self, at: Pass, number: Dim, tiles: Dim) -> list[Stream]:
        k, tile = self._kernel.k, self._tile
        return [next_block(k, tile, self._words, self._ahead, at.length, number, tiles)]

    def total(self, at: Pass, first: Dim, sums: Expr) -> Expr:
        if not self._excess:
            return sums
        gains = self._gains + self._number(at) * self._tile.columns + first
        return sums - self._kernel.k.load(self._words, gains, sums.width)

    def _number(self, at: Pass) -> Dim:
        return indices.flatten(at.batch, self._product.batch) * self._panels + at.panel


def _arranged(product: Product, tile: Tile, runs: int, excess: int, weights: Array) -> Array:
    matrices = product.matrices(weights)
    words = tile.form.words(matrices.reshape(len(matrices), runs, -1, matrices.shape[-1]))
    arranged = panels.arrange(words, tile.columns)
    if not excess:
        return arranged
    gains = excess * matrices.sum(1, np.int32, keepdims=True)
    return np.concatenate([arranged.ravel(), panels.arrange(gains, tile.columns).ravel()])
