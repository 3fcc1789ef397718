"""The kind of contract that works on one element of each operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trivet.ir import dtypes
from trivet.ir.builder import emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import BOOL, Array, DType
from trivet.ir.graph import Node, NoRule, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index
from trivet.kir import narrow
from trivet.kir.nodes import Expr
from trivet.ops.broadcasting import broadcast_to, common_shape
from trivet.ops.contract import Lowered, Site, check_dtype, check_shape
from trivet.ops.conversions import convert, widened
from trivet.ops.views import all_mapped, or_zeros, summed

Partial = Callable[..., Value | None]
"""From a change in one operand, all the operands and the result, to the change in the result."""


class Elementwise(Lowered):
    """An op whose operands have one dtype and one shape.

    `evaluate` and `scalar` see narrow types widened, and their result is rounded afterwards.
    `on_dims` folds shape arithmetic, and may give None where it cannot. `derivative` takes the one
    operand and the result. Other ops give `partials`, one for each operand, and `linear` lists the
    sets of operands in which the op is linear, so that their partials are their transposes too.
    """

    role = Role.ELEMENTWISE

    def __init__(
        self,
        name: str,
        *,
        accepts: frozenset[DType],
        evaluate: Callable[..., Any],
        scalar: Callable[..., Expr],
        exact: bool = False,
        returns: DType | None = None,
        on_dims: Callable[..., Dim | None] | None = None,
        derivative: Callable[[Value, Value], Value] | None = None,
        partials: Sequence[Partial] = (),
        linear: Sequence[set[int]] = (),
    ) -> None:
        super().__init__(name)
        self.accepts, self.returns, self.folds = accepts, returns, exact
        self._evaluate, self._scalar, self._on_dims = evaluate, scalar, on_dims
        self._partials: Sequence[Partial] = (
            [lambda d, x, y: d * derivative(x, y)] if derivative else partials
        )
        self._linear = linear

    def __call__(self, *operands: Value | float) -> Value:
        return emit(self, *aligned(*_typed(*operands)))

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = check_dtype(self, self.accepts, *operands)
        for operand in operands[1:]:
            check_shape(operand.shape, operands[0].shape, "an operand")
        return TensorType(self.returns or dtype, operands[0].shape)

    def evaluate(self, *operands: Array) -> Array:
        dtype = dtypes.from_numpy(operands[-1].dtype)
        result = self._evaluate(*map(widened, operands))
        dtype = self.returns or dtype
        if dtype in dtypes.COMPACT:
            return convert.evaluate(np.asarray(result), dtype=dtype)
        return np.asarray(result, dtype.numpy)

    def evaluate_dims(self, *operands: Array) -> Array | None:
        if self._on_dims is None:
            return None
        results = list(map(self._on_dims, *(operand.flat for operand in operands)))
        return None if None in results else np.array(results, object).reshape(operands[0].shape)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        result = self._scalar(site.k, *(site.read(x, index) for x in node.inputs))
        dtype = node.output.dtype
        return narrow.rounded(site.k, result, dtype) if dtype.is_narrow else result

    def tangent(self, node: Node, tangents: Tangents) -> Value | None:
        if not self._partials:
            raise NoRule
        pairs = zip(self._partials, tangents, strict=True)
        return summed([d and rule(d, *node.inputs, node.output) for rule, d in pairs])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        if not any({n for n, is_ in enumerate(linear) if is_} <= some for some in self._linear):
            raise NoRule
        pairs = zip(self._partials, linear, strict=True)
        return [rule(cotangent, *node.inputs, None) if is_ else None for rule, is_ in pairs]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return emit(self, *all_mapped(node.inputs, mapped, size))


class Select(Elementwise):
    def __call__(self, *operands: Value | float) -> Value:
        condition, *choices = operands
        assert isinstance(condition, Value)
        return emit(self, *aligned(condition, *_typed(*choices)))

    def infer(self, *operands: TensorType) -> TensorType:
        check_dtype(self, BOOL, operands[0])
        check_shape(operands[0].shape, operands[1].shape, "the condition")
        return super().infer(*operands[1:])

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        return self(node.inputs[0], *map(or_zeros, tangents[1:], node.inputs[1:]))


def _typed(*operands: Value | float) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return [x if isinstance(x, Value) else constant(x, dtype) for x in operands]


def aligned(*operands: Value) -> list[Value]:
    if all(x.shape == operands[0].shape for x in operands):
        return list(operands)
    shape = common_shape(*(x.shape for x in operands))
    return [broadcast_to(x, shape) for x in operands]
