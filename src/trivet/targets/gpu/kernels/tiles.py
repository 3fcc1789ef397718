"""Matrix products and convolutions, on tiles that the lanes of a workgroup share.

The lanes form teams, and each team takes one block of the depth at a time. It copies strips of both
operands into shared memory, and each lane multiplies its own few rows by its own few columns. So a
block of a result is one lane's chain of multiply-adds. The chains then meet in shared memory, and
are added in the order of their blocks.
"""

from __future__ import annotations

import itertools
from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.kir.builder import Cell
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Product, multiply_add
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.site import GroupKernel
from trivet.targets.gpu.device import LARGE_WORKGROUPS
from trivet.targets.gpu.kernels import tilings
from trivet.targets.gpu.kernels.strips import Factor, Strip

_FEWEST_COLUMNS = 4
_UNROLLED, _BRIEF = 256, 16
"""The multiply-adds in a turn of the innermost loop. WebGPU's drivers are slow to compile many."""


def objection(query: Query) -> str | None:
    product = _product(query)
    if dims.at_most(product.columns, _FEWEST_COLUMNS - 1) and dims.product(product.batch) != 1:
        return "each matrix has so few columns that lanes are better spent across the matrices"
    return None


def build(query: Query) -> Lowering:
    return _Tile(query).build()


def _product(query: Query) -> Product:
    anchor = query.group.anchor
    assert anchor is not None and isinstance(anchor.op, ops.Contraction)
    return anchor.op.product(anchor)


class _Tile:
    def __init__(self, query: Query) -> None:
        anchor = query.group.anchor
        assert anchor is not None and isinstance(anchor.op, ops.Contraction)
        self.product = product = _product(query)
        self.dtype, dtype = anchor.output.dtype, anchor.op.factor_type(anchor)
        batches, self.rows, self.depth = map(
            dims.product, (product.batch, product.rows, product.depth)
        )
        sizes = batches, self.rows, self.depth, product.columns
        self.tiling = tiling = tilings.best(*sizes, dtype.size, query.isa)
        self.unrolled = _UNROLLED if LARGE_WORKGROUPS in query.isa.features else _BRIEF
        self.kernel = kernel = GroupKernel(query.group, lanes=tiling.lanes)
        self.k = k = kernel.k
        high, wide = tiling.rows.lines, tiling.columns.lines
        number, down, across = k.grid(
            batches, dims.ceil_div(self.rows, high), dims.ceil_div(product.columns, wide)
        )
        self.batch = indices.unflatten(number, product.batch)
        self.top, self.first = down * high, across * wide
        self.team, lane = indices.unflatten(k.lane, (tiling.teams, tiling.team))
        self.shared = k.shared("strips", dtype, tiling.teams * tiling.room)
        self.base = self.team * tiling.room
        left = Factor(
            anchor.inputs[0], product.rows, product.depth, partial(product.left, self.batch)
        )
        right = Factor(
            anchor.inputs[1],
            (product.columns,),
            product.depth,
            lambda line, step: product.right(self.batch, step, *line),
        )
        homes = [(self.shared, self.base + n) for n in (0, tiling.strip(tiling.rows))]
        self.left = Strip(kernel, left, tiling, tiling.rows, self.top, lane, homes[0])
        self.right = Strip(kernel, right, tiling, tiling.columns, self.first, lane, homes[1])
        y, x = indices.unflatten(lane, (tiling.rows.lanes, tiling.columns.lanes))
        self.own = self.left.lines_of(y), self.right.lines_of(x)
        self.count = -(-high * wide // tiling.lanes)
        """Of the tile's results, those that one lane adds up and finishes."""
        self.totals = k.local("totals", self.dtype, self.count)

    def build(self) -> Lowering:
        k, tiling, strips = self.k, self.tiling, (self.left, self.right)
        stride = tiling.teams * CONTRACTION_BLOCK
        for n in range(self.count):
            k.store(self.totals, n, k.constant(0, self.dtype))
        for strip in strips:
            strip.fetch(self.team * CONTRACTION_BLOCK)
        with k.loop(0, dims.ceil_div(self.depth, stride), "round") as number:
            zero = k.constant(0, self.shared.dtype)
            chains = [k.variable(zero) for _ in itertools.product(*self.own)]
            length = dims.minimum(self.depth - number * stride, CONTRACTION_BLOCK)
            with k.loop(0, dims.ceil_div(length, tiling.deep), "turn") as turn:
                for strip in strips:
                    strip.publish()
                k.barrier()
                if not dims.at_most(self.depth, tiling.deep):
                    done = (turn + 1) * tiling.deep
                    others = done // CONTRACTION_BLOCK * (tiling.teams - 1) + self.team
                    coming = number * stride + others * CONTRACTION_BLOCK + done
                    start = k.named(coming // tiling.deep, "strip") * tiling.deep
                    for strip in strips:
                        strip.fetch(start)
                begun = number * stride + self.team * CONTRACTION_BLOCK + turn * tiling.deep
                with self.kernel.provided(self.depth - 1 - begun if tiling.teams > 1 else 0):
                    self._multiply(chains)
                k.barrier()
            self._add_up(chains)
        self._finish()
        return self.kernel.finish()

    def _multiply(self, chains: list[Cell]) -> None:
        rows, columns = self.own
        grain = min(max(self.unrolled // len(chains), tilings.RUN), self.tiling.deep)
        with self.k.loop(0, self.tiling.deep // grain, "steps") as number:
            for step in (number * grain + n for n in range(grain)):
                pairs = itertools.product(
                    self.left.read(rows, step), self.right.read(columns, step)
                )
                for chain, (a, b) in zip(chains, pairs, strict=True):
                    chain.value = multiply_add(a, b, chain.value)

    def _add_up(self, chains: list[Cell]) -> None:
        """The chains take the strips' place."""
        k, tiling = self.k, self.tiling
        for chain, (row, column) in zip(chains, itertools.product(*self.own), strict=True):
            k.store(self.shared, self.base + row * tiling.columns.lines + column, chain.value)
        k.barrier()
        for n in range(self.count):
            total, place = k.load(self.totals, n), dims.minimum(self._place(n), tiling.area - 1)
            for team in range(tiling.teams):
                total += k.load(self.shared, team * tiling.room + place).cast(self.dtype)
            k.store(self.totals, n, total)
        if not dims.at_most(self.depth, tiling.teams * CONTRACTION_BLOCK):
            k.barrier()

    def _place(self, n: Dim) -> Dim:
        return n * self.tiling.lanes + self.k.lane

    def _finish(self) -> None:
        k, kernel, product, tiling = self.k, self.kernel, self.product, self.tiling
        with (
            k.loop(0, self.count, "result") as n,
            kernel.provided(tiling.area - 1 - self._place(n)),
        ):
            down, across = (
                self._place(n) // tiling.columns.lines,
                self._place(n) % tiling.columns.lines,
            )
            row, column = self.top + down, self.first + across
            with (
                kernel.provided(self.rows - 1 - row),
                kernel.provided(product.columns - 1 - column),
            ):
                place = indices.unflatten(k.named(row, "row", below=self.rows), product.rows)
                column = k.named(column, "column", below=product.columns)
                index = product.result(self.batch, place, column)
                kernel.site().finish(index, k.load(self.totals, n))
