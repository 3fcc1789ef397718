"""Depthwise convolutions, those of small groups, and pools: in vectors across the channels.

A register tile is a few neighbouring pixels of one vector of channels. Each input vector that it
loads serves all of those pixels whose window covers it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Node
from trivet.ir.indices import Index
from trivet.kir.builder import Cell
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import multiply_add
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.extremes import Joining
from trivet.targets.cpu.kernels.strips import Strips, axes_of
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.site import GroupKernel, Site

_UNROLLED = 12
"""Up to this many steps of the depth are spelled out, if they make a whole row of the window."""
_FEWEST_CHANNELS = 4


def objection(unit: VectorUnit, query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    pools = anchor.op is ops.reduce_window
    if anchor.inputs[0].rank < 3:
        return "there are not both rows and channels"
    window = anchor["window"] if pools else anchor.inputs[1].shape
    if dims.symbols(*window) or 0 in window:
        return "the window is empty, or its size is free"
    return _against_pool(anchor) if pools else _against_convolution(unit, anchor)


def _against_pool(anchor: Node) -> str | None:
    if anchor["window"][-1] != 1 or anchor["strides"][-1] != 1:
        return "the window moves along the last axis"
    if dims.at_most(anchor.output.shape[-1], _FEWEST_CHANNELS - 1):
        return f"there are fewer than {_FEWEST_CHANNELS} channels"
    if all(axis.taps <= axis.step or axis.longest == 1 for axis in axes_of(anchor)[-2:]):
        return "windows do not overlap, so a copy of the rows would not pay"
    return None


def _against_convolution(unit: VectorUnit, anchor: Node) -> str | None:
    w, groups = anchor.inputs[1], anchor["groups"]
    *taps, inner, outputs = w.shape
    if groups == 1 or not dims.at_most(
        2 * dims.maximum(inner, outputs // groups), unit.width(w.dtype)
    ):
        return "a vector would not hold two groups"
    if inner != 1 and not dims.at_most(dims.product(taps) * inner, CONTRACTION_BLOCK):
        return "a block of the depth would end among a group's channels"
    return None


def build(unit: VectorUnit, query: Query) -> Lowering:
    anchor, kernel = query.group.anchor, GroupKernel(query.group)
    assert anchor is not None
    kind = _Pool if anchor.op is ops.reduce_window else _Convolution
    return kind(kernel, anchor, unit.width(anchor.inputs[0].dtype)).build()


class _Stencil:
    """Chains start at `start`, and take the steps of the depth in blocks of `block`."""

    start: Expr
    block: int

    def __init__(self, strips: Strips, summed: DType) -> None:
        self.strips, self.k, self.width = strips, strips.k, strips.width
        self.window = (*strips.row_taps, strips.across.taps)
        self.depth = math.prod(self.window) * strips.inner
        self.totals = self.k.local("totals", summed, strips.place(strips.strip, 0))

    def prepare(self) -> None:
        """Starts a task."""

    def enter(self, x: Expr) -> Expr:
        return x.cast(self.start.dtype)

    def take(self, takers: list[tuple[Cell, Dim]], x: Expr, vector: Dim) -> None:
        """Joins an input to some chains, each at a tap of its own."""
        raise NotImplementedError

    def leave(self, total: Expr) -> Expr:
        raise NotImplementedError

    def build(self) -> Lowering:
        k, strips = self.k, self.strips
        with strips.each_task():
            self.prepare()
            with k.loop(0, strips.rows.count, "row") as row:
                strips.stage(row, self.enter)
                with k.loop(0, dims.ceil_div(strips.line.count, strips.pixels), "tile") as tile:
                    with k.loop(0, strips.count, "vector") as vector:
                        strips.fetch_ahead(row, tile * strips.pixels, vector)
                        self._tile(row, tile * strips.pixels, vector)
                self._finish(row)
        return strips.kernel.finish()

    def _tile(self, row: Dim, pixel: Dim, vector: Dim) -> None:
        k, strips, step = self.k, self.strips, self.strips.across.step
        with each_block(k, self.depth, self.block) as (block, length):
            chains = [k.variable(self.start) for _ in range(strips.pixels)]
            with self._taps(row, block, length) as (slot, taps, count):
                first = indices.flatten(taps, self.window)
                for column in range((strips.pixels - 1) * step + count):
                    nth = [(chain, column - n * step) for n, chain in enumerate(chains)]
                    if takers := [(chain, first + tap) for chain, tap in nth if 0 <= tap < count]:
                        at = slot + strips.place(pixel * step + taps[-1] + column, vector)
                        self.take(takers, k.load(strips.ring, at, self.width), vector)
            for n, chain in enumerate(chains):
                at, total = strips.place(pixel + n, vector), chain.value.cast(self.totals.dtype)
                if self.depth > self.block:
                    so_far = k.variable(total)
                    with k.when(k.index(block) > 0):
                        so_far.value = k.load(self.totals, at, self.width) + total
                    total = so_far.value
                k.store(self.totals, at, total)

    @contextmanager
    def _taps(self, row: Dim, block: Dim, length: Dim) -> Iterator[tuple[Dim, Index, int]]:
        """Loops over a block, giving a row of the ring, a tap, and how many to take from there."""
        k, strips, (*above, across) = self.k, self.strips, self.window
        with ExitStack() as loops:
            if self.depth > self.block:
                along = block * self.block + loops.enter_context(k.loop(0, length, "tap"))
                taps = indices.unflatten(along, self.window)
                yield strips.slot(row, taps[:-1]), taps, 1
                return
            taps = tuple(loops.enter_context(k.loop(0, size, "tap")) for size in above)
            slot, count = (
                strips.slot(row, taps),
                across if across * strips.inner <= _UNROLLED else 1,
            )
            yield slot, (*taps, loops.enter_context(k.loop(0, across // count, "tap"))), count

    def _finish(self, row: Dim) -> None:
        k, strips = self.k, self.strips
        with k.loop(0, strips.line.count, "pixel") as pixel:

            def finish(site: Site, vector: Dim, channel: Dim) -> None:
                total = k.load(self.totals, strips.place(pixel, vector), self.width)
                site.finish(strips.result(row, pixel, channel + site.lane), self.leave(total))

            strips.each_vector(strips.outer, finish)


class _Convolution(_Stencil):
    def __init__(self, kernel: GroupKernel, anchor: Node, width: int) -> None:
        self.w = w = anchor.inputs[1]
        inner, outer = w.shape[-2], w.shape[-1] // anchor["groups"]
        assert isinstance(inner, int) and isinstance(outer, int)
        assert isinstance(anchor.op, ops.Contraction)
        held = anchor.op.factor_type(anchor)
        super().__init__(Strips(kernel, width, held, inner, outer), anchor.output.dtype)
        self.start, self.block = self.k.constant(0, held, width), CONTRACTION_BLOCK
        self.weights = self.k.local("weights", held, self.strips.chunk * self.depth * width)
        self._weight = cache(lambda at: self.k.load(self.weights, at * width, width))

    def prepare(self) -> None:
        with self.k.loop(0, self.depth, "step") as step:
            depth = indices.unflatten(step, self.w.shape[:-1])

            def copy(site: Site, vector: Dim, channel: Dim) -> None:
                w = self.k.broadcast(site.read(self.w, (*depth, channel + site.lane)), self.width)
                self.k.store(self.weights, (vector * self.depth + step) * self.width, self.enter(w))

            self.strips.each_vector(self.strips.outer, copy)

    def take(self, takers: list[tuple[Cell, Dim]], x: Expr, vector: Dim) -> None:
        inner, outer = self.strips.inner, self.strips.outer
        groups = [min(lane // outer, self.strips.together - 1) for lane in range(self.width)]
        for n in range(inner):
            # Each output's lane gets the `n`th input channel of its group.
            dealt = (
                x if inner == outer == 1 else self.k.shuffle(x, x, [g * inner + n for g in groups])
            )
            for chain, tap in takers:
                weight = self._weight(vector * self.depth + tap * inner + n)
                chain.value = multiply_add(dealt, weight, chain.value)

    def leave(self, total: Expr) -> Expr:
        return total + 0


class _Pool(_Stencil):
    def __init__(self, kernel: GroupKernel, anchor: Node, width: int) -> None:
        self.joining = joining = Joining(anchor["by"], anchor.output.dtype)
        super().__init__(Strips(kernel, width, joining.held, 1, 1), joining.held)
        self.start, self.block = self.k.constant(joining.identity, joining.held, width), self.depth

    def enter(self, x: Expr) -> Expr:
        return self.joining.enter(x)

    def take(self, takers: list[tuple[Cell, Dim]], x: Expr, vector: Dim) -> None:
        for chain, _ in takers:
            chain.value = self.joining.by.join(chain.value, x)

    def leave(self, total: Expr) -> Expr:
        return self.joining.leave(total)
