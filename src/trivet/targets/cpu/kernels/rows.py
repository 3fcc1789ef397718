"""Reductions along the last axis, and composites made of them, in vectors along the rows.

Short rows are taken in batches, stage by stage. So one row's chain of additions overlaps the
next's, and what is worked out once for each row is worked out for the whole batch in one vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.builder import Builder
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Node, Value
from trivet.ir.indices import Index
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Buffer, Expr
from trivet.kir.summation import SUM_BLOCK, SUM_LANES, Combine, across, tree
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.extremes import Joining
from trivet.targets.cpu.kernels.tiles import each_block
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic.nest import WORKGROUP_ELEMENTS
from trivet.targets.generic.site import GroupKernel, Site

_SHORTEST = 8
_BATCH = 1 << 11
"""The most elements in a batch of rows, which stays in L1 from pass to pass."""
_FEW_ROWS = 3
"""A batch of up to this many would not pay for its code."""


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


def across_each(k: KernelBuilder, rows: list[Expr], combine: Combine) -> Expr:
    """For a square of vectors, one that holds the tree of each."""
    width = len(rows)
    for half in (width >> level for level in range(1, width.bit_length())):
        low = [lane for lane in range(2 * width) if not lane & half]
        high = [lane + half for lane in low]
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [combine(k.shuffle(a, b, low), k.shuffle(a, b, high)) for a, b in pairs]
    return rows[0]


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Rows(unit, query).build()


class _Rows:
    """Makes one pass over a batch for each reduction of the anchor, and one for the result."""

    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.anchor, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.k, (self.x,) = self.kernel.k, self.anchor.inputs
        self.axis: int = self.anchor.attributes.get("axis", self.x.rank - 1)
        self.length, self.width = self.x.shape[self.axis], unit.width(self.x.dtype)
        self.shape, self.stride = self.x.shape[: self.axis], dims.round_up(self.length, self.width)
        self.rows = dims.product(self.shape)
        fitting = dims.minimum(dims.floor_div(_BATCH, self.length), self.width)
        fitting = dims.minimum(fitting, self.rows)
        self.batch = 1 if dims.at_most(fitting, _FEW_ROWS) else dims.maximum(fitting, 1)
        self.abreast = 1 if self.batch == 1 else self.width
        """The width of the values that have an element for each row of the batch."""
        self.reduced: dict[Value, Expr] = {}
        self.per_row: dict[Value, Buffer] = {}
        self.kept: dict[Value, Buffer] = {}

    def build(self) -> Lowering:
        k, batches = self.k, dims.ceil_div(self.rows, self.batch)
        share = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS // 2, self.batch * self.length), 1)
        (part,) = k.grid(dims.ceil_div(batches, share))
        first = k.named(part * share, "first")
        with k.loop(first, dims.minimum(first + share, batches), "batch") as batch:
            self.top = k.named(batch * self.batch, "top")
            self.count = self.batch
            if self.rows % self.batch != 0:
                self.count = k.named(dims.minimum(self.rows - self.top, self.batch), "count")
            if self.anchor.op is ops.reduce:
                totals = self._reduce(self.anchor, keep=False)
                site = self.kernel.site(self.abreast, self.count)
                row = indices.unflatten(self.top + site.lane, self.shape)
                site.finish((*row, *[0] * (self.x.rank - self.axis - 1)), totals)
            else:
                self._composite()
        return self.kernel.finish()

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Dim, Index]]:
        with self.k.loop(0, self.count, "row") as nth:
            row = self.k.named(self.top + nth, "row", below=self.rows)
            yield nth, indices.unflatten(row, self.shape)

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
                self.reduced[node.output] = self._reduce(node, keep)
            elif node.op is ops.broadcast and node.inputs[0].shape == self.shape:
                self._spread(node.inputs[0])
        with self._each_row() as (nth, row):
            known = self._known(nth)

            def finish(site: Site, first: Dim) -> None:
                index = (*row, first + site.lane)
                site.finish(index, self._told(site, known, nth, first).read(result, index))

            self.kernel.sweep(0, self.length, self.width, finish)

    def _spread(self, value: Value) -> None:
        """Works out a function of the reductions so far, for later passes."""
        site = self.kernel.site(self.abreast)
        site.given.update({x: partial(_same, total) for x, total in self.reduced.items()})
        elements = site.read(value, (0,) * value.rank)
        self.per_row[value] = self.k.local("per_row", value.dtype, self.abreast)
        self.k.store(self.per_row[value], 0, self.k.broadcast(elements, self.abreast))

    def _reduce(self, node: Node, keep: bool) -> Expr:
        """With `keep`, the operand's rows are saved for later passes, and not computed again."""
        k, (operand,), width = self.k, node.inputs, self.width
        joining, after = Joining(node["by"], operand.dtype), [0] * (operand.rank - self.axis - 1)
        saved = k.local("rows", operand.dtype, self.batch * self.stride) if keep else None
        square = k.local("lanes", joining.held, self.abreast * width)
        with self._each_row() as (nth, row):
            known = self._known(nth)

            def element(site: Site, first: Dim) -> Expr:
                index = (*row, first + site.lane, *after)
                value = self._told(site, known, nth, first).read(operand, index)
                if saved is not None:
                    k.store(saved, nth * self.stride + first, k.broadcast(value, width))
                if self.reduced and site.mask is None:
                    self._fetch_ahead((self.top + nth) * self.length + first)
                return joining.enter(value)

            monoid = joining.identity, joining.by.join
            lanes = fold_lanes(self.kernel, self.length, joining.held, width, *monoid, element)
            k.store(square, nth * width, lanes)
        if saved is not None:
            self.kept[operand] = saved
        with k.loop(self.count, self.abreast, "absent") as nth:
            k.store(square, nth * width, k.constant(1, joining.held, width))
        rows = [k.load(square, nth * width, width) for nth in range(self.abreast)]
        return joining.leave((across_each if rows[1:] else across)(k, rows, joining.by.join))

    def _fetch_ahead(self, position: Dim) -> None:
        """While a pass works in cache, asks for its results and for the next batch's inputs."""
        self.k.prefetch(self.kernel.output, position, soon=False)
        for value, buffer in self.kernel.buffers.items():
            if value.shape == self.x.shape:
                self.k.prefetch(buffer, position + self.batch * self.length, soon=False)

    def _known(self, nth: Dim) -> dict[Value, Expr]:
        return {value: self.k.load(buffer, nth) for value, buffer in self.per_row.items()}

    def _told(self, site: Site, known: dict[Value, Expr], nth: Dim, first: Dim) -> Site:
        """Tells a site what earlier passes found."""
        if self.anchor.op is not ops.reduce:
            site.given[self.input] = partial(site.read, self.x)
        for value, element in known.items():
            site.given[value] = partial(_same, element)
        for value, saved in self.kept.items():
            site.given[value] = partial(_saved, site, saved, nth * self.stride + first)
        return site


def _same(known: Expr, index: Index) -> Expr:
    return known


def _saved(site: Site, rows: Buffer, at: Dim, index: Index) -> Expr:
    return site.k.load(rows, at, site.width)
