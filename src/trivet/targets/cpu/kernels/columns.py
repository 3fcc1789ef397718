"""Reductions along an axis that is not the last, in vectors across the columns.

The operand is read once, in the order of memory. Each row is joined to one of the lanes of a sum,
which wait in L1.
"""

from __future__ import annotations

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.kir.nodes import THREADS, Buffer
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, tree
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.extremes import Joining
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS, Study, each_row
from trivet.targets.generic.site import GroupKernel, Site

_WIDEST = 1 << 8
"""The most columns in a task."""
_NARROWEST = 1 << 5
_FEWEST = 4


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    shape, axis = anchor.inputs[0].shape, anchor["axis"]
    if dims.at_most(dims.product(shape[axis + 1 :]), _FEWEST - 1):
        return f"there are fewer than {_FEWEST} columns"
    if dims.at_most(shape[axis], SUM_LANES):
        return "the columns are so short that registers hold all their lanes"
    if anchor["by"] not in (ops.SUM, ops.MAX, ops.MIN):
        return "only sums and extremes are taken in lanes"
    return None


def build(unit: VectorUnit, query: Query) -> Lowering:
    anchor, kernel = query.group.anchor, GroupKernel(query.group)
    assert anchor is not None
    (x,), axis, k = anchor.inputs, anchor["axis"], kernel.k
    joining, width = Joining(anchor["by"], x.dtype), unit.width(x.dtype)
    join, length = joining.by.join, x.shape[axis]
    split = max(Study(query.group, x).run(x.rank).start, axis + 1) - 1
    outer, inner = anchor.output.shape[:split], anchor.output.shape[split:]
    columns = dims.product(inner)
    # Columns are cut finer only for threads that would otherwise have no task.
    parts = dims.minimum(dims.ceil_div(THREADS, dims.product(outer)), columns // _NARROWEST)
    parts = dims.maximum(parts, dims.ceil_div(columns, _WIDEST))
    vectors = dims.maximum(dims.ceil_div(dims.ceil_div(columns, width), parts), 1)
    tasks = (*outer, dims.ceil_div(columns, vectors * width))
    several = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS, length * vectors * width), 1)
    (share,) = k.grid(dims.ceil_div(dims.product(tasks), several))
    room = SUM_LANES * dims.round_up(dims.minimum(columns, _WIDEST), width)
    totals = k.local("totals", joining.held, room)
    lanes = totals if dims.at_most(length, SUM_BLOCK) else k.local("lanes", joining.held, room)
    vectors = k.named(vectors, "vectors")

    def clear(buffer: Buffer) -> None:
        with k.loop(0, SUM_LANES * vectors, "vector") as n:
            k.store(buffer, n * width, k.constant(joining.identity, joining.held, width))

    with each_row(k, tasks, share, several) as (*before, part):
        start = k.named(part * vectors, "start") * width
        if columns % width == 0:
            count = k.named(dims.minimum(vectors, (columns - start) // width), "count") * width
        else:
            count = k.named(dims.minimum(vectors * width, columns - start), "count")

        def result(site: Site, first: Dim) -> indices.Index:
            return *before, *indices.unflatten(start + first + site.lane, inner)

        clear(totals)
        with each_block(k, length, SUM_BLOCK) as (block, height):
            if lanes is not totals:
                clear(lanes)
            with k.loop(0, height, "row") as row:

                def take(site: Site, first: Dim) -> None:
                    index, at = result(site, first), row % SUM_LANES * vectors * width + first
                    element = site.read(x, (*index[:axis], block * SUM_BLOCK + row, *index[axis:]))
                    k.store(lanes, at, join(k.load(lanes, at, width), joining.enter(element)))

                kernel.sweep(0, count, width, take)
            if lanes is not totals:
                with k.loop(0, SUM_LANES * vectors, "vector") as n:
                    both = (k.load(buffer, n * width, width) for buffer in (totals, lanes))
                    k.store(totals, n * width, join(*both))

        def finish(site: Site, first: Dim) -> None:
            parts = [k.load(totals, n * vectors * width + first, width) for n in range(SUM_LANES)]
            site.finish(result(site, first), joining.leave(tree(parts, join)))

        kernel.sweep(0, count, width, finish)
    return kernel.finish()
