"""`trivet.Program` and its parts: read-only records that hold nothing of the compiler's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from trivet.errors import InputError
from trivet.runtime.executable import TensorSpec
from trivet.view import printer
from trivet.view.shapes import (
    Context,
    InputShapes,
    MissingOutputError,
    Shape,
    completed,
    static_shape,
)
from trivet.view.sizes import Extent, Guard


class Attributes(Mapping[str, Any]):
    """An array among them is read as its bytes, which are copied only then."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, name: str) -> Any:
        item = self._items[name]
        return item.tobytes() if isinstance(item, np.ndarray) else item

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        items = (f"{name!r}: {printer.attribute(item)}" for name, item in self._items.items())
        return f"{{{', '.join(items)}}}"


@dataclass(frozen=True, repr=False)
class Slot:
    """The type of a tensor. Its `shape` may have symbols that only a run gives a value."""

    dtype: np.dtype[Any]
    shape: Shape
    extents: tuple[Extent, ...]

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.extents))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Instruction:
    """One op, which reads some slots and fills others. docs/programs.md lists every op."""

    op: str
    _attributes: Attributes
    input_slots: tuple[int, ...]
    output_slots: tuple[int, ...]
    origins: tuple[str, ...]
    """The nodes of the model, or the lines of the function, that it came from."""
    _inputs: tuple[Slot, ...]
    _outputs: tuple[Slot, ...]
    _context: Context

    @property
    def attributes(self) -> Mapping[str, Any]:
        return MappingProxyType(self._attributes)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """That of its first output. Only a branch, a loop or an extension can have none."""
        return self._outputs[0].dtype if self._outputs else None

    @property
    def dtypes(self) -> tuple[np.dtype[Any], ...]:
        return tuple(slot.dtype for slot in self._outputs)

    @property
    def extents(self) -> tuple[tuple[Extent, ...], ...]:
        """For each output, the extent of each axis."""
        return tuple(slot.extents for slot in self._outputs)

    @property
    def programs(self) -> Mapping[str, Program]:
        """The attributes that are nested programs."""
        items = () if self.op == "constant" else self.attributes.items()
        return MappingProxyType({name: x for name, x in items if isinstance(x, Program)})

    def static_output_shape(self, index: int, input_shapes: InputShapes = ()) -> tuple[int, ...]:
        """The shape of an output, as integers.

        A sequence of shapes is read as those of `input_slots`, if it fits them and settles the
        sizes, and otherwise as those of the program's inputs. A mapping has the latter by name.

        Raises:
            MissingOutputError: There is no such output.
            NonStaticExtentError: An extent is an upper bound, or unknown.
            InvalidDimensionError: The shapes give an extent no valid value.
        """
        if not isinstance(index, Integral) or not 0 <= index < len(self._outputs):
            raise MissingOutputError(self.op, index, len(self._outputs))
        own, extents = [slot.shape for slot in self._inputs], self._outputs[index].extents
        return static_shape(self.op, index, extents, own, self._context, input_shapes)

    def __repr__(self) -> str:
        return printer.instruction(self, self._outputs)


class Origin(Protocol):
    """The model or function that a program shows."""

    def program_for(self, shapes: Mapping[str, Any]) -> Program: ...


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A traced function or a loaded model, as instructions over numbered slots.

    Each slot is filled once, by the caller or by an instruction, before any reads it. A program
    nested in an instruction has slots of its own, and shares the symbols of those around it.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    input_slots: tuple[int, ...]
    output_slots: tuple[int, ...]
    slots: tuple[Slot, ...]
    instructions: tuple[Instruction, ...]
    guards: tuple[Guard, ...] = ()
    _pinned: Attributes | None = None
    _origin: Origin | None = None

    @property
    def slot_count(self) -> int:
        return len(self.slots)

    @property
    def pinned(self) -> Mapping[str, bytes]:
        """The inputs that decided its structure, and the bytes that they must have."""
        return MappingProxyType(self._pinned or {})

    def with_shapes(self, shapes: InputShapes) -> Program:
        """The same model or function, built for these shapes alone, so that no axis is free.

        They are in the order of the inputs, or by name, and then others may settle some.
        """
        if self._origin is None:
            raise InputError(
                "a nested program has the sizes of the one around it.\n"
                "Fix: give the shapes to the outermost program."
            )
        names = [spec.name for spec in self.inputs]
        declared = [self.slots[slot].shape for slot in self.input_slots]
        return self._origin.program_for(completed(dict(zip(names, declared, strict=True)), shapes))

    def __str__(self) -> str:
        return "\n".join(printer.program(self))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<trivet.Program ({inputs}) -> ({outputs}), {len(self.instructions)} instructions>"
