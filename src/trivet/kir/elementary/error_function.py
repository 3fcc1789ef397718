"""The error function, from one polynomial and with no division."""

from __future__ import annotations

from trivet.kir.builder import KernelBuilder
from trivet.kir.elementary import tables
from trivet.kir.elementary.floats import at_most, polynomial, with_sign_of
from trivet.kir.nodes import Expr


def erf(k: KernelBuilder, x: Expr) -> Expr:
    """Fits a root of erfc, which is far smoother than erfc, and squares it back.

    The root is held as w = n (1 - erfc^(1/n)), which keeps its relative accuracy near zero.
    Squaring halves n and turns w into w - w^2 / 2n. The last step, w - w^2 / 4, cannot exceed 1.
    """
    magnitude = at_most(k, abs(x), tables.ERF_LIMIT[x.dtype])
    w = k.fma(magnitude, polynomial(k, magnitude, tables.ERF[x.dtype]), magnitude)
    for remaining in range(tables.ERF_SQUARINGS, 0, -1):
        n = 2**remaining
        w = k.fma(w * (-0.5 / n), w, w)
    return with_sign_of(w, x)
