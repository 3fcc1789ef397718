"""Kernels that take each row from its start to its end, and share out the rows."""

from __future__ import annotations

from typing import NamedTuple

from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.indices import Index
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr
from trivet.ops.contract import replaced
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.nest import for_each
from trivet.targets.generic.site import GroupKernel, Site


def cumulate(query: Query, width: int = 1) -> Lowering:
    """With a `width`, rows that lie side by side in memory run in vectors."""
    node, kernel = query.group.anchor, GroupKernel(query.group)
    assert node is not None
    (x,), axis, by, k = node.inputs, node["axis"], node["by"], kernel.k

    def row(site: Site, index: Index) -> None:
        total = k.variable(k.constant(by.identity(x.dtype), x.dtype, site.width))
        with k.loop(0, x.shape[axis]) as i:
            at = replaced(index, axis, i)
            total.value = by.join(total.value, site.read(x, at))
            site.finish(at, total.value)

    width = 1 if x.shape[-1] == 1 or axis == x.rank - 1 else width
    for_each(kernel, replaced(x.shape, axis, 1), x.rank - 1, width, x.shape[axis], row)
    return kernel.finish()


def argsort(query: Query) -> Lowering:
    """A heap keeps the best `count` so far, so most elements of a long row cost one comparison."""
    node, kernel = query.group.anchor, GroupKernel(query.group)
    assert node is not None
    (x,), axis, count, k = node.inputs, node["axis"], node["count"], kernel.k
    heap = _Heap(k, dtypes.unsigned(x.dtype.computed.bits), count)

    def row(site: Site, index: Index) -> None:
        def entry(i: Dim) -> _Entry:
            key = _key(site.read(x, replaced(index, axis, i)))
            return _Entry(~key if node["descending"] else key, k.index(i))

        with kernel.provided(count - 1):
            with k.loop(0, count) as i:
                heap.put(i, entry(i))
            with k.loop(0, count // 2) as i:
                parent = count // 2 - 1 - i
                heap.sink(heap.get(parent), parent, count)
            with k.loop(count, x.shape[axis]) as i:
                candidate = entry(i)
                with k.when(candidate.key < heap.get(0).key):
                    heap.sink(candidate, 0, count)
            with k.loop(0, count) as i:
                last = count - 1 - i
                site.finish(replaced(index, axis, last), heap.get(0).position)
                heap.sink(heap.get(last), 0, last)

    for_each(kernel, replaced(x.shape, axis, 1), x.rank, 1, x.shape[axis] + 16 * count, row)
    return kernel.finish()


def _key(x: Expr) -> Expr:
    """An unsigned integer that sorts as `x` does."""
    k, unsigned = x.builder, dtypes.unsigned(x.dtype.bits)
    sign = 1 << (x.dtype.bits - 1)
    if not x.dtype.is_float:
        return x.cast(unsigned) ^ sign if x.dtype.is_signed else x.cast(unsigned)
    bits = x.bitcast(unsigned)
    return k.select(x.differs(x), unsigned.highest, k.select(x < 0, ~bits, bits | sign))


class _Entry(NamedTuple):
    key: Expr
    position: Expr

    def follows(self, other: _Entry) -> Expr:
        tied = self.key.equals(other.key) & (self.position > other.position)
        return (self.key > other.key) | tied


class _Heap:
    """A binary heap in scratch. No entry follows its parent, so the root is the last in order."""

    def __init__(self, k: KernelBuilder, key: DType, capacity: Dim) -> None:
        self._k = k
        self._keys = k.local("keys", key, capacity)
        self._positions = k.local("positions", dtypes.i64, capacity)

    def get(self, slot: Dim) -> _Entry:
        return _Entry(self._k.load(self._keys, slot), self._k.load(self._positions, slot))

    def put(self, slot: Dim, entry: _Entry) -> None:
        self._k.store(self._keys, slot, entry.key)
        self._k.store(self._positions, slot, entry.position)

    def sink(self, entry: _Entry, slot: Dim, size: Dim) -> None:
        """Puts `entry` in place of what is at `slot`, or below it among the first `size`."""
        k, end = self._k, self._k.index(size)
        hole = k.variable(k.index(slot))
        sinking = k.variable(2 * hole.value + 1 < end)
        with k.repeat(sinking):
            left = 2 * hole.value + 1
            right = k.apply("min", left + 1, end - 1)
            later = self.get(k.bind(right, "right")).follows(self.get(k.bind(left, "left")))
            child = k.select(later, right, left)
            rising = self.get(k.bind(child, "child"))
            moves = rising.follows(entry)
            with k.when(moves):
                self.put(k.bind(hole.value, "hole"), rising)
                hole.value = child
            sinking.value = moves & (2 * child + 1 < end)
        self.put(k.bind(hole.value, "hole"), entry)
