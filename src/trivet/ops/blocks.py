"""Activations as signed bytes, with a scale for each block of a row, for products with codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trivet.ir import dims
from trivet.ir.builder import emit
from trivet.ir.constants import constant
from trivet.ir.dtypes import Array, f32, i8, i32
from trivet.ir.graph import InvalidNode, Role, TensorType, Value
from trivet.ops import elementwise, joins, views
from trivet.ops.broadcasting import broadcast_to
from trivet.ops.contract import Composite, check_dtype
from trivet.ops.conversions import bitcast, convert
from trivet.ops.matrices import BLOCK, QUAD, QUADS
from trivet.ops.reductions import MAX, SUM, reduce

LARGEST = 127


@dataclass(frozen=True)
class Record:
    """The words of a block: its bytes, its scale, and two for each group of `group` steps."""

    group: int
    SCALE: ClassVar = QUADS

    @classmethod
    def of(cls, blocks: Value) -> Record:
        return cls(2 * BLOCK // (dims.evaluate(blocks.shape[-1], {}) - QUADS - 1))

    @property
    def groups(self) -> int:
        return BLOCK // self.group

    @property
    def words(self) -> int:
        return self.minus(self.groups)

    def quads(self, group: int) -> range:
        return range(group * self.group // QUAD, (group + 1) * self.group // QUAD)

    def start(self, group: int) -> int:
        """An i32: what the weights' zero adds to the exact sum."""
        return QUADS + 1 + group

    def minus(self, group: int) -> int:
        """An f32: what an offset of 1 adds to the result."""
        return self.start(self.groups) + group


class ToBlocks(Composite):
    """f32 `[..., inputs]` as i32 `[..., blocks, Record.words]`."""

    role = Role.REDUCTION

    def __call__(self, x: Value, *, zero: int, group: int) -> Value:
        return emit(self, x, zero=zero, group=group)

    def infer(self, x: TensorType, *, zero: int, group: int) -> TensorType:
        check_dtype(self, frozenset({f32}), x)
        if not x.rank or x.shape[-1] % BLOCK != 0:
            raise InvalidNode(f"the rows of {x} do not fill blocks of {BLOCK}")
        return TensorType(i32, (*x.shape[:-1], x.shape[-1] // BLOCK, Record(group).words))

    def evaluate(self, x: Array, *, zero: int, group: int) -> Array:
        blocks = x.reshape(*x.shape[:-1], -1, BLOCK).astype(np.float32)
        most = abs(blocks).max(-1, keepdims=True)
        steps = np.nan_to_num(np.rint(blocks * (LARGEST / most))).clip(-128, 127).astype(np.int8)
        sums, scale = -steps.reshape(*most.shape[:-1], -1, group).sum(-1, np.int32), most / LARGEST
        parts = steps, scale, sums * zero, sums.astype(np.float32) * scale
        return np.concatenate([part.view(np.int32) for part in parts], -1)

    def decompose(self, x: Value, *, zero: int, group: int) -> Value:
        shape = *x.shape[:-1], x.shape[-1] // BLOCK
        blocks = views.reshape(x, (*shape, BLOCK))
        most = reduce(elementwise.absolute(blocks), MAX, [-1], keep=True)
        scaled = elementwise.round_even(blocks * broadcast_to(LARGEST / most, blocks.shape))
        steps, scale = convert(convert(scaled, i8), i32), most / LARGEST
        quads = views.reshape(elementwise.bit_and(steps, 0xFF), (*shape, QUADS, QUAD))
        shifts = broadcast_to(constant(np.arange(0, 32, 8, dtype=np.int32)), quads.shape)
        words = reduce(elementwise.shift_left(quads, shifts), SUM, [-1])
        sums = -reduce(views.reshape(steps, (*shape, BLOCK // group, group)), SUM, [-1])
        minus = convert(sums, f32) * broadcast_to(scale, sums.shape)
        parts = words, bitcast(scale, i32), sums * zero, bitcast(minus, i32)
        return joins.concat(parts, len(shape))


to_blocks = ToBlocks("to_blocks")
