"""What a traced function has in place of an array: its identity, and its views."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trivet.frontends.trace import layouts
from trivet.frontends.trace.layouts import Layout
from trivet.frontends.trace.methods import ArrayMethods
from trivet.frontends.trace.places import escaped, invalid, untraceable
from trivet.ir import constants, dims, dtypes
from trivet.ir.builder import current, innermost
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Value
from trivet.ir.indices import Shape

Parts = tuple[Value, ...]
Read = Callable[["TracedArray"], "TracedArray"]
"""From a base, to the elements that a view of it shows."""
Write = Callable[["TracedArray", "TracedArray"], "TracedArray"]
"""From a base and new elements for a view of it, to a new base."""


@dataclass(frozen=True)
class View:
    """How an array shares another's elements."""

    base: TracedArray
    read: Read
    write: Write | None
    """None if the view is read-only."""
    certain: bool
    """If not, NumPy may have made a copy, so once either is changed the other is not known."""
    seen: Parts
    """The owner's elements when the view was taken."""


class TracedArray(ArrayMethods):
    """Stands for an array while a function is traced. NumPy's functions add nodes for it.

    It holds one value, or a real and an imaginary one. Assigning to its elements gives it new
    values, which the arrays that NumPy would have share its memory then show too.
    """

    __slots__ = ("_boxed", "_in_doubt", "_laid_out", "_layout", "_parts", "_scope", "_view", "weak")

    def __init__(self, *parts: Value, weak: bool = False, boxed: bool = False) -> None:
        self._parts, self._scope = parts, current()
        self._view: View | None = None
        self._layout: Layout = None
        self._laid_out = self._in_doubt = False
        self._boxed = boxed
        """Whether NumPy would have an array here even if it has no axes."""
        self.weak = weak
        """Whether it stands for a Python number, which takes the dtype of what it meets."""

    @property
    def parts(self) -> Parts:
        if (builder := innermost()) is None or not builder.is_within(self._scope):
            raise escaped()
        if (owner := self.owner)._in_doubt:
            raise _doubt()
        if (view := self._view) is None or view.seen is owner._parts:
            return self._parts
        if not view.certain:
            raise _doubt()
        return view.read(view.base.snapshot()).parts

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

    @shape.setter
    def shape(self, _: Any) -> None:
        raise untraceable("a traced array's shape is assigned to", "write x = x.reshape(...).")

    @property
    def size(self) -> Any:
        return of_size(dims.product(self.sizes))

    def each(self, change: Callable[[Value], Value]) -> TracedArray:
        """A new array, by a function that is linear and has real coefficients."""
        return TracedArray(*map(change, self.parts))

    def snapshot(self) -> TracedArray:
        """A new array with the elements that this has now."""
        return TracedArray(*self.parts, weak=self.weak)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}[{', '.join(map(str, self.sizes))}]>"

    # Memory

    @property
    def owner(self) -> TracedArray:
        """The array whose memory this is."""
        return self if self._view is None else self._view.base.owner

    @property
    def is_scalar(self) -> bool:
        """Whether it stands for one of NumPy's scalars, which cannot be changed."""
        return not self.ndim and self._view is None and not self._boxed

    @property
    def layout(self) -> Layout:
        if not self._laid_out:
            return layouts.packed(self.sizes)
        return None if self._layout is None else tuple(map(current().resolve, self._layout))

    @property
    def is_ordered(self) -> bool:
        return not self._laid_out or layouts.is_ordered(self.sizes, self.layout)

    def laid_out(self, layout: Layout) -> TracedArray:
        """For a new array. What is said first holds, and if nothing is, it is in C order."""
        if not self._laid_out:
            self._laid_out, self._layout = True, layout
        return self

    def viewed(
        self, read: Read, write: Write | None, layout: Layout = None, shares: bool | None = True
    ) -> TracedArray:
        """`shares` is whether NumPy gives a view and not a copy, or None if it may do either."""
        made = TracedArray(*read(TracedArray(*self.parts)).parts).laid_out(layout)
        if shares is not False and not self.weak:
            certain = shares is True and not self.is_scalar
            made._view = View(self, read, write, certain, self.owner._parts)
        return made

    def overwrite(self, new: TracedArray) -> None:
        """Takes the elements of an array of the same shape and dtype."""
        parts, view = new.parts, self._view
        if self.owner._in_doubt:
            raise _doubt()
        if view is not None and view.certain:
            if view.write is None:
                raise invalid("the array that is assigned to is read-only", "change a copy of it.")
            view.base.overwrite(view.write(view.base.snapshot(), new))
            return
        if self._scope is not current():
            raise untraceable(
                "an array from outside a branch, a loop or a transform is changed inside it",
                "change a copy, and return that.",
            )
        if view is not None:
            self.owner._in_doubt, self._view = True, None
        self._parts = parts


def of_size(size: Dim) -> Any:
    return size if isinstance(size, int) else TracedArray(constants.of_dims(size), weak=True)


def settled(result: Any, arguments: Any, keeps_order: bool = True) -> Any:
    """A function's result, as NumPy would have it in memory.

    It is a view only of an argument. If it `keeps_order`, as most do, a new array is not known to
    be in C order unless all the arguments are.
    """
    if type(result) in (tuple, list):
        return type(result)(settled(item, arguments, keeps_order) for item in result)
    if not isinstance(result, TracedArray):
        return result
    arrays = list(_arrays(arguments))
    if any(isinstance(x, TracedArray) and x.owner is result.owner for x in arrays):
        return result
    result = result if result.owner is result else result.snapshot()
    unknown = keeps_order and result.ndim > 1 and not all(map(_is_ordered, arrays))
    return result.laid_out(None) if unknown else result


def _arrays(items: Any) -> Iterator[Any]:
    if isinstance(items, TracedArray | np.ndarray):
        yield items
    elif isinstance(items, list | tuple):
        for item in items:
            yield from _arrays(item)


def _is_ordered(x: Any) -> bool:
    return x.is_ordered if isinstance(x, TracedArray) else layouts.is_ordered(x.shape, x.strides)


def _doubt() -> Exception:
    return untraceable(
        "an array is used after a reshape of it was changed, or the other way round, and whether "
        "NumPy would have them share memory depends on strides that are not known",
        "call .copy() on that reshape, or on the array before it is reshaped.",
    )
