"""Reductions along the last axis, and composites made of them. Each lane of a sum is a real one."""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.builder import Builder
from trivet.ir.dims import Dim
from trivet.ir.graph import Node
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import SUM_LANES, tree
from trivet.ops.reductions import lane_total
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.site import GroupKernel

_ROWS = 4
"""In a workgroup. So few leave enough workgroups for a large GPU at batch 1."""


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    if anchor.op is not ops.reduce:
        return None
    shape, axis = anchor.inputs[0].shape, anchor["axis"]
    if dims.product(shape[axis + 1 :]) != 1:
        return "the reduced axis is not the last, so lanes are better spent across results"
    if dims.at_most(shape[axis], SUM_LANES):
        return "the rows are so short that one lane takes each"
    if anchor["by"] not in (ops.SUM, ops.MAX, ops.MIN):
        return "only sums and extremes are taken in lanes"
    return None


def build(query: Query) -> Lowering:
    anchor, kernel = query.group.anchor, GroupKernel(query.group, lanes=_ROWS * SUM_LANES)
    assert anchor is not None
    k, (x,), site = kernel.k, anchor.inputs, kernel.site()
    axis = anchor["axis"] if anchor.op is ops.reduce else x.rank - 1
    shape, length, after = x.shape[:axis], x.shape[axis], (0,) * (x.rank - axis - 1)
    rows = dims.product(shape)
    (group,) = k.grid(dims.ceil_div(rows, _ROWS))
    slot, lane = (k.named(n, "place") for n in indices.unflatten(k.lane, (_ROWS, SUM_LANES)))
    # Lanes past the last row must still reach the barriers, so they repeat it.
    number = group * _ROWS + slot
    row = indices.unflatten(k.named(dims.minimum(number, rows - 1), "row", below=rows), shape)

    def reduced(node: Node) -> Expr:
        (operand,), by = node.inputs, node["by"]
        totals = k.shared("totals", operand.dtype, k.lanes)

        def element(i: Dim) -> Expr:
            return site.read(operand, (*row, i, *after))

        k.store(totals, k.lane, lane_total(site, by, operand.dtype, length, lane, element))
        k.barrier()
        return tree([k.load(totals, slot * SUM_LANES + n) for n in range(SUM_LANES)], by.join)

    if anchor.op is ops.reduce:
        total = reduced(anchor)
        with kernel.provided(rows - 1 - number), kernel.provided(-lane):
            site.finish((*row, *after), total)
        return kernel.finish()
    assert isinstance(anchor.op, ops.Composite)
    with Builder() as builder:
        graph = builder.finish([anchor.op.decompose(builder.input(x.type), **anchor.attributes)])
    site.given[graph.inputs[0]] = partial(site.read, x)
    for node in graph.nodes:
        if node.op is ops.reduce:
            site.given[node.output] = partial(_same, reduced(node))
        elif node.op is ops.broadcast and node.inputs[0].shape == shape:
            site.read(node.inputs[0], row)  # once for the row, and not for each element
    with kernel.provided(rows - 1 - number):
        with k.loop(0, dims.ceil_div(length - lane, SUM_LANES), "turn") as turn:
            index = *row, turn * SUM_LANES + lane
            site.finish(index, site.read(graph.outputs[0], index))
    return kernel.finish()


def _same(known: Expr, index: Index) -> Expr:
    return known
