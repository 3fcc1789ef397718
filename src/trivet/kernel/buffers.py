"""Memory, as a kernel sees it."""

from __future__ import annotations

import reprlib
from typing import Any, NoReturn

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.kernel.draft import Draft
from trivet.kernel.misuse import misuse
from trivet.kernel.values import Operand, Value, as_dim, typed
from trivet.kir import nodes
from trivet.kir.nodes import Access


class Buffer:
    """Elements in a row. `x[i]` loads one, and `x[i] = value` stores one. No index is negative."""

    __slots__ = ("_declared", "_draft")

    def __init__(self, draft: Draft, declared: nodes.Buffer) -> None:
        self._draft, self._declared = draft, declared

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def access(self) -> str:
        return self._declared.access.value

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._declared.dtype.numpy

    @property
    def length(self) -> int:
        return dims.evaluate(self._declared.length, {})

    def __getitem__(self, index: Operand) -> Value:
        self._refuse(Access.WRITE, "loads from")
        return Value(self._draft, self._draft.load(self._declared, self._index(index)))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._refuse(Access.READ, "stores to")
        self._draft.store(self._declared, self._index(index), self._element(value))

    def atomic(self, op: str, index: Operand, value: Operand) -> Value:
        """Joins `value` to an element in one step, and gives what the element was.

        `op` is "add", "min", "max", "and", "or", "xor" or "exchange".
        """
        if not isinstance(op, str) or op not in nodes.ATOMICS:
            what = f"there is no atomic called {reprlib.repr(op)}"
            raise misuse(what, f"use one of {', '.join(nodes.ATOMICS)}")
        for access in (Access.READ, Access.WRITE, Access.LOCAL):
            self._refuse(access, "applies an atomic to")
        if self._declared.dtype not in (dtypes.i32, dtypes.u32):
            raise misuse(
                f"an atomic is applied to {self.name!r}, which holds {self.dtype}",
                "use int32 or uint32. Add floats in a fixed order, through shared memory",
            )
        old = self._draft.atomic(op, self._declared, self._index(index), self._element(value))
        return Value(self._draft, old)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> NoReturn:
        raise misuse(f"Python iterates over {self.name!r}", "index it, inside `with k.loop(...)`")

    def __repr__(self) -> str:
        return f"<kernel.Buffer {self.access} {self.name}: {self.dtype}[{self.length}]>"

    def _refuse(self, access: Access, doing: str) -> None:
        if self._declared.access is access:
            kind = "local" if access is Access.LOCAL else f"{self.access}-only"
            raise misuse(
                f"kernel {self._draft.name!r} {doing} {self.name!r}, which is {kind}",
                "declare it with the access 'update', or use another buffer",
            )

    def _index(self, index: Operand) -> Dim:
        if isinstance(index, tuple | slice):
            what = f"{self.name!r} is indexed by a {type(index).__name__}"
            raise misuse(what, "give one flat index, such as row * columns + column")
        return as_dim(self._draft, index, f"the index into {self.name!r}")

    def _element(self, value: Operand) -> nodes.Expr:
        return typed(self._draft, value, self._declared.dtype, repr(self.name))
