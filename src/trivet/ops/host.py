"""Steps that run in Python, for what machine code cannot hold: text, images and containers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Contract, Role, TensorType, Value
from trivet.ir.indices import Shape
from trivet.ops.control import bind
from trivet.ops.views import narrow
from trivet.runtime.host import steps as host_steps

HANDLE = TensorType(dtypes.i64, ())


class Host(Contract):
    """Calls `function(objects, *arrays, **options)`, which gives a list with an array per result.

    The function belongs under `trivet.runtime`, must be pure, and must copy any array that it
    keeps. It raises `InputError` for data that it cannot take. Options must be hashable.
    """

    role = Role.CONTROL

    def __call__(
        self,
        function: Callable[..., Sequence[Array]],
        operands: Sequence[Value],
        results: Sequence[TensorType],
        **options: Any,
    ) -> tuple[Value, ...]:
        attributes = {
            "function": function,
            "options": tuple(options.items()),
            "dtypes": tuple(result.dtype for result in results),
            "shapes": tuple(result.shape for result in results),
        }
        return current().add(self, operands, attributes)

    def infer(
        self, *operands: TensorType, dtypes: Sequence[DType], shapes: Sequence[Shape], **_: Any
    ) -> tuple[TensorType, ...]:
        return tuple(map(TensorType, dtypes, shapes))

    def sized(
        self,
        function: Callable[..., Sequence[Array]],
        operands: Sequence[Value],
        results: Sequence[tuple[DType, int]],
        **options: Any,
    ) -> list[Value]:
        """The same for results of which only the dtype and rank are known in advance."""
        ranks = tuple(rank for _, rank in results)
        types = [HANDLE, TensorType(dtypes.i64, (sum(ranks),))]
        handle, sizes = self(
            host_steps.measure, operands, types, inner=function, ranks=ranks, **options
        )
        found = iter([bind(narrow(sizes, 0, i, 1)) for i in range(sum(ranks))])
        types = [TensorType(t, tuple(next(found) for _ in range(rank))) for t, rank in results]
        return list(self(host_steps.fetch, [handle], types))


host = Host("host")
