"""Spells out a long sum's own order, so that its blocks can go to different threads."""

from __future__ import annotations

from trivet import ops
from trivet.ir import dims
from trivet.ir.graph import Node, Value
from trivet.kir.summation import SUM_BLOCK, SUM_LANES
from trivet.passes.rewriter import Rules

RULES = Rules()
_LONG = 16 * SUM_BLOCK
_FEW_ROWS = 4


@RULES.on(ops.reduce)
def long_rows(node: Node) -> Value | None:
    """A window adds one by one: first each lane of each block, and then each lane's blocks."""
    (x,), shape = node.inputs, node.output.shape
    length, rows = x.shape[node["axis"]], dims.product(shape)
    if node["by"] is not ops.SUM or dims.product(x.shape[node["axis"] + 1 :]) != 1:
        return None
    if not dims.at_most(_LONG, length) or not dims.at_most(rows, _FEW_ROWS) or rows == 0:
        return None
    blocks, turns = dims.ceil_div(length, SUM_BLOCK), SUM_BLOCK // SUM_LANES
    whole = ops.pad(ops.reshape(x, (rows, length)), (0, 0), (0, dims.modulo(-length, SUM_BLOCK)))
    lanes = _one_by_one(ops.reshape(whole, (rows * blocks, turns, SUM_LANES)))
    totals = _one_by_one(ops.reshape(lanes, (rows, blocks, SUM_LANES)))
    return ops.reshape(ops.reduce(totals, ops.SUM, [2]), shape)


def _one_by_one(x: Value) -> Value:
    return ops.reduce_window(x, ops.SUM, (1, x.shape[1], 1), (1, 1, 1), (1, 1, 1))
