"""Kernels that take each row from its start to its end, and share out the rows."""

from __future__ import annotations

from collections.abc import Callable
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

_Finish = Callable[[Dim, Expr], None]
"""Takes a place in the order, and the position of the element that has it."""


def cumulate(query: Query, width: int = 1, lanes: int = 1) -> Lowering:
    """With a `width`, rows that lie side by side in memory run in vectors."""
    node, kernel = query.group.anchor, GroupKernel(query.group, lanes=lanes)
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
    node, kernel = query.group.anchor, GroupKernel(query.group)
    assert node is not None
    (x,), axis, count, k = node.inputs, node["axis"], node["count"], kernel.k
    size, unsigned = x.shape[axis], dtypes.unsigned(x.dtype.computed.bits)
    sort = (_Merger if count == size else _Heap)(k, unsigned, count)

    def row(site: Site, index: Index) -> None:
        def entry(i: Dim) -> _Entry:
            key = sort_key(site.read(x, replaced(index, axis, i)))
            return _Entry(~key if node["descending"] else key, k.index(i))

        with kernel.provided(count - 1):
            sort.run(size, entry, lambda i, found: site.finish(replaced(index, axis, i), found))

    for_each(kernel, replaced(x.shape, axis, 1), x.rank, 1, size + 16 * count, row)
    return kernel.finish()


def sort_key(x: Expr) -> Expr:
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


class _Sorter:
    """Finds the first `count` entries in order, with slots for entries in scratch."""

    def __init__(self, k: KernelBuilder, key: DType, count: Dim) -> None:
        self._k, self._count = k, count
        self._keys = k.local("keys", key, self._slots())
        self._positions = k.local("positions", dtypes.i64, self._slots())

    def _slots(self) -> Dim:
        return self._count

    def run(self, size: Dim, entry: Callable[[Dim], _Entry], finish: _Finish) -> None:
        raise NotImplementedError

    def get(self, slot: Dim) -> _Entry:
        return _Entry(self._k.load(self._keys, slot), self._k.load(self._positions, slot))

    def put(self, slot: Dim, entry: _Entry) -> None:
        self._k.store(self._keys, slot, entry.key)
        self._k.store(self._positions, slot, entry.position)


class _Merger(_Sorter):
    """Sorts all of a row by merging ever longer runs, from one half of the slots to the other.

    No branch depends on the data. A merge works from both ends at once, as each step must wait for
    the one before. It looks one slot past the end of a run, so the halves have spare slots around.
    """

    def _slots(self) -> Dim:
        return 2 * self._count + 3

    def run(self, size: Dim, entry: Callable[[Dim], _Entry], finish: _Finish) -> None:
        k, length = self._k, self._k.index(size)
        for spare in (0, size + 1, 2 * size + 2):
            self.put(spare, _Entry(k.constant(0, self._keys.dtype), length))
        with k.loop(0, size) as i:
            self.put(1 + i, entry(i))
        half, width = k.variable(k.index(1)), k.variable(k.index(1))
        unsorted = k.variable(length > 1)
        with k.repeat(unsorted):
            source, run = half.value, width.value
            target = length + 3 - source
            with k.loop(0, k.bind((length + 2 * run - 1) / (2 * run), "pairs")) as pair:
                start = source + k.index(pair) * 2 * run
                middle, stop = (k.apply("min", start + n * run, source + length) for n in (1, 2))
                self._merge(start, middle, stop, target - source)
            half.value, width.value, unsorted.value = target, 2 * run, 2 * run < length
        first = k.bind(half.value, "first")
        with k.loop(0, size) as i:
            finish(i, k.load(self._positions, first + i))

    def _merge(self, start: Expr, middle: Expr, stop: Expr, shift: Expr) -> None:
        """Of two equal keys, the left run's comes first."""
        k = self._k
        heads = k.variable(start), k.variable(middle)
        tails = k.variable(middle - 1), k.variable(stop - 1)
        first, last = k.bind(start + shift, "first"), k.bind(stop - 1 + shift, "last")
        with k.loop(0, k.bind((stop - start + 1) >> 1, "steps")) as step:
            for ends, way, slot in ((heads, 1, first + step), (tails, -1, last - step)):
                i, j = (end.value for end in ends)
                left, right = (k.load(self._keys, k.bind(at, "at")) for at in (i, j))
                if way > 0:
                    from_left = (j >= stop) | ((i < middle) & (left <= right))
                else:
                    from_left = (j < middle) | ((i >= start) & (left > right))
                taken = from_left.cast(dtypes.i64)  # LLVM would make a branch of a select
                self.put(slot, self.get(k.bind(j + ((i - j) & -taken), "chosen")))
                ends[0].value, ends[1].value = i + taken * way, j + way - taken * way


class _Heap(_Sorter):
    """Keeps the best `count` so far, so most elements of a long row cost one comparison.

    No entry follows its parent, so the root is the last in order.
    """

    def run(self, size: Dim, entry: Callable[[Dim], _Entry], finish: _Finish) -> None:
        k, count = self._k, self._count
        with k.loop(0, count) as i:
            self.put(i, entry(i))
        with k.loop(0, count // 2) as i:
            parent = count // 2 - 1 - i
            self._sink(self.get(parent), parent, count)
        with k.loop(count, size) as i:
            candidate = entry(i)
            with k.when(candidate.key < self.get(0).key):
                self._sink(candidate, 0, count)
        with k.loop(0, count) as i:
            last = count - 1 - i
            finish(last, self.get(0).position)
            self._sink(self.get(last), 0, last)

    def _sink(self, entry: _Entry, slot: Dim, size: Dim) -> None:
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
