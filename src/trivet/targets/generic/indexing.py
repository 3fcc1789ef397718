"""Kernels whose loops run over an operand, and not over the result."""

from __future__ import annotations

from trivet.ir.indices import Index
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.site import GroupKernel, Site


def update(query: Query, width: int = 1) -> Lowering:
    (node,) = query.group.graph.nodes
    x, block = node.inputs
    kernel = GroupKernel(query.group, updates=x)

    def element(site: Site, index: Index) -> None:
        moved = tuple(start + i for start, i in zip(node["starts"], index, strict=True))
        site.write(moved, site.read(block, index))

    for_each(kernel, block.shape, max(block.rank - 1, 0), width, 1, element)
    return kernel.finish()


def true_positions(query: Query) -> Lowering:
    (node,) = query.group.graph.nodes
    (mask,) = node.inputs
    kernel = GroupKernel(query.group)
    k, site = kernel.k, kernel.site()
    count = k.variable(k.index(0))
    with k.loop(0, mask.shape[0]) as i, k.when(site.read(mask, (i,))):
        site.write((k.bind(count.value, "count"),), k.index(i))
        count.value += 1
    return kernel.finish()
