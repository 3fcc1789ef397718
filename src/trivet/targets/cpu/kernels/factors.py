"""The forms in which a tile holds the factors of a contraction, and multiplies them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trivet.ir import dtypes
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Node
from trivet.kir.nodes import Expr
from trivet.kir.semantics import DOTS
from trivet.ops.contractions import SMALL_WEIGHT, Contraction, multiply_add
from trivet.targets.cpu.kernels.unit import VectorUnit


@dataclass(frozen=True)
class Form:
    left: DType
    right: DType
    dot: str | None = None
    """The op that multiplies words of several factors. With none, a word is one factor."""
    products: int = 1
    """How many multiplying instructions that takes."""
    spare: int = 0
    """The registers that those need."""

    @property
    def word(self) -> DType:
        return dtypes.i32 if self.dot else self.left

    @property
    def pack(self) -> int:
        """The factors in a word."""
        return self.word.size // self.left.size

    def multiply_add(self, x: Expr, y: Expr, chain: Expr) -> Expr:
        return x.builder.apply(self.dot, x, y, chain) if self.dot else multiply_add(x, y, chain)

    def excess(self, given: DType) -> int:
        """What is added to a left factor of the `given` type, so that it fits this form's."""
        return int(self.left.lowest - given.lowest) if self.pack == 4 else 0

    def words(self, runs: Array) -> Array:
        """Weights `[batch, runs, factors, n]` as `[batch, words, n]`. A run ends with a word."""
        batch, _, length, columns = runs.shape
        runs = runs.astype(self.right.numpy, copy=False)
        if self.pack == 1:
            return runs.reshape(batch, -1, columns)
        whole = np.pad(runs, [(0, 0), (0, 0), (0, -length % self.pack), (0, 0)])
        together = whole.reshape(batch, -1, self.pack, columns).swapaxes(2, 3)
        return np.ascontiguousarray(together).view(np.int32)[..., 0]


_COSTS = {"dot_u8_saturating": (2, 2), "dot_i16": (1, 1)}


def form_of(unit: VectorUnit, node: Node, packed: bool) -> Form:
    """The fastest form that is exact. Only weights that are `packed` ahead can go into words."""
    assert isinstance(node.op, Contraction)
    if packed and node.op.integral and node.inputs[0].dtype.is_integer:
        for name in unit.dots:
            if not DOTS[name].saturates or node["largest"] <= SMALL_WEIGHT:
                return Form(DOTS[name].left, DOTS[name].right, name, *_COSTS.get(name, (1, 0)))
    dtype = node.op.factor_type(node)
    return Form(dtype, dtype)
