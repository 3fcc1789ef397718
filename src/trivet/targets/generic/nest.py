"""A loop nest over a group's result, which computes each element by its contracts' lowerings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ir.indices import Index, Shape
from trivet.kir.builder import KernelBuilder
from trivet.passes.groups import Group
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.site import GroupKernel, Site

WORKGROUP_ELEMENTS = 1 << 14
"""About as much light work as it takes to pay for handing it to another thread."""
_SHORT = 3
"""An innermost axis of up to this many elements is unrolled, as a vector would be mostly empty."""
_CUTS = 7
"""A row is cut no more often than this, as each piece has its own copy of the code."""


def build(query: Query, width: int = 1, lanes: int = 1) -> Lowering:
    """With a `width`, the innermost axis runs in vectors. With `lanes`, each takes one element."""
    group = query.group
    kernel, value = GroupKernel(group, lanes=lanes), walked(group)

    def element(site: Site, index: Index) -> None:
        site.write(index, site.read(value, index), value.shape)

    study = Study(group, value)
    split, cost = study.run(value.rank).start, reads_per_element(group)
    for_each(kernel, value.shape, split, width, cost, element, study.cuts(split))
    return kernel.finish()


def walked(group: Group) -> Value:
    """The result before the views that move no element. Its axes are walked with no division."""
    value = group.output
    while node := value.made_by(ops.reshape) or value.made_by(ops.transpose):
        (x,) = node.inputs
        long = [axis for axis in node.attributes.get("order", ()) if x.shape[axis] != 1]
        if long != sorted(long):
            break
        value = x
    return value


class Study:
    """How the indices that decide an element of a value move along each of its axes."""

    def __init__(self, group: Group, value: Value) -> None:
        probe, self._shape = GroupKernel(group), value.shape
        self._axes = indices.coordinates(value.shape)
        probe.site().read(value, self._axes)
        self._accesses = list(dict.fromkeys(probe.accesses))

    def run(self, stop: int) -> range:
        """The axes just before `stop` that every access walks as if they were one."""
        shape, axes = self._shape, self._axes
        long = [axis for axis in range(stop) if shape[axis] != 1]
        start = long.pop() if long else 0
        for axis in reversed(long):
            for access in self._accesses:
                outer, inner = dims.slope(access, axes[axis]), dims.slope(access, axes[start])
                if outer is None or inner is None or outer != inner * shape[start]:
                    return range(start, stop)
            start = axis
        return range(start, stop)

    def cuts(self, split: int) -> list[int]:
        """Where along the last axis a part or a margin starts, if it alone is from `split` on."""
        if split != len(self._axes) - 1:
            return []
        axis = self._axes[split]
        found = [cut for x in self._accesses for cut in (axis - x, axis + x + 1)]
        return sorted({cut for cut in found if isinstance(cut, int)})


def for_each(
    kernel: GroupKernel,
    shape: Shape,
    split: int,
    width: int,
    cost: Dim,
    element: Callable[[Site, Index], None],
    cuts: Sequence[int] | None = None,
) -> None:
    """Spreads `shape` over the grid. The axes from `split` on count as one, the innermost.

    With `cuts`, an element may be visited twice, and no vector of a short row crosses one of them.
    """
    k, outer, inner = kernel.k, shape[:split], shape[split:]
    if k.lanes > 1:
        count = dims.product(shape)
        (group,) = k.grid(dims.ceil_div(count, k.lanes))
        with kernel.provided(count - 1 - (number := group * k.lanes + k.lane)):
            index = indices.unflatten(k.named(number, "element", below=count), shape)
            element(kernel.site(), _bounded(k, index, shape))
        return
    length = dims.product(inner)
    share = dims.maximum(dims.floor_div(WORKGROUP_ELEMENTS, cost * width), 1)
    piece = share * width
    rows = dims.maximum(dims.floor_div(piece, length), 1)
    whole = dims.at_most(length, piece)
    band, part = k.grid(
        dims.ceil_div(dims.product(outer), rows), 1 if whole else dims.ceil_div(length, piece)
    )
    with each_row(k, outer, band, rows) as row:

        def at(site: Site, first: Dim) -> None:
            element(site, (*row, *indices.unflatten(first + site.lane, inner)))

        if isinstance(length, int) and length <= _SHORT and whole:
            site = kernel.site()
            for position in range(length):
                at(kernel.site() if site.given else site, position)
        elif isinstance(length, int) and whole and cuts is not None and width > 1:
            inside = [cut for cut in cuts if 0 < cut < length]
            for start, stop in pairwise([0, *(inside if len(inside) <= _CUTS else ()), length]):
                _cover(kernel, start, stop, width, at)
        elif whole:
            kernel.sweep(0, length, width, at)
        else:
            first = k.named(part * share, "start") * width
            if length % width == 0:
                count = k.named(dims.minimum(share, (length - first) // width), "count") * width
            else:
                count = k.named(dims.minimum(piece, length - first), "count")
            kernel.sweep(first, first + count, width, at)


def _cover(
    kernel: GroupKernel, start: int, stop: int, width: int, body: Callable[[Site, Dim], None]
) -> None:
    """Like `sweep` with no masked copy of the body: the last vector overlaps the one before."""
    k, width = kernel.k, min(width, 1 << (stop - start).bit_length() - 1)
    with k.loop(0, dims.ceil_div(stop - start, width), "vector") as vector:
        first = start + vector * width
        if (stop - start) % width:
            first = k.bind(k.index(dims.minimum(first, stop - width)), "first", start, stop - width)
        body(kernel.site(width), first)


@contextmanager
def each_row(k: KernelBuilder, shape: Shape, band: Dim, rows: Dim) -> Iterator[Index]:
    """Loops over one band of `rows` consecutive indices of `shape`, dividing once for each line."""
    last = max((axis for axis, size in enumerate(shape) if size != 1), default=0)
    first = k.named(band * rows, "first")
    stop = k.named(dims.minimum(first + rows, dims.product(shape)), "stop")
    if dims.product(shape[:last]) == 1 or rows == 1:
        with k.loop(first, first + 1 if rows == 1 else stop, "row") as row:
            yield _bounded(k, indices.unflatten(row, shape), shape)
        return
    size = shape[last]
    with k.loop(dims.floor_div(first, size), dims.ceil_div(stop, size), "line") as line:
        before = _bounded(k, indices.unflatten(line, shape[:last]), shape)
        ends = dims.maximum(first - line * size, 0), dims.minimum(stop - line * size, size)
        with k.loop(*ends, "row") as row:
            yield (*before, row, *[0] * len(shape[last + 1 :]))


def _bounded(k: KernelBuilder, index: Index, shape: Shape) -> Index:
    return tuple(k.named(i, "at", below=size) for i, size in zip(index, shape, strict=False))


def reads_per_element(group: Group) -> Dim:
    anchor = group.anchor
    if anchor is None:
        return 1
    if isinstance(anchor.op, ops.Contraction):
        return dims.product(anchor.op.product(anchor).depth)
    if anchor.op is ops.reduce:
        length: Dim = anchor.inputs[0].shape[anchor["axis"]]
        return length
    return dims.product(anchor.attributes.get("window", ()))
