"""Reductions along the last axis, and composites made of them: a row at a time, in vectors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import Builder
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Node, Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Buffer, Expr
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, Combine, across, tree
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS, each_row
from trivet.targets.generic.site import GroupKernel, Site

_SHORTEST = 8


def objection(query: Query) -> str | None:
    anchor = query.group.anchor
    assert anchor is not None
    if anchor.op is not ops.reduce:
        return None
    shape, axis = anchor.inputs[0].shape, anchor["axis"]
    if dims.product(shape[axis + 1 :]) != 1:
        return "the reduced axis is not the last, so vectors are better spent across results"
    if dims.at_most(shape[axis], _SHORTEST - 1):
        return f"rows are shorter than {_SHORTEST}"
    if anchor["by"] is ops.PRODUCT:
        return "a product is taken strictly in order"
    return None


def fold_lanes(
    kernel: GroupKernel,
    length: Dim,
    dtype: DType,
    width: int,
    identity: float,
    combine: Combine,
    element: Callable[[Site, Dim], Expr],
) -> Expr:
    """Joins `element(site, first)` over a row in the order of a sum, as far as one vector."""
    k, empty = kernel.k, kernel.k.constant(identity, dtype, width)
    starts = range(0, SUM_LANES, width)
    totals = [k.variable(empty) for _ in starts]
    with each_block(k, length, SUM_BLOCK) as (block, count):
        lanes = totals if block == 0 else [k.variable(empty) for _ in starts]
        with k.loop(0, count // SUM_LANES, "round") as round:
            for lane, start in zip(lanes, starts, strict=True):
                first = block * SUM_BLOCK + round * SUM_LANES + start
                lane.value = combine(lane.value, element(kernel.site(width), first))
        rest = length % SUM_LANES if block == 0 or length % SUM_LANES == 0 else count % SUM_LANES
        for lane, start in zip(lanes, starts, strict=True):
            if not dims.at_most(rest, start):
                with kernel.provided(rest - start - 1):
                    site = kernel.site(width, rest - start)
                    first = block * SUM_BLOCK + count // SUM_LANES * SUM_LANES + start
                    last = element(site, first)
                    last = last if site.mask is None else k.select(site.mask, last, empty)
                    lane.value = combine(lane.value, last)
        for total, lane in zip(totals, lanes, strict=True):
            if lane is not total:
                total.value = combine(total.value, lane.value)
    return tree([total.value for total in totals], combine, len(totals))


def fold_row(
    kernel: GroupKernel,
    length: Dim,
    dtype: DType,
    width: int,
    identity: float,
    combine: Combine,
    element: Callable[[Site, Dim], Expr],
) -> Expr:
    lanes = fold_lanes(kernel, length, dtype, width, identity, combine, element)
    return across(kernel.k, [lanes], combine)


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Rows(unit, query).build()


class _Rows:
    """Makes one pass over the row for each reduction of the anchor, and one for the result."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.anchor, self.kernel = query.group.anchor, GroupKernel(query.group)
        (self.x,) = self.anchor.inputs
        self.axis: int = self.anchor.attributes.get("axis", self.x.rank - 1)
        self.length, self.width = self.x.shape[self.axis], unit.width(self.x.dtype)
        self.per_row: dict[Value, Expr] = {}
        self.kept: dict[Value, Buffer] = {}
        self.row: Index = ()

    def build(self) -> Lowering:
        k, shape = self.kernel.k, self.x.shape[: self.axis]
        rows = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS // 2, self.length), 1)
        (band,) = k.grid(dims.ceil_div(dims.product(shape), rows))
        with each_row(k, shape, band, rows) as self.row:
            if self.anchor.op is ops.reduce:
                index = (*self.row, *[0] * (self.x.rank - self.axis - 1))
                self.kernel.site().finish(index, self._reduce(self.anchor, keep=False))
            else:
                self._composite()
        return self.kernel.finish()

    def _composite(self) -> None:
        assert isinstance(self.anchor.op, ops.Composite)
        with Builder() as builder:
            self.input = builder.input(self.x.type)
            result = self.anchor.op.decompose(self.input, **self.anchor.attributes)
            graph = builder.finish([result])
        users = graph.users()
        for node in graph.nodes:
            if node.op is ops.reduce:
                operand = node.inputs[0]
                computed = operand is not self.input or self.x.node is not None
                keep = computed and len(set(users[operand])) > 1
                self.per_row[node.output] = self._reduce(node, keep)
            elif node.op is ops.broadcast and node.inputs[0].shape == self.x.shape[:-1]:
                site = self._prepared(self.kernel.site(), 0)
                self.per_row[node.inputs[0]] = site.read(node.inputs[0], self.row)

        def finish(site: Site, first: Dim) -> None:
            index = (*self.row, first + site.lane)
            site.finish(index, self._prepared(site, first).read(result, index))

        self.kernel.sweep(0, self.length, self.width, finish)

    def _reduce(self, node: Node, keep: bool) -> Expr:
        """With `keep`, the operand's row is saved for later passes, and not computed again."""
        k, (operand,), by = self.kernel.k, node.inputs, node["by"]
        dtype, after = operand.dtype, [0] * (operand.rank - self.axis - 1)
        saved = k.local("row", dtype, dims.round_up(self.length, self.width)) if keep else None

        def element(site: Site, first: Dim) -> Expr:
            value = self._prepared(site, first).read(
                operand, (*self.row, first + site.lane, *after)
            )
            if saved is not None:
                k.store(saved, first, k.broadcast(value, self.width))
            return value

        identity = by.identity(dtype)
        total = fold_row(self.kernel, self.length, dtype, self.width, identity, by.join, element)
        if saved is not None:
            self.kept[operand] = saved
        return total

    def _prepared(self, site: Site, first: Dim) -> Site:
        """Tells a site what earlier passes found."""
        if self.anchor.op is not ops.reduce:
            site.given[self.input] = partial(site.read, self.x)
        for value, known in self.per_row.items():
            site.given[value] = partial(_same, known)
        for value, saved in self.kept.items():
            site.given[value] = partial(_saved, site, saved, first)
        return site


def _same(known: Expr, index: Index) -> Expr:
    return known


def _saved(site: Site, row: Buffer, first: Dim, index: Index) -> Expr:
    return site.k.load(row, first, site.width)
