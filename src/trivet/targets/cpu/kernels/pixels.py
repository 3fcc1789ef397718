"""Convolutions with few output channels, in vectors across the pixels of a row.

A task turns the pixels under one strip of outputs into a plane for each input channel. Every step
of the depth is then a load from a plane, times one weight for each output channel.
"""

from __future__ import annotations

import math

from trivet.ir import dims, dtypes, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Node
from trivet.ir.indices import Index
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.windows import under_window
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.panels import transpose
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS, each_row
from trivet.targets.generic.site import GroupKernel, Site

_CHAINS = 8
"""As many as keep two pipelines of four cycles full."""


def objection(unit: VectorUnit, query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    w, width = anchor.inputs[1], unit.width(dtypes.f32)
    if anchor["groups"] != 1 or w.rank < 3 or w.shape[-1] not in range(1, width // 4 + 1):
        return "the output channels fill more than a quarter of a vector, or are in groups"
    if dims.symbols(*w.shape) or 0 in w.shape or not dims.at_most(width, w.shape[-2]):
        return "the input channels do not fill a vector, or the weights have a free size"
    if anchor["strides"][-1] != 1 or dims.at_most(anchor.output.shape[-2], 2 * width):
        return "a row has few outputs, or they are strided"
    strip, columns = _strip(anchor, width)
    staged = dims.product(w.shape[:-3]) * w.shape[-2] * columns * w.dtype.size
    if not dims.at_most(columns, 2 * strip) or not dims.at_most(staged, unit.cache // 2):
        return "the window is too large for planes to pay"
    return None


def _strip(anchor: Node, width: int) -> tuple[int, Dim]:
    """The outputs in a strip, and the columns of the planes under it."""
    *_, taps, _, outputs = anchor.inputs[1].shape
    assert isinstance(outputs, int)
    strip = math.ceil(_CHAINS / outputs) * width
    return strip, dims.round_up(strip + (taps - 1) * anchor["dilations"][-1], width)


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Pixels(unit, query).build()


class _Pixels:
    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.node, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.k, (self.x, self.w) = self.kernel.k, self.node.inputs
        self.width = width = unit.width(dtypes.f32)
        *self.above, self.taps, self.channels, outputs = self.w.shape
        assert isinstance(outputs, int)
        self.outputs, (self.strip, self.columns) = outputs, _strip(self.node, width)
        self.size = dims.round_up(self.channels, width) * self.columns
        """Of the planes of one input row."""
        self.planes = self.k.local("planes", dtypes.f32, dims.product(self.above) * self.size)
        self.square = self.k.local(
            "square", dtypes.f32, width * dims.round_up(self.channels, width)
        )
        self.totals = self.k.local("totals", dtypes.f32, outputs * self.strip)

    def build(self) -> Lowering:
        k, (*lines, length, _) = self.k, self.node.output.shape
        tasks = (*lines, dims.ceil_div(length, self.strip))
        work = dims.product(self.above) * self.size
        several = dims.maximum(dims.floor_div(2 * WORKGROUP_ELEMENTS, work), 1)
        (share,) = k.grid(dims.ceil_div(dims.product(tasks), several))
        with each_row(k, tasks, share, several) as (*line, strip):
            left = strip * self.strip
            self._stage(tuple(line), left)
            self._multiply()
            grain = self.width if length % self.width == 0 else 1
            count = k.named(dims.minimum(length - left, self.strip) // grain, "count") * grain
            with k.loop(0, self.outputs, "output") as n:

                def finish(site: Site, pixel: Dim) -> None:
                    total = k.load(self.totals, n * self.strip + pixel, self.width)
                    site.finish((*line, left + pixel + site.lane, n), total)

                self.kernel.sweep(0, count, self.width, finish)
        return self.kernel.finish()

    def _stage(self, line: Index, left: Dim) -> None:
        """Columns past the end of the row repeat its last pixel."""
        k, width, stride = self.k, self.width, dims.round_up(self.channels, self.width)
        sliding = self.node["strides"][:-1], self.node["dilations"][:-1]
        with k.loop(0, dims.product(self.above), "row") as row:
            above = under_window(line[1:], indices.unflatten(row, self.above), *sliding)
            with k.loop(0, self.columns // width, "square") as square:
                with k.loop(0, width, "pixel") as n:
                    column = dims.minimum(left + square * width + n, self.x.shape[-2] - 1)
                    pixel = line[0], *above, k.named(column, "column", below=self.x.shape[-2])

                    def copy(site: Site, channel: Dim) -> None:
                        x = site.read(self.x, (*pixel, channel + site.lane))
                        k.store(self.square, n * stride + channel, k.broadcast(x, width))

                    self.kernel.sweep(0, self.channels, width, copy)
                with k.loop(0, stride // width, "vector") as vector:
                    first = vector * width
                    pixels = [k.load(self.square, n * stride + first, width) for n in range(width)]
                    for channel, turned in enumerate(transpose(k, pixels)):
                        at = row * self.size + (first + channel) * self.columns + square * width
                        k.store(self.planes, at, turned)

    def _multiply(self) -> None:
        k, width, channels = self.k, self.width, self.channels
        zero, starts = k.constant(0, dtypes.f32, width), range(0, self.strip, width)
        with k.loop(0, self.outputs * len(starts), "vector") as vector:
            k.store(self.totals, vector * width, zero)
        with each_block(k, dims.product(self.w.shape[:-1]), CONTRACTION_BLOCK) as (block, length):
            chains = [[k.variable(zero) for _ in starts] for _ in range(self.outputs)]
            start = block * CONTRACTION_BLOCK
            with k.loop(start // channels, dims.ceil_div(start + length, channels), "tap") as tap:
                first, taps = start - tap * channels, indices.unflatten(tap, self.w.shape[:-2])
                row = indices.flatten(taps[:-1], self.above)
                shift = k.named(row * self.size + taps[-1] * self.node["dilations"][-1], "shift")
                ends = dims.maximum(first, 0), dims.minimum(first + length, channels)
                with k.loop(*ends, "channel") as channel:
                    site, at = self.kernel.site(), shift + channel * self.columns
                    pixels = [k.load(self.planes, at + n, width) for n in starts]
                    for output, sums in enumerate(chains):
                        weight = site.read(self.w, (*taps, channel, output))
                        for chain, x in zip(sums, pixels, strict=True):
                            chain.value = k.fma(x, weight, chain.value)
            for number, chain in enumerate(chain for sums in chains for chain in sums):
                total = k.load(self.totals, number * width, width) + chain.value
                k.store(self.totals, number * width, total)
