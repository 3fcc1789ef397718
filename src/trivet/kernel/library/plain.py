"""The linear layer at its plainest, to hold the tiled one against. It shares none of its code."""

from __future__ import annotations

from numpy.typing import DTypeLike

from trivet.kernel.builder import Builder
from trivet.kernel.built import Kernel
from trivet.kernel.library import sizes


def linear_tiled_reference(
    in_dim: int, out_dim: int, tile: int = 1, dtype: DTypeLike = "float32"
) -> Kernel:
    """What `linear_tiled` gives, with no lanes and no shared memory. `tile` is only checked."""
    in_dim, out_dim = sizes.checked(in_dim=in_dim, out_dim=out_dim)
    sizes.tile(tile, most=1)
    weights, dtype = sizes.elements(in_dim=in_dim, out_dim=out_dim), sizes.number(dtype)
    k = Builder("linear_tiled_reference", groups=out_dim)
    x = k.buffer("x", "read", dtype, in_dim)
    w = k.buffer("w", "read", dtype, weights)
    b = k.buffer("b", "read", dtype, out_dim)
    out = k.buffer("out", "write", dtype, out_dim)
    total = k.variable(0, dtype)
    with k.loop(in_dim) as row:
        total.set(total + x[row] * w[row * out_dim + k.group])
    out[k.group] = b[k.group] + total
    return k.build()
