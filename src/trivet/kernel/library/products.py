"""Linear layers and matrix products. Every sum runs in ascending order, whatever the tile."""

from __future__ import annotations

from numpy.typing import DTypeLike

from trivet.kernel.builder import Builder
from trivet.kernel.built import Kernel
from trivet.kernel.library import sizes
from trivet.kernel.library.sizes import LANES, parts
from trivet.kernel.values import Value

_LONGEST_TILE = 1024
"""Of any dtype, it fits the shared memory of every target."""
_WIDEST_SQUARE = 16


def linear(in_dim: int, out_dim: int, dtype: DTypeLike = "float32") -> Kernel:
    """`out[j] = b[j] + sum_k x[k] * w[k, j]`, with a lane for each `j`."""
    in_dim, out_dim = sizes.checked(in_dim=in_dim, out_dim=out_dim)
    weights, dtype = sizes.elements(in_dim=in_dim, out_dim=out_dim), sizes.number(dtype)
    lanes = min(out_dim, 64)
    k = Builder("linear", lanes=lanes, groups=parts(out_dim, lanes))
    x, w = k.buffer("x", "read", dtype, in_dim), k.buffer("w", "read", dtype, weights)
    b, out = k.buffer("b", "read", dtype, out_dim), k.buffer("out", "write", dtype, out_dim)
    j = k.group * lanes + k.lane
    with k.when(j < out_dim):
        total = k.variable(0, dtype)
        with k.loop(in_dim) as i:
            total += x[i] * w[i * out_dim + j]
        out[j] = b[j] + total
    return k.build()


def linear_tiled(in_dim: int, out_dim: int, tile: int, dtype: DTypeLike = "float32") -> Kernel:
    """`linear`, in which a workgroup of `tile` outputs shares `tile` elements of `x` at a time.

    A tile that is larger than the problem, or than some target allows, is cut to what fits.
    """
    in_dim, out_dim = sizes.checked(in_dim=in_dim, out_dim=out_dim)
    weights, dtype = sizes.elements(in_dim=in_dim, out_dim=out_dim), sizes.number(dtype)
    tile = sizes.tile(tile, most=_LONGEST_TILE)
    lanes, depth = min(tile, max(in_dim, out_dim), LANES), min(tile, in_dim)
    k = Builder("linear_tiled", lanes=lanes, groups=parts(out_dim, lanes))
    x, w = k.buffer("x", "read", dtype, in_dim), k.buffer("w", "read", dtype, weights)
    b, out = k.buffer("b", "read", dtype, out_dim), k.buffer("out", "write", dtype, out_dim)
    staged, total = k.shared("staged", dtype, depth), k.variable(0, dtype)
    j = k.group * lanes + k.lane

    def add_tile(first: Value | int, length: int) -> None:
        nonlocal total
        with k.region("stage"):
            for offset in range(0, length, lanes):
                with k.when(offset + k.lane < length):
                    staged[offset + k.lane] = x[first + offset + k.lane]
            k.barrier()
        with k.region("multiply"):
            with k.when(j < out_dim), k.loop(length) as i:
                total += staged[i] * w[(first + i) * out_dim + j]
            k.barrier()

    whole, rest = divmod(in_dim, depth)
    with k.loop(whole) as step:
        add_tile(step * depth, depth)
    if rest:
        add_tile(whole * depth, rest)
    with k.region("bias"), k.when(j < out_dim):
        out[j] = b[j] + total
    return k.build()


def matmul(
    rows: int, depth: int, columns: int, tile: int = 16, dtype: DTypeLike = "float32"
) -> Kernel:
    """`out = a @ b`, through square tiles of both. A tile is cut to 16, which makes 256 lanes."""
    rows, depth, columns = sizes.checked(rows=rows, depth=depth, columns=columns)
    tile, dtype = sizes.tile(tile, most=_WIDEST_SQUARE), sizes.number(dtype)
    results, across = sizes.elements(rows=rows, columns=columns), parts(columns, tile)
    k = Builder("matmul", lanes=tile * tile, groups=parts(rows, tile) * across)
    a = k.buffer("a", "read", dtype, sizes.elements(rows=rows, depth=depth))
    b = k.buffer("b", "read", dtype, sizes.elements(depth=depth, columns=columns))
    out = k.buffer("out", "write", dtype, results)
    left, right = k.shared("left", dtype, k.lanes), k.shared("right", dtype, k.lanes)
    y, x = divmod(k.lane, tile)
    row, column = k.group // across * tile + y, k.group % across * tile + x
    total = k.variable(0, dtype)
    with k.loop(0, depth, tile) as first:
        with k.region("stage"):
            left[k.lane] = right[k.lane] = 0
            with k.when((row < rows) & (first + x < depth)):
                left[k.lane] = a[row * depth + first + x]
            with k.when((first + y < depth) & (column < columns)):
                right[k.lane] = b[(first + y) * columns + column]
            k.barrier()
        with k.region("multiply"):
            for i in range(tile):
                total += left[y * tile + i] * right[i * tile + x]
            k.barrier()
    with k.region("store"), k.when((row < rows) & (column < columns)):
        out[row * columns + column] = total
    return k.build()
