"""The arithmetic and the memory traffic of a launch, as its contracts define them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType, i32
from trivet.ir.graph import Graph, Node, Value
from trivet.ops.projections import projection
from trivet.passes.groups import LIGHT
from trivet.passes.rewriter import decompose
from trivet.plan.steps import Launch


@dataclass(frozen=True)
class Work:
    operations: Dim = 0
    """Two for each multiply-add of a contraction. Other arithmetic does not count."""
    dtype: DType | None = None
    """The type of those sums."""
    traffic: Dim = 0
    """The bytes of its operands that it needs and of those that it writes, each counted once."""


def work_of(launch: Launch) -> Work:
    parts = decompose(launch.group.graph, lambda node: node.op.role not in LIGHT)
    operations: Dim = 0
    dtype = None
    for node in parts.nodes:
        if isinstance(node.op, ops.Contraction):
            operations += 2 * node.output.type.count * dims.product(node.op.product(node).depth)
            dtype = node.output.dtype
        elif node.op is projection:
            operations += 2 * node.output.type.count * projection.depth(node)
            dtype = i32 if node["bits"] else node.output.dtype
    return Work(operations, dtype, _traffic(launch))


def _traffic(launch: Launch) -> Dim:
    graph, lowering = launch.group.graph, launch.lowering
    updating = graph.nodes[-1] if lowering.in_place else None
    needed = _needed(graph, updating)
    written = graph.outputs[0] if updating is None else updating.inputs[1]
    return written.type.nbytes + dims.total(
        lowering.packings[position].size
        if position in lowering.packings
        else dims.minimum(needed[x], x.type.count) * x.dtype.size
        for position, x in enumerate(graph.inputs)
    )


def _needed(graph: Graph, updating: Node | None) -> dict[Value, Dim]:
    """A bound on the elements that are read of each value: a gather reads little of its table."""
    needed: dict[Value, Dim] = defaultdict(int, {y: y.type.count for y in graph.outputs})
    for node in reversed(graph.nodes):
        asked = dims.minimum(needed[node.output], node.output.type.count)
        for x in node.inputs[1:] if node is updating else node.inputs:
            needed[x] += asked if node.op.role in LIGHT else x.type.count
    return needed
