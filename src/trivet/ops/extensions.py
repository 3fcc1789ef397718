"""Ops that are defined outside the compiler: by a NumPy function, or by a graph of other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, cast

from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Contract, Graph, Node, Role, Tangents, TensorType, Value
from trivet.ir.indices import Shape
from trivet.ops.host import host

Options = tuple[tuple[str, Any], ...]


class Definition(Protocol):
    """An extension's rules are a contract's, for any number of results. Each may raise `NoRule`.

    Where one does, that of the lowering is used if there is one. Its `repr` is the same in every
    process, and so need not tell it from all others. Equality does.
    """

    @property
    def name(self) -> str: ...

    def on_host(self, node: Node) -> Sequence[Value]:
        """The results of a node with no lowering, by a host step with the option `extension`."""

    def tangents(self, node: Node, tangents: Tangents) -> Tangents: ...

    def cotangents(self, node: Node, cotangents: Tangents, linear: Sequence[bool]) -> Tangents: ...

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Sequence[Value]: ...


class Extension(Contract):
    """Stays one node through the transforms. Expansion makes it its `lowering`, or a host step."""

    role = Role.CONTROL

    def __call__(
        self,
        definition: Definition,
        operands: Sequence[Value],
        options: Options,
        results: Sequence[TensorType] | Graph,
    ) -> tuple[Value, ...]:
        """`results` gives their types, or is a lowering that computes them from the operands."""
        lowering = None
        if isinstance(results, Graph):
            lowering, results = results, [y.type for y in results.outputs]
        attributes = {
            "definition": definition,
            "options": options,
            "lowering": lowering,
            "dtypes": tuple(result.dtype for result in results),
            "shapes": tuple(result.shape for result in results),
        }
        return current().add(self, operands, attributes)

    def infer(
        self, *operands: TensorType, dtypes: Sequence[DType], shapes: Sequence[Shape], **_: Any
    ) -> tuple[TensorType, ...]:
        return tuple(map(TensorType, dtypes, shapes))


extension = Extension("extension")


def hosted_by(node: Node) -> Definition | None:
    """The extension whose NumPy function a node calls, before expansion or after it."""
    if node.op is extension and node["lowering"] is None:
        return cast(Definition, node["definition"])
    return dict(node["options"]).get("extension") if node.op is host else None
