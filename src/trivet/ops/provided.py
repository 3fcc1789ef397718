"""The op that stands for a node which a user's own kernel computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Contract, Role, TensorType
from trivet.ir.indices import Shape


class Offer(Protocol):
    """Offers with one `repr` have one kernel."""

    def evaluate(self, operands: Sequence[Array]) -> Array:
        """The result, flat."""


class Provided(Contract):
    """No pass looks into it. Its kernel has a buffer for each operand, whatever that is."""

    role = Role.OPAQUE

    def infer(self, *operands: TensorType, dtype: DType, shape: Shape, **_: Any) -> TensorType:
        return TensorType(dtype, shape)

    def evaluate(self, *operands: Array, offer: Offer, shape: tuple[int, ...], **_: Any) -> Array:
        return offer.evaluate(operands).reshape(shape)


provided = Provided("provided")
