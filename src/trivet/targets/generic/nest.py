"""A loop nest over a group's result, which computes each element by its contracts' lowerings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


def build(query: Query, width: int = 1) -> Lowering:
    """With a `width`, the innermost axis runs in vectors."""
    group = query.group
    kernel, value = GroupKernel(group), group.output
    if last := value.made_by(ops.reshape):  # the axes before it are walked with no division
        (value,) = last.inputs

    def element(site: Site, index: Index) -> None:
        site.write(index, site.read(value, index), value.shape)

    split = contiguous_from(group, value)
    for_each(kernel, value.shape, split, width, _reads_per_element(group), element)
    return kernel.finish()


def for_each(
    kernel: GroupKernel,
    shape: Shape,
    split: int,
    width: int,
    cost: Dim,
    element: Callable[[Site, Index], None],
) -> None:
    """Spreads `shape` over the grid. The axes from `split` on count as one, the innermost."""
    k, outer, inner = kernel.k, shape[:split], shape[split:]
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
            for position in range(length):
                at(kernel.site(), position)
        elif whole:
            kernel.sweep(0, length, width, at)
        else:
            start = k.named(part * share, "start") * width
            if length % width == 0:
                count = k.named(dims.minimum(share, (length - start) // width), "count") * width
            else:
                count = k.named(dims.minimum(piece, length - start), "count")
            kernel.sweep(start, start + count, width, at)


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


def contiguous_from(group: Group, value: Value) -> int:
    """The first of the trailing axes that every access walks as if they were one."""
    shape, probe = value.shape, GroupKernel(group)
    axes = indices.coordinates(shape)
    probe.site().read(value, axes)
    long = [axis for axis, size in enumerate(shape) if size != 1]
    split = long.pop() if long else 0
    for axis in reversed(long):
        for access in probe.accesses:
            outer, inner = dims.slope(access, axes[axis]), dims.slope(access, axes[split])
            if outer is None or inner is None or outer != inner * shape[split]:
                return split
        split = axis
    return split


def _reads_per_element(group: Group) -> Dim:
    anchor = group.anchor
    if anchor is None:
        return 1
    if isinstance(anchor.op, ops.Contraction):
        return dims.product(anchor.op.product(anchor).depth)
    if anchor.op is ops.reduce:
        length: Dim = anchor.inputs[0].shape[anchor["axis"]]
        return length
    return dims.product(anchor.attributes.get("window", ()))
