"""A loop nest whose vectors run along another axis than the result's last.

That is the axis along which the operands lie in memory, or any long one where the last is short.
The result is then a stack of matrices, whose columns are computed and whose rows are stored.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Value
from trivet.kir import nodes
from trivet.kir.nodes import Expr
from trivet.ops.contract import replaced
from trivet.passes.groups import Group, is_stack
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.panels import transpose
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic import nest
from trivet.targets.generic.site import GroupKernel, Site

_SHORT = 4
"""Up to this many columns are interleaved, and so many rows would not fill a vector."""
_BLOCK = 64
"""The most columns in a task."""
_FEW = 1 << 10


def objection(query: Query) -> str | None:
    if dims.at_most(query.group.output.type.count, _FEW):
        return "the result is too small to pay for the code"
    return None if _rows(query.group) else "vectors are best spent along the result's last axis"


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Transposes(unit, query.group).build()


def _rows(group: Group) -> range:
    """The axes to spend vectors on. There are none if the last will do."""
    value = nest.walked(group)
    shape = value.shape
    long = [axis for axis, size in enumerate(shape) if not dims.at_most(size, _SHORT)]
    if not long:
        return range(0)
    narrow = dims.product(shape[long[-1] + 1 :]) in range(2, _SHORT + 1)
    if not narrow and not any(node.op is ops.transpose for node in group.graph.nodes):
        return range(0)
    study = nest.Study(group, value)
    if narrow and dims.at_most(dims.product(shape[study.run(value.rank).start :]), _SHORT):
        return study.run(long[-1] + 1)
    last = max(axis for axis, size in enumerate(shape) if size != 1)
    gathers = cache(partial(_gathers, group, value))
    best = min(reversed(long), key=gathers) if gathers(last) else last
    return study.run(best + 1) if gathers(best) < gathers(last) else range(0)


def _gathers(group: Group, value: Value, axis: int) -> int:
    """How many loads of a vector along an axis would not be of consecutive elements."""
    probe, index = GroupKernel(group), indices.coordinates(value.shape)
    site = probe.site(_SHORT, Symbol("count"))
    site.read(value, replaced(index, axis, index[axis] + site.lane))
    loads = (x for x in nodes.walk(probe.k.statements()) if isinstance(x, nodes.Load))
    return sum(isinstance(load.index, Expr) for load in loads)


class _Transposes:
    def __init__(self, unit: VectorUnit, group: Group) -> None:
        self.kernel, self.value = GroupKernel(group), nest.walked(group)
        axes, shape, dtype = _rows(group), self.value.shape, self.value.dtype.computed
        self.stack, self.down = shape[: axes.start], shape[axes.start : axes.stop]
        self.across = shape[axes.stop :]
        self.rows, self.columns = dims.product(self.down), dims.product(self.across)
        self.k, self.width = self.kernel.k, unit.width(dtype)
        self.square = self.k.local("square", dtype, max(self.width, _SHORT) * self.width)

    def build(self) -> Lowering:
        k, width, rows, columns = self.k, self.width, self.rows, self.columns
        cost = dims.minimum(columns, _BLOCK) * nest.reads_per_element(self.kernel.group) * width
        several = dims.maximum(dims.floor_div(nest.WORKGROUP_ELEMENTS, cost), 1)
        tasks = (*self.stack, dims.ceil_div(columns, _BLOCK), dims.ceil_div(rows, width))
        (share,) = k.grid(dims.ceil_div(dims.product(tasks), several))
        with nest.each_row(k, tasks, share, several) as (*self.matrix, block, vector):
            self.top = vector * width
            self.height = width if rows % width == 0 else dims.minimum(rows - self.top, width)
            if isinstance(columns, int) and columns <= _SHORT:
                self._interleave(columns)
            else:
                count = dims.minimum(columns - block * _BLOCK, _BLOCK)
                with k.loop(0, dims.ceil_div(count, width), "square") as square:
                    self._turn(block * _BLOCK + square * width)
        return self.kernel.finish()

    def _either(self, count: Dim, total: Dim, body: Callable[[Site], None]) -> None:
        """Calls `body` with a site for a whole vector, or for the last `count` of `total`."""
        kernel, width = self.kernel, self.width
        if total % width == 0 or dims.at_most(total, width):
            body(kernel.site(width, self._rest(total)))
            return
        with self.k.when(self.k.index(count) >= width):
            body(kernel.site(width))
        with self.k.otherwise():
            body(kernel.site(width, self._rest(total)))

    def _rest(self, total: Dim) -> Dim:
        """How many of `total` a site with a mask takes. A bounded size may just fill it."""
        if total % self.width == 0:
            return self.width
        return total if dims.at_most(total, self.width) else total % self.width

    def _compute(self, left: Dim, count: Dim) -> None:
        """Leaves some columns in the square."""
        stacks = any(map(is_stack, self.kernel.group.graph.nodes))

        def columns(site: Site) -> None:
            row = indices.unflatten(self.top + site.lane, self.down)

            def compute(n: Dim) -> None:
                column = self.k.named(left + n, "column", below=self.columns)
                index = (*self.matrix, *row, *indices.unflatten(column, self.across))
                elements = self.k.broadcast(site.read(self.value, index), self.width)
                self.k.store(self.square, n * self.width, elements)

            if isinstance(count, int) and count <= _SHORT and stacks:
                for number in range(count):  # so what the parts share is worked out once
                    compute(number)
                return
            with self.k.loop(0, count, "column") as n:
                compute(n)

        self._either(self.height, self.rows, columns)

    def _write(self, site: Site, position: Dim, elements: Expr) -> None:
        shape = (*self.stack, self.rows * self.columns)
        site.write((*self.matrix, position + site.lane), elements, shape)

    def _interleave(self, count: int) -> None:
        k, width = self.k, self.width
        self._compute(0, count)
        columns = [k.load(self.square, min(n, count - 1) * width, width) for n in range(_SHORT)]
        low, high = (k.shuffle(columns[n], columns[n + 1], range(2 * width)) for n in (0, 2))

        def store(rows: Site) -> None:
            for first in range(0, count * width, width):
                picks = [n % count * width + n // count for n in range(first, first + width)]
                left = None if rows.mask is None else self._rest(self.rows) * count - first
                if left is None or not dims.at_most(left, 0):
                    site = self.kernel.site(width, left)
                    self._write(site, self.top * count + first, k.shuffle(low, high, picks))

        self._either(self.height, self.rows, store)

    def _turn(self, left: Dim) -> None:
        k, width = self.k, self.width
        count: Dim = width
        if self.columns % width != 0:
            count = k.named(dims.minimum(self.columns - left, width), "count")
        self._compute(left, count)
        with k.loop(count, width, "absent") as n:
            k.store(self.square, n * width, k.constant(0, self.square.dtype, width))
        columns = [k.load(self.square, n * width, width) for n in range(width)]
        for n, row in enumerate(transpose(k, columns)):
            k.store(self.square, n * width, row)

        def store(site: Site) -> None:
            with k.loop(0, self.height, "row") as n:
                row = k.load(self.square, n * width, width)
                self._write(site, (self.top + n) * self.columns + left, row)

        self._either(count, self.columns, store)
