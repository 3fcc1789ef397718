"""Bands: the rows of a contraction that one workgroup takes, and where their factors lie.

A direct band reads its left operand where it is. A staged band first copies the window that its
rows need into scratch, and so takes padding, any view or prologue, and any form of factor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from trivet import ops
from trivet.ir import dims, dtypes, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Role, Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.ops.contractions import Product
from trivet.ops.views import beneath, locate
from trivet.passes.operands import FEW_CHANNELS
from trivet.targets.cpu.kernels.boxes import MOST_ROWS, box_axes
from trivet.targets.cpu.kernels.factors import Form
from trivet.targets.cpu.kernels.tiles import Stream, Tile
from trivet.targets.generic.site import GroupKernel, Site

_MOST_STREAMS = 3


Reader = Callable[[Dim, Dim], Expr]
"""A row's word at a step along a run of the depth, given the run's number."""


def lies_ready(product: Product, left: Value, form: Form) -> bool:
    """Whether the left operand is in memory, in that form, and evenly spaced both ways."""
    (row,) = indices.coordinates((dims.product(product.rows),), "row")
    (step,) = indices.coordinates((dims.product(product.depth),), "step")
    batch = indices.coordinates(product.batch, "batch")
    index = product.left(
        batch, indices.unflatten(row, product.rows), indices.unflatten(step, product.depth)
    )
    source, offset = locate(left, index)
    spaced = all(dims.slope(offset, axis) is not None for axis in (row, step))
    return spaced and source.node is None and left.dtype is form.left and not form.dot


class DirectBand:
    """A range of rows, each a whole number of tiles."""

    runs: Dim = 1
    spare_rows = False

    def __init__(
        self, kernel: GroupKernel, product: Product, left: Value, tile: Tile, tiles: Dim
    ) -> None:
        self._kernel, self._product, self._left = kernel, product, left
        self._tile, self._tiles = tile, tiles
        self.total, self.run = dims.product(product.rows), dims.product(product.depth)
        self.factors = self.run
        self.count = dims.ceil_div(dims.ceil_div(self.total, tile.rows), tiles)
        self.most_rows = dims.minimum(self.total, MOST_ROWS)

    def enter(self, batch: Index, number: Dim) -> Dim:
        """Begins a band, and gives its height."""
        k, rows = self._kernel.k, self._tile.rows
        self._batch, self._first = batch, k.named(number * self._tiles, "first_tile") * rows
        return k.named(dims.minimum(self._tiles * rows, self.total - self._first), "height")

    def row(self, n: Dim) -> Index:
        return indices.unflatten(self._first + n, self._product.rows)

    def reader(self, n: Dim) -> Reader:
        return lambda run, step: self._kernel.site().read(self._left, self._index(n, step))

    def locate(self, n: Dim, step: Dim) -> tuple[Value, Dim]:
        return locate(self._left, self._index(n, step))

    def _index(self, n: Dim, step: Dim) -> Index:
        depth = indices.unflatten(step, self._product.depth)
        return self._product.left(self._batch, self.row(n), depth)


class StagedBand:
    """A box of at most `most_rows` rows, with a table of where each one's factors start."""

    def __init__(
        self, kernel: GroupKernel, product: Product, left: Value, tile: Tile, most_rows: Dim
    ) -> None:
        self._kernel, self._product, self._left, self._tile = kernel, product, left, tile
        self._channels, form, k = product.depth[-1], tile.form, kernel.k
        self._axes = box_axes(product, most_rows)
        self._counts = [dims.ceil_div(axis.rows, axis.box) for axis in self._axes]
        self.count = dims.product(self._counts)
        self.total = dims.product(axis.box for axis in self._axes)
        self.most_rows = dims.minimum(self.total, MOST_ROWS)
        self.spare_rows = any(axis.rows % axis.box != 0 for axis in self._axes)
        self.spare_rows |= not isinstance(self.total, int)
        # Along the last axis, neighbouring taps and their channels are one run of factors.
        self._taps = [window.taps for window in product.windows]
        self.factors = self._channels
        if self._axes and self._axes[-1].position(0, 1) == 1 and not self._axes[-1].apart:
            self.factors, self._taps[-1] = self.factors * self._taps[-1], 1
        self.runs, self.run = dims.product(self._taps), dims.ceil_div(self.factors, form.pack)
        self._width = tile.width * form.pack if left.node is None else tile.width
        spans = [axis.span(axis.box) for axis in self._axes]
        slack = FEW_CHANNELS * self._width + form.pack
        self._window = k.local("window", form.left, dims.product(spans) * self._channels + slack)
        self._starts = k.local("starts", dtypes.i64, self.most_rows + tile.rows)
        self._numbers = k.local("numbers", dtypes.i64, self.most_rows + tile.rows)

    def enter(self, batch: Index, number: Dim) -> Dim:
        """Begins a band, and gives its height."""
        k = self._kernel.k
        self._axes = [replace(axis, box=k.named(axis.box, "box")) for axis in self._axes]
        spans = [axis.span(axis.box) for axis in self._axes]
        self._pitches = [
            k.named(dims.product(spans[after:]), "pitch") * self._channels
            for after in range(1, len(spans) + 1)
        ]
        self._batch, grid = batch, [k.named(count, "count") for count in self._counts]
        firsts, self._next = (
            [k.named(n * axis.box, "first") for n, axis in zip(place, self._axes, strict=True)]
            for place in (indices.unflatten(number, grid), indices.unflatten(number + 1, grid))
        )
        counts = [
            a.box if a.rows % a.box == 0 else k.named(dims.minimum(a.box, a.rows - first), "rows")
            for a, first in zip(self._axes, firsts, strict=True)
        ]
        self._stage(batch, firsts, counts)
        return self._tabulate(firsts, counts)

    def row(self, n: Dim) -> Index:
        k, rows = self._kernel.k, self._product.rows
        number = k.bind(k.load(self._numbers, n), "number", 0, dims.product(rows) - 1)
        return indices.unflatten(number, rows)

    def reader(self, n: Dim) -> Reader:
        form, factors = self._tile.form, self.pixels(n)
        return lambda run, step: self._kernel.k.regroup(
            factors(indices.unflatten(run, self._taps), step * form.pack, form.pack), form.word
        )

    def pixels(self, n: Dim) -> Callable[[Index, Dim, int], Expr]:
        """Reads so many of a row's factors, given a tap along each axis and the first channel."""
        k, origin = self._kernel.k, [0] * len(self._axes)
        start = k.bind(k.load(self._starts, n), "start")
        return lambda tap, channel, width: k.load(
            self._window, start + self._offset(origin, tap) + channel, width
        )

    def next_window(self, part: Dim, parts: Dim, steps: Dim) -> list[Stream]:
        """One of so many parts of what the next band will stage, spread over so many steps."""
        if self.count == 1 or len(self._axes) < 2 or any(axis.apart for axis in self._axes):
            return []
        k, (*_, down, across) = self._kernel.k, self._axes
        lines = down.span(down.box) if len(self._axes) > 2 else 1
        each = k.named(dims.maximum(dims.floor_div(parts, lines), 1), "each")
        pixels = k.named(dims.ceil_div(across.span(across.box), each), "pixels")
        *corner, top, left = (
            axis.window.pixel(first, 0) for axis, first in zip(self._axes, self._next, strict=True)
        )
        along, streams = dims.Symbol("along"), {}
        pixel = *corner, top + dims.floor_div(part, each), along
        planes = self._channels if dims.at_most(self._channels, FEW_CHANNELS) else 1
        for channel in range(int(dims.bounds(planes)[0])):
            index = self._product.source(self._batch, pixel, channel)
            for source, offset in _sources(self._left, index):
                pitch = dims.slope(offset, along)
                if isinstance(pitch, int) and pitch > 0 and (pitch == 1 or not channel):
                    start = dims.substitute(offset, {along: left + part % each * pixels})
                    streams[source, channel] = Stream(
                        self._kernel.buffers[source], start, dims.ceil_div(pixels * pitch, steps)
                    )
        return list(streams.values())[:_MOST_STREAMS]

    def _offset(self, row: Index | list[int], tap: Index | list[int]) -> Dim:
        terms = zip(self._axes, row, tap, self._pitches, strict=True)
        return dims.total(axis.position(r, t) * pitch for axis, r, t, pitch in terms)

    def _tabulate(self, firsts: list[Dim], counts: list[Dim]) -> Dim:
        k = self._kernel.k
        with ExitStack() as loops:
            row = tuple(loops.enter_context(k.loop(0, count, "row")) for count in counts)
            n = indices.flatten(row, counts)
            whole = [first + r for first, r in zip(firsts, row, strict=True)]
            k.store(self._starts, n, k.index(self._offset(row, [0] * len(row))))
            k.store(self._numbers, n, k.index(indices.flatten(whole, self._product.rows)))
        height = k.named(dims.product(counts), "height")
        for table in (self._starts, self._numbers) if self.spare_rows else ():
            last = k.load(table, height - 1)
            with k.loop(0, self._tile.rows, "spare") as spare:
                k.store(table, height + spare, last)
        return height

    def _stage(self, batch: Index, firsts: list[Dim], counts: list[Dim]) -> None:
        """Fills the window in the order of memory, so that a store may run past its own place."""
        k, form = self._kernel.k, self._tile.form
        long = [n for n, a in enumerate(self._axes) if a.span(a.box) != 1]
        last = long[-1] if long else len(self._axes)
        pixel: list[Dim] = []
        offset: Dim = 0
        length: Dim = 1
        stride: Dim = 1
        with ExitStack() as loops:
            for n, (axis, first, count) in enumerate(zip(self._axes, firsts, counts, strict=True)):
                tap = loops.enter_context(k.loop(0, axis.window.taps if axis.apart else 1, "tap"))
                extent, step = (count, axis.window.stride) if axis.apart else (axis.span(count), 1)
                along = 0 if n == last else loops.enter_context(k.loop(0, extent, "line"))
                pixel.append(axis.window.pixel(first, tap) + along * step)
                offset += (tap * axis.box + along) * self._pitches[n]
                length, stride = (extent, step) if n == last else (length, stride)

            def index(along: Dim, channel: Dim) -> Index:
                moved = [at + along * stride * (n == last) for n, at in enumerate(pixel)]
                return self._product.source(batch, tuple(moved), channel)

            copy = self._copy_planes if self._in_planes(index) else self._copy_pixels
            copy(index, length, offset)
            if self.factors % form.pack != 0:  # the rest of a last word, which meets weights of 0
                filler = k.constant(0, form.left, form.pack)
                k.store(self._window, offset + length * self._channels, filler)

    def _in_planes(self, index: Callable[[Dim, Dim], Index]) -> bool:
        if not isinstance(self._channels, int) or not 0 < self._channels <= FEW_CHANNELS:
            return False
        probe, along = GroupKernel(self._kernel.group), dims.Symbol("along")
        channel = dims.Symbol("channel", 0, self._channels - 1)
        probe.site().read(self._left, index(along, channel))
        return all(dims.slope(access, along) in (-1, 0, 1) for access in probe.accesses)

    def _copy_pixels(self, index: Callable[[Dim, Dim], Index], length: Dim, offset: Dim) -> None:
        k, channels, width = self._kernel.k, self._channels, self._width
        while width > FEW_CHANNELS and dims.at_most(channels, width // 2):
            width //= 2
        with k.loop(0, length, "pixel") as along:

            def copy(site: Site, first: Dim) -> None:
                factors = self._factors(site, index(along, first + site.lane))
                k.store(self._window, offset + along * channels + first, factors)

            self._kernel.sweep(0, channels, width, copy)

    def _copy_planes(self, index: Callable[[Dim, Dim], Index], length: Dim, offset: Dim) -> None:
        k, channels, width = self._kernel.k, self._channels, self._tile.width
        assert isinstance(channels, int)
        with k.loop(0, dims.ceil_div(length, width), "vector") as vector:
            first = vector * width
            site = self._kernel.site(width, length - first)
            planes = [self._factors(site, index(first + site.lane, c)) for c in range(channels)]
            a, b, c, d = planes + planes[-1:] * (FEW_CHANNELS - channels)
            halves = k.shuffle(a, b, range(2 * width)), k.shuffle(c, d, range(2 * width))
            picks = [plane * width + n for n in range(width) for plane in range(channels)]
            k.store(self._window, offset + first * channels, k.shuffle(*halves, picks))

    def _factors(self, site: Site, index: Index) -> Expr:
        form = self._tile.form
        factors = site.read(self._left, index).cast(form.left)
        if form.excess(self._left.dtype):
            factors = (factors.bitcast(dtypes.u8) ^ 0x80).bitcast(form.left)
        return site.k.broadcast(factors, site.width)


def _sources(value: Value, index: Index) -> Iterator[tuple[Value, Dim]]:
    """The group's inputs that a pixel may come from, and where it lies in each."""
    value, index = beneath(value, index)
    if (node := value.node) is None:
        if value.literal is None:
            yield value, indices.flatten(index, value.shape)
    elif node.op is ops.pad:
        inner = tuple(i - before for i, before in zip(index, node["before"], strict=True))
        yield from _sources(node.inputs[0], inner)
    elif node.op is ops.concat or node.op.role is Role.ELEMENTWISE:
        for operand in dict.fromkeys(node.inputs):
            yield from _sources(operand, index)
