"""Sorts by counting: each lane finds the place of one element, among all of its row."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.ops.contract import replaced
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.scans import sort_key
from trivet.targets.generic.site import GroupKernel, Site


def build(query: Query, lanes: int) -> Lowering:
    node, kernel = query.group.anchor, GroupKernel(query.group, lanes=lanes)
    assert node is not None
    (x,), axis, count, k = node.inputs, node["axis"], node["count"], kernel.k

    def element(site: Site, index: Index) -> None:
        def key(position: Dim) -> Expr:
            ascending = sort_key(site.read(x, replaced(index, axis, position)))
            return ~ascending if node["descending"] else ascending

        own, position = key(index[axis]), k.index(index[axis])
        before = k.variable(k.constant(0, dtypes.i64))
        with k.loop(0, x.shape[axis]) as i:
            other = key(i)
            earlier = (other < own) | (other.equals(own) & (k.index(i) < position))
            before.value += earlier.cast(dtypes.i64)
        with k.when(before.value < k.index(count)):
            place = k.bind(before.value, "place", 0, count - 1)
            site.finish(replaced(index, axis, place), position)

    for_each(kernel, x.shape, x.rank, 1, x.shape[axis], element)
    return kernel.finish()
