"""Kernels whose loops run over an operand, and not over the result."""

from __future__ import annotations

from contextlib import ExitStack

from trivet.ir import dims, dtypes
from trivet.ir.graph import Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.ops.contract import replaced
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.site import GroupKernel, Site


def update(query: Query, width: int = 1, lanes: int = 1) -> Lowering:
    (node,) = query.group.graph.nodes
    x, block = node.inputs
    kernel = GroupKernel(query.group, updates=x, lanes=lanes)

    def element(site: Site, index: Index) -> None:
        moved = tuple(start + i for start, i in zip(node["starts"], index, strict=True))
        site.write(moved, site.read(block, index))

    for_each(kernel, block.shape, max(block.rank - 1, 0), width, 1, element)
    return kernel.finish()


def scatter(query: Query, width: int = 1, lanes: int = 1) -> Lowering:
    """Updates that differ on an axis which the data follows cannot meet, so threads share those."""
    (node,) = query.group.graph.nodes
    (x, updates, *positions), axes, by = node.inputs, node["axes"], node["by"]
    kernel = GroupKernel(query.group, updates=x, lanes=lanes)
    so_far = Value(x.type)
    kernel.buffers[so_far] = kernel.output
    ordered = [axis for axis in range(updates.rank) if axis not in axes]

    def read(site: Site, position: Value, index: Index) -> Expr:
        pairs = zip(index, position.shape, strict=True)
        return site.read(position, tuple(0 if size == 1 else i for i, size in pairs))

    def apply(site: Site, index: Index) -> None:
        with ExitStack() as loops:
            for axis in ordered:
                i = loops.enter_context(kernel.k.loop(0, updates.shape[axis]))
                index = replaced(index, axis, i)
            found = (read(site, position, index) for position in positions)
            place = tuple(
                site.position(node, next(found), size) if axis is None else index[axis]
                for size, axis in zip(x.shape, axes, strict=True)
            )
            new = site.read(updates, index)
            site.write(place, by.join(site.read(so_far, place), new) if by else new)

    shared = tuple(1 if axis in ordered else size for axis, size in enumerate(updates.shape))
    width = width if shared and shared[-1] != 1 else 1
    cost = dims.product(updates.shape[axis] for axis in ordered)
    for_each(kernel, shared, max(updates.rank - 1, 0), width, cost, apply)
    return kernel.finish()


def true_positions(query: Query) -> Lowering:
    (node,) = query.group.graph.nodes
    (mask,) = node.inputs
    kernel = GroupKernel(query.group)
    k, site = kernel.k, kernel.site()
    count, wanted = k.variable(k.index(0)), k.index(node["count"])
    with k.loop(0, mask.shape[0]) as i, k.when(count.value < wanted):
        # Each position is written, and only a true one kept, so no branch depends on the mask.
        site.write((k.bind(count.value, "count"),), k.index(i))
        count.value += site.read(mask, (i,)).cast(dtypes.i64)
    return kernel.finish()
