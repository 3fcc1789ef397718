"""Where NumPy would keep an array's elements, as far as that decides what shares memory.

Compiled code has no strides. But `reshape` and `ravel` give a view of some arrays and a copy of
others, and a function that assigns to either array afterwards can tell which.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from trivet.ir import dims
from trivet.ir.dims import Dim

Strides = tuple[Dim, ...]
Layout = Strides | None
"""The distance between neighbours along each axis, in elements. None if it is not known."""


def packed(shape: Sequence[Dim]) -> Strides:
    """C order."""
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def is_packed(shape: Sequence[Dim], layout: Layout) -> bool | None:
    """None if that cannot be told yet."""
    if layout is None:
        return None
    pairs = zip(shape, layout, packed(shape), strict=True)
    return all(size == 1 or a == b for size, a, b in pairs) or _unless_open(shape, layout)


def is_ordered(shape: Sequence[Dim], layout: Layout) -> bool:
    """Whether later axes lie closer together, so that what is computed from it is in C order."""
    if layout is None:
        return sum(size != 1 for size in shape) <= 1
    pairs = zip(shape, layout, strict=True)
    gaps = [dims.maximum(gap, -gap) for size, gap in pairs if size != 1 and gap != 0]
    return all(dims.at_most(inner, outer) for outer, inner in itertools.pairwise(gaps))


def spread(shape: Sequence[Dim], layout: Layout, new: Sequence[Dim]) -> Layout:
    """The layout of a broadcast."""
    if layout is None:
        return None
    kept = [0 if size == 1 else stride for size, stride in zip(shape, layout, strict=True)]
    return (*[0] * (len(new) - len(shape)), *kept)


def regrouped(
    shape: Sequence[Dim], layout: Layout, new: Sequence[Dim]
) -> tuple[bool | None, Layout]:
    """Whether a reshape is a view, and its layout. It is if no new axis spans two runs."""
    runs = _runs(shape, layout)
    strides: list[Dim] = []
    left, stride = runs.pop() if runs else (1, 1)
    for size in reversed(new):
        if left == 1 and runs:
            left, stride = runs.pop()
        if runs and dims.modulo(left, size) != 0:
            shares = None if layout is None else _unless_open(shape, layout)
            return shares, None if shares is None else packed(new)
        strides.insert(0, stride)
        left, stride = dims.floor_div(left, size), stride * size
    return True, None if layout is None else tuple(strides)


def _runs(shape: Sequence[Dim], layout: Layout) -> list[tuple[Dim, Dim]]:
    """The length and stride of each stretch of axes whose elements are evenly spaced."""
    runs: list[tuple[Dim, Dim]] = []
    for size, stride in zip(shape, layout or packed(shape), strict=True):
        if size != 1:
            joins = layout is not None and runs and runs[-1][1] == size * stride
            runs.append((size * (runs.pop()[0] if joins else 1), stride))
    return runs


def _unless_open(shape: Sequence[Dim], strides: Strides) -> bool | None:
    """No, unless a size that is not fixed may turn out to make it yes."""
    return None if dims.symbols(*shape, *strides) else False
