"""Attention with no tensor of scores: a strip of queries goes all the way while it is in cache.

A workgroup packs one head's keys and values as panels, and then takes its queries strip by strip.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ir.indices import Index
from trivet.kir import elementary
from trivet.kir.nodes import THREADS, Buffer, Expr
from trivet.kir.summation import CONTRACTION_BLOCK, Combine
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import panels
from trivet.targets.cpu.kernels.rows import fold_row
from trivet.targets.cpu.kernels.tiles import Accumulators, Tile, best_tile, cover_rows, each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.site import GroupKernel, Site

_LEAST_STRIPS = 2
"""Fewer than this do not pay for packing the keys and values again."""


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Attention(unit, query).build()


class _Attention:
    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.node, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.q, self.keys, self.values, *self.bias = self.node.inputs
        self.queries, self.depth = self.q.shape[-2:]
        self.count, self.columns = self.values.shape[-2:]
        self.k, self.dtype = (k := self.kernel.k), (dtype := self.q.dtype)
        self.scoring = best_tile(unit, dtype, 4 * unit.width(dtype), most_rows=6)
        self.mixing = best_tile(unit, dtype, self.columns, most_rows=6)
        self.width, self.strip = (
            unit.width(dtype),
            2 * math.lcm(self.scoring.rows, self.mixing.rows),
        )
        self.stride = dims.round_up(self.count, self.scoring.columns)
        self.scores = k.local("scores", dtype, self.strip * self.stride)
        self.per_row = k.local("per_row", dtype, self.strip)
        self.totals = k.local("totals", dtype, self.strip * self.mixing.columns)

    def build(self) -> Lowering:
        k, heads = self.k, dims.product(self.q.shape[:-2])
        strips = dims.ceil_div(self.queries, self.strip)
        parts = dims.minimum(dims.ceil_div(2 * THREADS, heads), strips // _LEAST_STRIPS)
        share = dims.ceil_div(strips, dims.maximum(parts, 1))
        number, part = k.grid(heads, dims.ceil_div(strips, share))
        self.head = head = indices.unflatten(number, self.q.shape[:-2])
        keys = self._pack(
            self.scoring, self.keys, self.depth, self.count, lambda d, n: (*head, n, d)
        )
        values = self._pack(
            self.mixing, self.values, self.count, self.columns, lambda n, c: (*head, n, c)
        )
        first = k.named(part * share, "first")
        with k.loop(first, dims.minimum(first + share, strips), "strip") as strip:
            self.top = strip * self.strip
            self.height = k.named(dims.minimum(self.queries - self.top, self.strip), "height")
            self._score(keys)
            self._weigh()
            self._mix(values)
        return self.kernel.finish()

    def _pack(
        self, tile: Tile, value: Value, depth: Dim, columns: Dim, index: Callable[[Dim, Dim], Index]
    ) -> tuple[Buffer, Dim]:
        """All the panels of an operand, and the size of one."""
        count, size = dims.ceil_div(columns, tile.columns), dims.round_up(depth, tile.width)
        packed = self.k.local("panels", self.dtype, count * size * tile.columns)
        with self.k.loop(0, count, "panel") as panel:
            first = panel * tile.columns
            panels.pack(
                self.kernel,
                tile,
                value,
                lambda step, n: index(step, first + n),
                (depth, columns - first),
                packed,
                first * size,
            )
        return packed, size * tile.columns

    def _multiply(
        self,
        tile: Tile,
        left: Callable[[Dim, Dim], Expr],
        depth: Dim,
        panel: tuple[Buffer, Dim],
        totals: tuple[Buffer, Dim, Dim],
    ) -> None:
        """The strip times one panel, into a buffer at an offset and with a stride."""
        k, (packed, base), (buffer, offset, stride) = self.k, panel, totals
        with each_block(k, depth, CONTRACTION_BLOCK) as (block, length):
            with k.loop(0, dims.ceil_div(self.height, tile.rows), "tile") as number:

                def rows(done: Dim, height: int) -> None:
                    top, sums = number * tile.rows + done, Accumulators(k, tile, height)
                    with k.loop(0, length, "step") as along:
                        step = block * CONTRACTION_BLOCK + along
                        sums.step(lambda r: left(top + r, step), packed, base + step * tile.columns)
                    sums.add_to(buffer, offset + top * stride, stride, block)

                cover_rows(self.kernel, tile, self.height - number * tile.rows, self.queries, rows)

    def _score(self, keys: tuple[Buffer, Dim]) -> None:
        tile, (packed, size) = self.scoring, keys

        def query(row: Dim, step: Dim) -> Expr:
            return self.kernel.site().read(self.q, (*self.head, self.top + row, step))

        with self.k.loop(0, dims.ceil_div(self.count, tile.columns), "panel") as panel:
            scores = self.scores, panel * tile.columns, self.stride
            self._multiply(tile, query, self.depth, (packed, panel * size), scores)

    def _weigh(self) -> None:
        """Turns scores into exponentials, and leaves the reciprocal of each row's sum."""
        k, scores, scale = self.k, self.scores, float(self.node["scale"])
        # Each pass has a loop of its own, so that one row's last steps overlap the next's first.
        with k.loop(0, self.height, "row") as row:

            def score(site: Site, first: Dim) -> Expr:
                at = row * self.stride + first
                value = k.load(scores, at, self.width) * scale
                for bias in self.bias:
                    value += site.read(bias, (*self.head, self.top + row, first + site.lane))
                k.store(scores, at, value)
                return value

            # This maximum skips NaN, which reaches the sum by its own exponential all the same.
            k.store(
                self.per_row, row, self._fold(-math.inf, lambda a, b: k.select(a < b, b, a), score)
            )
        with k.loop(0, self.height, "row") as row:
            most = k.load(self.per_row, row)

            def weight(site: Site, first: Dim) -> Expr:
                at = row * self.stride + first
                difference = k.load(scores, at, self.width) - most
                if site.mask is not None:
                    difference = k.select(site.mask, difference, 0.0)
                k.store(scores, at, value := elementary.flushed_exp(k, difference))
                return value

            total = self._fold(0.0, Expr.__add__, weight)
            k.store(self.per_row, row, 1 / k.select(total < 1, 1.0, total))
            if self.node["forgives"]:
                with k.when(total.differs(total)):
                    k.store(self.per_row, row, k.constant(1, self.dtype))
                    with k.loop(0, self.count) as n:
                        k.store(scores, row * self.stride + n, k.constant(0, self.dtype))

    def _fold(
        self, identity: float, combine: Combine, element: Callable[[Site, Dim], Expr]
    ) -> Expr:
        return fold_row(self.kernel, self.count, self.dtype, self.width, identity, combine, element)

    def _mix(self, values: tuple[Buffer, Dim]) -> None:
        k, tile, (packed, size) = self.k, self.mixing, values

        def weight(row: Dim, step: Dim) -> Expr:
            return k.load(self.scores, row * self.stride + step)

        with k.loop(0, dims.ceil_div(self.columns, tile.columns), "panel") as panel:
            column, totals = panel * tile.columns, (self.totals, 0, tile.columns)
            self._multiply(tile, weight, self.count, (packed, panel * size), totals)
            with k.loop(0, self.height, "row") as row:
                reciprocal = k.load(self.per_row, row)

                def finish(site: Site, n: Dim) -> None:
                    mixed = k.load(self.totals, row * tile.columns + n, self.width) * reciprocal
                    site.finish((*self.head, self.top + row, column + n + site.lane), mixed)

                self.kernel.sweep(0, tile.columns_from(column, self.columns), self.width, finish)
