"""Reductions down a few columns, as of points in space.

The rows that a sum deals to its lanes lie end to end, so a vector runs across lanes and columns.
"""

from __future__ import annotations

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.kir.builder import Cell
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, tree
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.extremes import Joining
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS, each_row
from trivet.targets.generic.site import GroupKernel

_COLUMNS = range(2, 4)


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    shape, axis = anchor.inputs[0].shape, anchor["axis"]
    if dims.product(shape[axis + 1 :]) not in _COLUMNS:
        return f"it takes {_COLUMNS[0]} to {_COLUMNS[-1]} columns"
    if dims.at_most(shape[axis], 2 * SUM_LANES):
        return "the columns are too short"
    if anchor["by"] not in (ops.SUM, ops.MAX, ops.MIN):
        return "only sums and extremes are taken in lanes"
    return None


def build(unit: VectorUnit, query: Query) -> Lowering:
    anchor, kernel = query.group.anchor, GroupKernel(query.group)
    assert anchor is not None
    (x,), axis, k = anchor.inputs, anchor["axis"], kernel.k
    joining, width = Joining(anchor["by"], x.dtype), unit.width(x.dtype)
    outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    columns, join = dims.evaluate(dims.product(inner), {}), joining.by.join
    starts, empty = (
        range(0, SUM_LANES * columns, width),
        k.constant(joining.identity, joining.held, width),
    )
    several = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS, length * columns), 1)
    (share,) = k.grid(dims.ceil_div(dims.product(outer), several))
    ended = k.local("lanes", joining.held, SUM_LANES * columns)
    with each_row(k, outer, share, several) as before:

        def take(lane: Cell, top: Dim, start: int, count: Dim | None = None) -> None:
            site = kernel.site(width, count)
            row, *column = indices.unflatten(start + site.lane, (SUM_LANES, *inner))
            element = joining.enter(site.read(x, (*before, top + row, *column)))
            lane.value = join(
                lane.value,
                k.select(site.mask, element, empty) if site.mask is not None else element,
            )

        totals = [k.variable(empty) for _ in starts]
        with each_block(k, length, SUM_BLOCK) as (block, count):
            lanes, rounds = [k.variable(empty) for _ in starts], count // SUM_LANES
            with k.loop(0, rounds, "round") as round:
                for lane, start in zip(lanes, starts, strict=True):
                    take(lane, block * SUM_BLOCK + round * SUM_LANES, start)
            rest = 0 if length % SUM_LANES == 0 else count % SUM_LANES * columns
            for total, lane, start in zip(totals, lanes, starts, strict=True):
                if not dims.at_most(rest, start):
                    with kernel.provided(rest - start - 1):
                        take(lane, block * SUM_BLOCK + rounds * SUM_LANES, start, rest - start)
                total.value = join(total.value, lane.value)
        for total, start in zip(totals, starts, strict=True):
            k.store(ended, start, total.value)
        with k.loop(0, columns, "column") as column:
            parts = [k.load(ended, lane * columns + column) for lane in range(SUM_LANES)]
            index = *before, *indices.unflatten(column, inner)
            kernel.site().finish(index, joining.leave(tree(parts, join)))
    return kernel.finish()
