"""Joins by a monoid in the form that costs least when there are many elements to join.

The exact maximum of two floats is a long chain of instructions on x86, for the sake of NaN and
of -0. Integers that are ordered as the floats are need one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir.nodes import Expr
from trivet.ops.reductions import Monoid

_MAGNITUDE = (1 << 31) - 1


@dataclass(frozen=True)
class Joining:
    """Elements `enter` the type that they are `held` in, are joined there, and then `leave`."""

    by: Monoid
    dtype: DType

    @property
    def held(self) -> DType:
        keyed = self.dtype is dtypes.f32 and self.by in (ops.MAX, ops.MIN)
        return dtypes.i32 if keyed else self.dtype

    @property
    def identity(self) -> float:
        identity = self.by.identity(self.dtype)
        if self.held is self.dtype:
            return identity
        bits = int(np.float32(identity).view(np.int32))
        return bits ^ (bits >> 31 & _MAGNITUDE)

    def enter(self, x: Expr) -> Expr:
        if self.held is self.dtype:
            return x
        winner = self.held.highest if self.by is ops.MAX else self.held.lowest
        return x.builder.select(x.differs(x), winner, _mirrored(x.bitcast(self.held)))

    def leave(self, joined: Expr) -> Expr:
        return joined if self.held is self.dtype else _mirrored(joined).bitcast(self.dtype)


def _mirrored(bits: Expr) -> Expr:
    """Reverses the order of the negative numbers. Both ends of the range are the bits of a NaN."""
    return bits ^ ((bits >> 31) & _MAGNITUDE)
