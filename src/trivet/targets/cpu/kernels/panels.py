"""Lays a right operand out as panels: for each step along the depth, one row of a tile."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value
from trivet.ir.indices import Index
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Buffer, Expr
from trivet.ops.views import locate
from trivet.targets.cpu.kernels.tiles import Tile
from trivet.targets.generic.site import GroupKernel, Site


def arrange(matrices: Array, columns: int) -> Array:
    """Weights `[batch, depth, n]` as `[batch, panel, depth, columns]`, padded with zeros."""
    batch, depth, count = matrices.shape
    if count % columns:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, -count % columns)])
    return matrices.reshape(batch, depth, -1, columns).transpose(0, 2, 1, 3)


def pack(
    kernel: GroupKernel,
    tile: Tile,
    value: Value,
    index: Callable[[Dim, Dim], Index],
    shape: tuple[Dim, Dim],
    panel: Buffer,
    offset: Dim,
) -> None:
    """Copies `value[index(step, column)]` for `shape` steps and columns into one panel.

    Columns past the end get finite filler. Up to `tile.width - 1` steps past it may be written.
    """
    k, width, (depth, columns) = kernel.k, tile.width, shape
    axes = indices.coordinates(shape, "packed")
    down, along = (dims.slope(locate(value, index(*axes))[1], axis) for axis in axes)

    def read(site: Site, step: Dim, column: Dim) -> Expr:
        return k.broadcast(site.read(value, index(step, column)).cast(tile.dtype), width)

    with k.loop(0, tile.vectors, "vector") as vector:
        first, start = vector * width, offset + vector * width

        def transposed(site: Site, step: Dim) -> None:
            sources = [dims.minimum(first + n, columns - 1) for n in range(width)]
            rows = [read(site, step + site.lane, source) for source in sources]
            for n, row in enumerate(transpose(k, rows)):
                k.store(panel, start + (step + n) * tile.columns, row)

        if down == 1 and along != 1:
            kernel.sweep(0, depth, width, transposed)
            return
        site = kernel.site(width, columns - first)
        with k.loop(0, depth, "step") as step:
            row = site.where(
                [columns - 1 - first],
                tile.dtype,
                lambda: read(site, step, first + site.lane),
                lambda: k.constant(0, tile.dtype),
            )
            k.store(panel, start + step * tile.columns, k.broadcast(row, width))


def transpose(k: KernelBuilder, rows: list[Expr]) -> list[Expr]:
    """Transposes a square of vectors, by interleaving its two halves again and again."""
    half = len(rows) // 2
    low = [pick for n in range(half) for pick in (n, n + 2 * half)]
    high = [pick + half for pick in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [k.shuffle(a, b, picks) for a, b in pairs for picks in (low, high)]
    return rows
