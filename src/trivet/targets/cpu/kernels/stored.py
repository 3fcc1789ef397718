"""Reads vectors of numbers that are stored in fewer bits than they are computed in."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.kir import narrow
from trivet.kir.nodes import Expr
from trivet.targets.generic.site import GroupKernel


def vector(kernel: GroupKernel, value: Value, offset: Dim, width: int) -> Expr:
    """Of one of the group's inputs. Every vector unit widens f16 in one instruction."""
    loaded = kernel.k.load(kernel.buffers[value], offset, width)
    if value.dtype is dtypes.f16:
        return kernel.k.widen_half(loaded)
    return narrow.widen(kernel.k, loaded, value.dtype) if value.dtype.is_narrow else loaded
