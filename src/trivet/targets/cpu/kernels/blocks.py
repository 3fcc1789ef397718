"""Quantizes activations, a block at a time and in one pass."""

from __future__ import annotations

from trivet.ir import indices
from trivet.ir.dtypes import f32, i8, i32
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import across
from trivet.ops.blocks import LARGEST, Record
from trivet.ops.matrices import BLOCK, QUAD
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.site import GroupKernel, Site


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    return None if anchor and anchor.output is query.group.output else "it has an epilogue"


def build(unit: VectorUnit, query: Query) -> Lowering:
    node, kernel, width = query.group.anchor, GroupKernel(query.group), unit.width(f32)
    assert node is not None
    k, record, (*rows, count, _) = kernel.k, Record(node["group"]), node.output.shape

    def block(_: Site, index: Index) -> None:
        site, first = kernel.site(width), index[-1] * BLOCK
        start = indices.flatten((*index, 0), node.output.shape)
        places = [(*index[:-1], first + n + site.lane) for n in range(0, BLOCK, width)]
        parts = [k.broadcast(site.read(node.inputs[0], place), width) for place in places]
        # As integers, magnitudes keep their order and NaN is above them all.
        magnitudes = [abs(part).bitcast(i32) for part in parts]
        most = across(k, magnitudes, lambda a, b: k.apply("max", a, b)).bitcast(f32)
        scale, inverse = most / LARGEST, LARGEST / most
        steps = [k.apply("round", part * inverse).cast(i8) for part in parts]
        for n, part in enumerate(steps):
            k.store(kernel.output, start + n * width // QUAD, k.regroup(part, i32))
        k.store(kernel.output, start + record.SCALE, scale.bitcast(i32))
        each = record.group // width
        for group in range(record.groups):
            own = [part.cast(i32) for part in steps[group * each : (group + 1) * each]]
            total = -across(k, own, Expr.__add__)
            k.store(kernel.output, start + record.start(group), total * node["zero"])
            minus = total.cast(f32) * scale
            k.store(kernel.output, start + record.minus(group), minus.bitcast(i32))

    for_each(kernel, (*rows, count), len(rows), 1, BLOCK, block)
    return kernel.finish()
