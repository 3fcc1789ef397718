"""Kernels that are ready to run on any target, written with the public builder."""

from trivet.kernel.library.plain import linear_tiled_reference
from trivet.kernel.library.products import linear, linear_tiled, matmul
from trivet.kernel.library.registry import Entry, entries
from trivet.kernel.library.rows import attention, layer_norm, reduce, scan, softmax

__all__ = [
    "Entry",
    "attention",
    "entries",
    "layer_norm",
    "linear",
    "linear_tiled",
    "linear_tiled_reference",
    "matmul",
    "reduce",
    "scan",
    "softmax",
]
