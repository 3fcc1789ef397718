"""Attention with no tensor of scores: a strip of queries goes all the way while it is in cache.

A workgroup takes one head's queries strip by strip. The first strip packs the keys and values as
it comes to them, and they are kept only if another strip follows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.kir import elementary
from trivet.kir.nodes import THREADS, Buffer, Expr
from trivet.kir.summation import CONTRACTION_BLOCK, SUM_LANES, across
from trivet.ops.views import locate
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import panels
from trivet.targets.cpu.kernels.rows import fold_lanes
from trivet.targets.cpu.kernels.tiles import best_tile, each_block
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site, destination

_ROWS = 6
_PAIR = 2
"""The height of the tiles that take the rows left over."""
_STRIP = 4 * _ROWS
_LEAST_STRIPS = 2
"""Fewer than this do not pay for packing the keys and values again."""

_Matrix = tuple[Buffer, Dim, Dim]
"""Where a matrix starts in scratch, and how far apart its rows are."""


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Attention(unit, query).build()


def greater(a: Expr, b: Expr) -> Expr:
    """Skips a NaN in `b`, which reaches the sum by its own exponential all the same."""
    return a.builder.select(a < b, b, a)


class _Attention:
    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.node, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.q, self.keys, self.values, *self.bias = self.node.inputs
        self.queries, self.depth = self.q.shape[-2:]
        self.count, self.columns = self.values.shape[-2:]
        self.k, self.dtype = (k := self.kernel.k), (dtype := self.q.dtype)
        self.width = width = unit.width(dtype)
        self.wide = min((unit.registers - 1) // (_ROWS + 1), 4)
        """The most vectors in a tile."""
        tile = best_tile(unit, dtype, self.columns, _ROWS)
        self.mixing = replace(tile, vectors=min(tile.vectors, self.wide))
        self.padded = dims.round_up(self.count, SUM_LANES)
        # An odd count of cache lines spreads the rows over the sets of the cache.
        self.stride = dims.round_up(self.count, 4 * SUM_LANES) + SUM_LANES
        self.steps = dims.round_up(self.depth, width)
        self.panels = dims.ceil_div(self.columns, self.mixing.columns)
        self.spare = unit.cache // 4 - self.count * (self.depth + self.columns) * dtype.size
        """Not negative if the cache has room for another head."""
        self.strip = k.local("queries", dtype, _STRIP * self.steps)
        self.scores = k.local("scores", dtype, _STRIP * self.stride)
        self.per_row = k.local("per_row", dtype, _STRIP * width)
        """A vector for each row: the lanes of its maximum, then of its sum, then a reciprocal."""
        self.totals = k.local("totals", dtype, _STRIP * self.mixing.columns)
        keys, values = self.stride, self.padded * self.panels
        if dims.at_most(self.queries, _STRIP):  # no strip follows, so nothing is kept
            keys, values = self.wide * width, dims.minimum(self.count, CONTRACTION_BLOCK)
        self.packed_keys = k.local("keys", dtype, keys * self.steps)
        self.packed_values = k.local("values", dtype, values * self.mixing.columns)

    def build(self) -> Lowering:
        k, heads = self.k, dims.product(self.q.shape[:-2])
        strips = dims.ceil_div(self.queries, _STRIP)
        parts = dims.minimum(dims.ceil_div(4 * (THREADS - 1), heads), strips // _LEAST_STRIPS)
        share = dims.ceil_div(strips, dims.maximum(parts, 1))
        number, part = k.grid(heads, dims.ceil_div(strips, share))
        self.head = indices.unflatten(number, self.q.shape[:-2])
        self.next_head = indices.unflatten(number + 1, self.q.shape[:-2])
        first = k.named(part * share, "first")
        count = k.named(dims.minimum(share, strips - first), "strips")
        self.keeps = dims.minimum(dims.maximum(count - 1, 0), 1)
        with k.loop(0, count, "strip") as self.nth:
            self.top = (first + self.nth) * _STRIP
            self.height = k.named(dims.minimum(self.queries - self.top, _STRIP), "height")
            self._start()
            self._score()
            self._weigh()
            self._mix()
        return self.kernel.finish()

    def _start(self) -> None:
        """Copies the strip's queries. The last is repeated to fill its tile."""
        k, lowest = self.k, self.k.constant(-math.inf, self.dtype, self.width)
        with k.loop(0, dims.round_up(self.height, _ROWS), "row") as row:
            source = k.named(self.top + dims.minimum(row, self.height - 1), "source")

            def copy(site: Site, step: Dim) -> None:
                query = site.read(self.q, (*self.head, source, step + site.lane))
                k.store(self.strip, row * self.steps + step, k.broadcast(query, self.width))

            self.kernel.sweep(0, self.depth, self.width, copy)
            k.store(self.per_row, row * self.width, lowest)

    def _each_tile(self, vectors: int, body: Callable[[Dim, int], None]) -> None:
        """Calls `body(first row, height)` to cover the strip. A narrow pair would save no time.

        Scores must cover every row that is mixed, spare ones included.
        """
        if 1 in (vectors, self.mixing.vectors) or self.queries % _ROWS in (0, _ROWS - 1):
            whole, pairs = dims.ceil_div(self.height, _ROWS), False
        else:
            whole, pairs = (self.height + 1) // _ROWS, True
        if not (pairs and dims.at_most(self.queries, _ROWS - 2)):
            with self.k.loop(0, whole, "tile") as tile:
                body(tile * _ROWS, _ROWS)
        if pairs:
            with self.k.loop(whole * (_ROWS // _PAIR), dims.ceil_div(self.height, _PAIR)) as pair:
                body(pair * _PAIR, _PAIR)

    def _multiply(
        self,
        left: _Matrix,
        right: Sequence[_Matrix],
        result: _Matrix,
        height: int,
        depth: Dim,
        block: Dim,
    ) -> None:
        """Adds one block's product to a tile of results. `right` is given vector by vector."""
        k, width, zero = self.k, self.width, self.k.constant(0, self.dtype, self.width)
        sums = [[k.variable(zero) for _ in right] for _ in range(height)]
        with k.loop(0, depth, "step") as step:
            vectors = [k.load(buffer, at + step * stride, width) for buffer, at, stride in right]
            for row, chains in enumerate(sums):
                factor = k.broadcast(k.load(left[0], left[1] + row * left[2] + step), width)
                for chain, vector in zip(chains, vectors, strict=True):
                    chain.value = k.fma(factor, vector, chain.value)
        buffer, first, stride = result
        places = {
            first + row * stride + n * width: chain
            for row, chains in enumerate(sums)
            for n, chain in enumerate(chains)
        }
        if block != 0:
            with self.kernel.provided(block - 1):
                for at, chain in places.items():
                    chain.value = k.load(buffer, at, width) + chain.value
        for at, chain in places.items():
            k.store(buffer, at, chain.value)

    def _score(self) -> None:
        k, width, columns = self.k, self.width, self.wide * self.width
        with k.loop(0, dims.ceil_div(self.count, columns), "panel") as panel:
            key = panel * columns
            # Up to half a panel of keys is better taken a vector at a time.
            left = dims.ceil_div(self.count - key, width)
            whole = k.index(left) > self.wide // 2
            vectors = k.bind(k.select(whole, self.wide, k.index(left)), "vectors")
            with self.kernel.provided(-self.nth), k.loop(0, vectors, "vector") as vector:
                self._pack_keys(key, vector * width)
            rest = self.count % columns
            if rest == 0 or (isinstance(rest, int) and rest > self.wide // 2 * width):
                self._score_tiles(key, 0, self.wide)
            else:
                with k.when(whole):
                    self._score_tiles(key, 0, self.wide)
                with k.otherwise(), k.loop(0, vectors, "vector") as vector:
                    self._score_tiles(key, vector * width, 1)
            with self.kernel.provided(self.count - key - columns):
                self._scale(key, self.wide, None)
        with k.loop(self.count // columns * self.wide, self.padded // width, "vector") as vector:
            self._scale(vector * width, 1, self.count - vector * width)

    def _pack_keys(self, key: Dim, offset: Dim) -> None:
        """Packs one vector of the panel that starts at `key`."""
        first, tile = key + offset, replace(self.mixing, vectors=1)
        whole = self.count % (self.wide * self.width) == 0

        def index(step: Dim, n: Dim) -> indices.Index:
            return *self.head, first + n, step

        shape = self.depth, self.width if whole else self.count - first
        start = (self.keeps * key + offset) * self.steps
        panels.pack(self.kernel, tile, self.keys, index, shape, self.packed_keys, start)

    def _score_tiles(self, key: Dim, offset: Dim, vectors: int) -> None:
        width, start = self.width, self.keeps * key + offset

        def tile(top: Dim, height: int) -> None:
            with each_block(self.k, self.depth, CONTRACTION_BLOCK) as (block, length):
                step = block * CONTRACTION_BLOCK
                left = self.strip, top * self.steps + step, self.steps
                right = [
                    (self.packed_keys, (start + n * width) * self.steps + step * width, width)
                    for n in range(vectors)
                ]
                result = self.scores, top * self.stride + key + offset, self.stride
                self._multiply(left, right, result, height, length, block)

        self._each_tile(vectors, tile)

    def _scale(self, key: Dim, vectors: int, count: Dim | None) -> None:
        """Makes products scores, of which those past `count` are -inf, and notes the largest."""
        k, width, scale = self.k, self.width, float(self.node["scale"])
        site = self.kernel.site(width, count)
        with k.loop(0, self.height, "row") as row:
            most = k.load(self.per_row, row * width, width)
            for first in (key + n * width for n in range(vectors)):
                score = k.load(self.scores, row * self.stride + first, width, site.mask) * scale
                for bias in self.bias:
                    score += site.read(bias, (*self.head, self.top + row, first + site.lane))
                score = score if site.mask is None else k.select(site.mask, score, -math.inf)
                k.store(self.scores, row * self.stride + first, score)
                most = greater(most, score)
            k.store(self.per_row, row * width, most)

    def _weigh(self) -> None:
        """Turns scores into exponentials, and leaves the reciprocal of each row's sum."""
        k, scores, per_row, width = self.k, self.scores, self.per_row, self.width
        # Each stage has a loop of its own, so that one row's last steps overlap the next's first.
        with k.loop(0, self.height, "row") as row:
            lanes = k.load(per_row, row * width, width)
            k.store(per_row, row * width, across(k, [lanes], greater))
        with k.loop(0, self.height, "row") as row:
            most = k.load(per_row, row * width)

            def weight(site: Site, first: Dim) -> Expr:
                at = row * self.stride + first
                value = elementary.flushed_exp(k, k.load(scores, at, width) - most)
                k.store(scores, at, value)
                return value

            with self.kernel.provided(self.spare):
                self._fetch_ahead(self.top + row)
            lanes = fold_lanes(self.kernel, self.padded, self.dtype, width, 0, Expr.__add__, weight)
            k.store(per_row, row * width, lanes)
        with k.loop(0, self.height, "row") as row:
            total = across(k, [k.load(per_row, row * width, width)], Expr.__add__)
            k.store(per_row, row * width, 1 / k.select(total < 1, 1.0, total))
            if self.node["forgives"]:
                with k.when(total.differs(total)):
                    k.store(per_row, row * width, k.constant(1, self.dtype))
                    with k.loop(0, self.count) as n:
                        k.store(scores, row * self.stride + n, k.constant(0, self.dtype))

    def _fetch_ahead(self, row: Dim) -> None:
        """Asks for a query's result, and for the next head's operands in that row."""
        kernel, line = self.kernel, CACHE_LINE // self.dtype.size
        with self.k.loop(0, dims.ceil_div(self.depth, line), "line") as n:
            index = destination(kernel.group, (*self.head, row, n * line))
            offset = indices.flatten(index, kernel.group.output.shape)
            self.k.prefetch(kernel.output, offset, soon=False)
            for operand in (self.q, self.keys, self.values):
                stored, offset = locate(operand, (*self.next_head, row, n * line))
                if stored in kernel.buffers:
                    self.k.prefetch(kernel.buffers[stored], offset, soon=False)

    def _mix(self) -> None:
        k, width, shape = self.k, self.width, self.mixing
        with k.loop(0, self.panels, "panel") as panel:
            column = panel * shape.columns
            with each_block(k, self.count, CONTRACTION_BLOCK) as (block, length):
                key = block * CONTRACTION_BLOCK
                start = self.keeps * (panel * self.padded + key) * shape.columns
                with self.kernel.provided(-self.nth), k.loop(0, length, "key") as step:
                    for n in range(0, shape.columns, width):
                        left = (
                            None if self.columns % shape.columns == 0 else self.columns - column - n
                        )
                        site = self.kernel.site(width, left)
                        at = (*self.head, key + step, column + n + site.lane)
                        value = k.broadcast(site.read(self.values, at), width)
                        k.store(self.packed_values, start + step * shape.columns + n, value)

                def tile(top: Dim, height: int) -> None:
                    left = self.scores, top * self.stride + key, self.stride
                    right = [
                        (self.packed_values, start + n * width, shape.columns)
                        for n in range(shape.vectors)
                    ]
                    result = self.totals, top * shape.columns, shape.columns
                    self._multiply(left, right, result, height, length, block)

                self._each_tile(shape.vectors, tile)
            with k.loop(0, self.height, "row") as row:
                reciprocal = k.load(self.per_row, row * width)

                def finish(site: Site, n: Dim) -> None:
                    total = k.load(self.totals, row * shape.columns + n, width) + 0
                    index = (*self.head, self.top + row, column + n + site.lane)
                    site.finish(index, total * reciprocal)

                self.kernel.sweep(0, shape.columns_from(column, self.columns), width, finish)
