"""Winograd's convolution, as three kernels. In the outer two, a lane takes a channel of a patch."""

from __future__ import annotations

from trivet import ops
from trivet.ir import dims
from trivet.ir.graph import Graph
from trivet.ir.indices import Index
from trivet.ops.winograd import evaluated, interpolated
from trivet.passes.fusion import fuse
from trivet.passes.rewriter import decompose
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.site import GroupKernel, Site

_LANES = 64
"""One image has few patches, and small workgroups spread them over more cores."""


def in_three(query: Query) -> Graph:
    return fuse(decompose(query.group.graph, lambda node: node.op is ops.winograd))


def evaluate(query: Query) -> Lowering:
    node, kernel = query.group.anchor, GroupKernel(query.group, lanes=_LANES)
    assert node is not None
    (x,), points, k = node.inputs, range(node["points"]), kernel.k

    def patch(site: Site, index: Index) -> None:
        image, down, across, channel = index
        top, left = (n * (len(points) - 2) for n in (down, across))
        pixels = [
            [site.read(x, (image, top + i, left + j, channel)) for j in points] for i in points
        ]
        lines = [evaluated(line, k.fma) for line in pixels]
        for j, column in enumerate(zip(*lines, strict=True)):
            for i, value in enumerate(evaluated(column, k.fma)):
                kernel.site().finish((i, j, *index), value)

    for_each(kernel, node.output.shape[2:], 0, 1, 1, patch)
    return kernel.finish()


def interpolate(query: Query) -> Lowering:
    node, kernel = query.group.anchor, GroupKernel(query.group, lanes=_LANES)
    assert node is not None
    (y,), (height, width), k = node.inputs, node["size"], kernel.k
    points = range(dims.evaluate(y.shape[0], {}))
    step = len(points) - 2
    outputs = k.local("outputs", y.dtype, step * step)

    def patch(site: Site, index: Index) -> None:
        image, down, across, channel = index
        products = [[site.read(y, (i, j, *index)) for i in points] for j in points]
        columns = [interpolated(column, k.fma) for column in products]
        for i, line in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(interpolated(line, k.fma)):
                k.store(outputs, i * step + j, value)
        with k.loop(0, step, "line") as a, k.loop(0, step, "pixel") as b:
            row, pixel = down * step + a, across * step + b
            with kernel.provided(height - 1 - row), kernel.provided(width - 1 - pixel):
                place = k.named(row, "row", below=height), k.named(pixel, "pixel", below=width)
                kernel.site().finish((image, *place, channel), k.load(outputs, a * step + b))

    for_each(kernel, y.shape[2:], 0, 1, 1, patch)
    return kernel.finish()
