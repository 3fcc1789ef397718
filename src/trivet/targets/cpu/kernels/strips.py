"""Walks a sliding window down strips of an image, with the rows that it covers kept in a ring.

Each input row is copied into the ring once, padded and aligned, and stays in L1 while it is
needed. So one small loop serves borders and interior, whatever views lead to the operand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Node, Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.ops.views import locate
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS, each_row
from trivet.targets.generic.site import GroupKernel, Site, destination

_PIXELS = 8
"""In a register tile: as many chains as keep two pipelines of four cycles full."""
_STRIP = 16
_BAND = 16
"""The most rows of a strip in one task, which starts by filling its ring."""
_RING = 20 << 10
"""The bytes of L1 that a ring may take."""


@dataclass(frozen=True)
class Axis:
    """A window's way along one axis.

    Outputs that lie `phases` apart share their inputs, and to them the window is not dilated: the
    `n`th of a phase takes that phase's inputs from `n * step` on.
    """

    outputs: Dim
    taps: int
    stride: int
    dilation: int

    @property
    def spacing(self) -> int:
        return self.stride if self.taps == 1 else self.dilation

    @property
    def phases(self) -> int:
        return self.spacing // math.gcd(self.stride, self.spacing)

    @property
    def step(self) -> int:
        return self.stride // math.gcd(self.stride, self.spacing)

    @property
    def longest(self) -> Dim:
        """The outputs of phase 0."""
        return dims.ceil_div(self.outputs, self.phases)

    def inputs(self, outputs: Dim) -> Dim:
        return (outputs - 1) * self.step + self.taps


def axes_of(anchor: Node) -> list[Axis]:
    """Of a convolution or a pool: all but the channels."""
    if anchor.op is ops.reduce_window:
        sliding = [anchor[name][:-1] for name in ("window", "strides", "dilations")]
    else:
        taps = anchor.inputs[1].shape[:-2]
        sliding = [(1, *spatial) for spatial in (taps, anchor["strides"], anchor["dilations"])]
    return [Axis(*axis) for axis in zip(anchor.output.shape[:-1], *sliding, strict=True)]


@dataclass(frozen=True)
class _Run:
    """`count` outputs of one phase of an axis, from the one at `first` on."""

    axis: Axis
    first: Dim
    count: Dim

    def output(self, n: Dim) -> Dim:
        return self.first + n * self.axis.phases

    def input(self, n: Dim) -> Dim:
        return self.first * self.axis.stride + n * self.axis.spacing


class Strips:
    """A task is a band of rows of one strip, for a chunk of vectors of channels.

    The channels come in groups, of `inner` inputs and `outer` outputs. A vector holds whole groups.
    """

    def __init__(
        self, kernel: GroupKernel, width: int, held: DType, inner: int, outer: int
    ) -> None:
        assert kernel.group.anchor is not None
        anchor = kernel.group.anchor
        self.kernel, self.k, self.width = kernel, kernel.k, width
        self.x, self.inner, self.outer = anchor.inputs[0], inner, outer
        *self.planes, self.down, self.across = axes_of(anchor)
        self.row_taps = tuple(axis.taps for axis in (*self.planes, self.down))
        self.groups, self.together = anchor.output.shape[-1] // outer, width // max(inner, outer)
        self.vectors = dims.ceil_div(self.groups, self.together)
        self.pixels, self.strip = _tiling(self.across.longest)
        self.columns = (self.strip - 1) * self.across.step + self.across.taps
        ring = math.prod(self.row_taps) * self.columns * width
        most = max(_RING // (ring * held.size), 1)
        self.chunk = _even_share(self.vectors, most) if isinstance(self.vectors, int) else most
        self.ring = self.k.local("ring", held, self.chunk * ring)

    @contextmanager
    def each_task(self) -> Iterator[None]:
        k, down, across = self.k, self.down, self.across
        band = _even_share(down.longest, _BAND)
        tasks = (
            *(axis.outputs for axis in self.planes),
            *(dims.ceil_div(down.longest, band), down.phases),
            *(dims.ceil_div(across.longest, self.strip), across.phases),
            dims.ceil_div(self.vectors, self.chunk),
        )
        work = band * dims.minimum(across.longest, self.strip) * self.chunk * self.width
        several = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS // 2, work * self.inner), 1)
        (share,) = k.grid(dims.ceil_div(dims.product(tasks), several))
        with each_row(k, tasks, share, several) as (*self.plane, y, y_phase, x, x_phase, chunk):
            self.rows = self._run(down, y, y_phase, band)
            self.line = self._run(across, x, x_phase, self.strip)
            self.first, self.count = chunk * self.chunk, self.chunk
            if self.vectors % self.chunk != 0:
                self.count = k.named(dims.minimum(self.vectors - self.first, self.chunk), "vectors")
            with self.kernel.provided(self.line.count - 1 if across.phases > 1 else 0):
                yield

    def each_vector(self, per_group: int, body: Callable[[Site, Dim, Dim], None]) -> None:
        """Calls `body(site, vector, first channel)` over the chunk, for inputs or for outputs."""
        kernel, lanes = self.kernel, self.together * per_group
        whole, rest = self.count, self.groups % self.together * per_group
        if rest != 0:
            left = self.groups // self.together - self.first
            whole = self.k.named(dims.minimum(left, self.chunk), "whole")
        if not dims.at_most(self.groups + 1, self.together):
            with self.k.loop(0, whole, "vector") as vector:
                body(kernel.site(self.width, lanes), vector, (self.first + vector) * lanes)
        if rest != 0:
            with kernel.provided(self.count - whole - 1):
                body(kernel.site(self.width, rest), whole, self.groups * per_group - rest)

    def place(self, column: Dim, vector: Dim) -> Dim:
        """Of a vector in a row of the ring, or of results."""
        return (column * self.chunk + vector) * self.width

    def slot(self, row: Dim, taps: Index) -> Dim:
        """Where in the ring the input row starts that an output row takes at these taps."""
        turn = (row * self.down.step + taps[-1]) % self.down.taps
        number = indices.flatten((*taps[:-1], turn), self.row_taps)
        return self.place(self.k.named(number, "slot") * self.columns, 0)

    def result(self, row: Dim, pixel: Dim, channel: Dim) -> Index:
        return *self.plane, self.rows.output(row), self.line.output(pixel), channel

    def stage(self, row: Dim, enter: Callable[[Expr], Expr]) -> None:
        """Brings in the input rows that the output row before did not need, through `enter`."""
        k, (source, fill) = self.k, self._unpadded()
        margin = k.constant(0, self.x.dtype) if fill is None else self.kernel.site().read(fill, ())
        margin = k.broadcast(enter(margin), self.width)
        kept = dims.minimum(row, 1) * max(self.down.taps - self.down.step, 0)
        with ExitStack() as loops:
            taps = [loops.enter_context(k.loop(0, axis.taps, "tap")) for axis in self.planes]
            taps.append(loops.enter_context(k.loop(kept, self.down.taps, "tap")))
            slot, (start, stop) = self.slot(row, tuple(taps)), self._existing(row, taps)
            with k.loop(start, stop, "column") as column:

                def copy(site: Site, vector: Dim, channel: Dim) -> None:
                    x = site.read(source, (*self._source(row, taps, column), channel + site.lane))
                    at = slot + self.place(column, vector)
                    k.store(self.ring, at, k.broadcast(enter(x), self.width))

                self.each_vector(self.inner, copy)
            reach = self.across.inputs(dims.round_up(self.line.count, self.pixels))
            for begin, end in ((0, start), (stop, reach)):
                with k.loop(begin * self.chunk, end * self.chunk, "margin") as vector:
                    k.store(self.ring, slot + vector * self.width, margin)

    def fetch_ahead(self, row: Dim, pixel: Dim, vector: Dim) -> None:
        """Asks for the memory that a tile's inputs in the next row, and its results, lie in."""
        k, kernel, down, step = self.k, self.kernel, self.down, self.across.step
        group, source = (self.first + vector) * self.together, self._unpadded()[0]
        with k.loop(pixel, pixel + self.pixels, "ahead") as ahead:
            index = destination(kernel.group, self.result(row, ahead, group * self.outer))
            k.prefetch(kernel.output, indices.flatten(index, kernel.group.output.shape), soon=False)
            for tap in range(max(down.taps - min(down.step, 2), 0), down.taps):
                for column in range(min(step, 2)):
                    taps = (*(n - 1 for n in self.row_taps[:-1]), tap)
                    at = self._source(row + 1, taps, ahead * step + column + self.across.taps // 2)
                    stored, offset = locate(source, (*at, group * self.inner))
                    if stored in kernel.buffers:
                        k.prefetch(kernel.buffers[stored], offset, soon=False)

    def _run(self, axis: Axis, part: Dim, phase: Dim, size: Dim) -> _Run:
        first = self.k.named(part * size * axis.phases + phase, "first")
        left = dims.ceil_div(axis.outputs - first, axis.phases)
        return _Run(axis, first, self.k.named(dims.minimum(left, size), "count"))

    def _pad(self) -> Node | None:
        pad = self.x.made_by(ops.pad)
        return pad if pad and pad["before"][-1] == pad["after"][-1] == 0 else None

    def _unpadded(self) -> tuple[Value, Value | None]:
        """What is read, and what fills the margins around it."""
        return (pad.inputs[0], pad.inputs[1]) if (pad := self._pad()) else (self.x, None)

    def _source(self, row: Dim, taps: Index | list[Dim], column: Dim) -> Index:
        """The unpadded pixel that belongs in a column of the ring."""
        planes = zip(self.planes, self.plane, taps, strict=False)
        padded = [_Run(axis, at, 1).input(tap) for axis, at, tap in planes]
        padded += [self.rows.input(row * self.down.step + taps[-1]), self.line.input(column)]
        before = pad["before"] if (pad := self._pad()) else [0] * len(padded)
        return tuple(at - margin for at, margin in zip(padded, before, strict=False))

    def _existing(self, row: Dim, taps: list[Dim]) -> tuple[Dim, Dim]:
        """The range of a row's columns that are needed and are not padding."""
        k, shape, spacing = self.k, self._unpadded()[0].shape, self.across.spacing
        *above, origin = self._source(row, taps, 0)
        needed = self.across.inputs(self.line.count)
        start = dims.minimum(dims.maximum(dims.ceil_div(-origin, spacing), 0), needed)
        stop = dims.minimum(dims.ceil_div(shape[-2] - origin, spacing), needed)
        start = k.named(start, "start")
        end = k.apply("max", k.index(stop), k.index(start))
        for at, extent, padded in zip(above, shape, self.x.shape, strict=False):
            if extent != padded:
                inside = (k.index(at) >= 0) & (k.index(at) < k.index(extent))
                end = k.select(inside, end, k.index(start))
        return start, k.bind(end, "stop")


def _even_share(total: Dim, most: int) -> Dim:
    """The size of the fewest equal parts that are no larger than `most`."""
    return dims.maximum(dims.ceil_div(total, dims.ceil_div(total, most)), 1)


def _tiling(length: Dim) -> tuple[int, int]:
    """The pixels in a register tile and in a strip."""
    if not isinstance(length, int) or not length:
        return _PIXELS, _STRIP
    strip = math.ceil(length / math.ceil(length / _STRIP))
    tiles = math.ceil(strip / _PIXELS)
    return math.ceil(strip / tiles), math.ceil(strip / tiles) * tiles
