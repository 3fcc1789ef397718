"""What a traced function has in place of an array: its identity, and its views."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trivet.frontends.trace.methods import ArrayMethods
from trivet.frontends.trace.places import escaped, invalid, untraceable
from trivet.ir import constants, dims, dtypes
from trivet.ir.builder import current, innermost
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Value
from trivet.ir.indices import Shape

Parts = tuple[Value, ...]


@dataclass(frozen=True)
class View:
    """How an array shares another's elements. Its functions change neither of their arguments."""

    base: TracedArray
    read: Callable[[TracedArray], TracedArray]
    write: Callable[[TracedArray, TracedArray], TracedArray] | None
    """The base, with other elements in place of the view's. None if the view is read-only."""
    scattered: bool = False
    """Whether its elements may be out of order in NumPy's memory."""
    doubtful: bool = False
    """Whether NumPy may have made a copy, which depends on strides that are not traced."""


class TracedArray(ArrayMethods):
    """Stands for an array while a function is traced. NumPy's functions add nodes for it.

    It holds one value, or a real and an imaginary one. Assigning to its elements gives it new
    values, which the arrays that NumPy would have share its memory then show too.
    """

    __slots__ = ("_parts", "_scope", "_seen", "_view", "weak")

    def __init__(self, *parts: Value, weak: bool = False) -> None:
        self._parts, self._scope = parts, current()
        self._view: View | None = None
        self._seen: Parts = ()
        """The parts that the base had when this view was taken."""
        self.weak = weak
        """Whether it stands for a Python number, which takes the dtype of what it meets."""

    @property
    def parts(self) -> Parts:
        if (builder := innermost()) is None or not builder.is_within(self._scope):
            raise escaped()
        if (view := self._view) is None or (now := view.base.parts) is self._seen:
            return self._parts
        if view.doubtful:
            raise _in_doubt()
        return view.read(TracedArray(*now)).parts

    @property
    def value(self) -> Value:
        (only,) = self.parts
        return only

    @property
    def is_complex(self) -> bool:
        return len(self._parts) == 2

    @property
    def part_type(self) -> DType:
        return self._parts[0].dtype

    @property
    def sizes(self) -> Shape:
        return self._parts[0].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return (dtypes.COMPLEX[self.part_type] if self.is_complex else self.part_type).numpy

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each fixed axis, and a traced number for each other."""
        return tuple(map(of_size, self.sizes))

    @property
    def size(self) -> Any:
        return of_size(dims.product(self.sizes))

    @property
    def scattered(self) -> bool:
        return self._view is not None and (self._view.scattered or self._view.base.scattered)

    def each(self, change: Callable[[Value], Value]) -> TracedArray:
        """A new array, by a function that is linear and has real coefficients."""
        return TracedArray(*map(change, self.parts))

    def snapshot(self) -> TracedArray:
        """A new array with the elements that this has now."""
        return TracedArray(*self.parts, weak=self.weak)

    def viewed(
        self,
        read: Callable[[TracedArray], TracedArray],
        write: Callable[[TracedArray, TracedArray], TracedArray] | None,
        *,
        scattered: bool = False,
        doubtful: bool = False,
    ) -> TracedArray:
        seen = self.parts
        made = TracedArray(*read(TracedArray(*seen)).parts)
        made._view, made._seen = View(self, read, write, scattered, doubtful), seen
        return made

    def overwrite(self, new: TracedArray) -> None:
        """Takes the elements of an array of the same shape and dtype."""
        if (view := self._view) is None:
            if self._scope is not current():
                raise untraceable(
                    "an array from outside a branch, a loop or a transform is changed inside it",
                    "change a copy, and return that.",
                )
            self._parts = new.parts
        elif view.doubtful:
            raise _in_doubt()
        elif view.write is None:
            raise invalid("the array that is assigned to is read-only", "change a copy of it.")
        else:
            view.base.overwrite(view.write(view.base.snapshot(), new))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}[{', '.join(map(str, self.sizes))}]>"


def of_size(size: Dim) -> Any:
    return size if isinstance(size, int) else TracedArray(constants.of_dims(size), weak=True)


def _in_doubt() -> Exception:
    return untraceable(
        "an array is changed, and whether NumPy would share its elements with a reshape of its "
        "transpose or slice depends on their strides",
        "call .copy() on that reshape.",
    )
