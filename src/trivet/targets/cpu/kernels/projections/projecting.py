"""What both kinds of weights share: a workgroup's rows and panels, fetching, and the epilogue."""

from __future__ import annotations

from collections.abc import Callable

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import f32, i64
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.ops.matrices import PANEL
from trivet.ops.projections import projection
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import stored
from trivet.targets.cpu.kernels.factors import Form
from trivet.targets.cpu.kernels.tiles import Tile, cover_rows, fetch_result
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel, Site

_MOST_ROWS = 8
"""Of a tile. Each may need a general register."""
NEAR = 2048
"""How many bytes ahead a lone tile fetches in each panel."""
FEW_TILES = 3
"""Up to so many each widen their own weights."""


class Projecting:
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
        self.most_tiles = max(unit.cache // 2 // (each * high), FEW_TILES + 1)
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
        top = number * self.tile.rows
        with self.k.loop(0, dims.minimum(self.height - top, self.tile.rows), "row") as r:
            fetch_result(self.kernel, self.tile, (*self.row(top + r), column))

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
