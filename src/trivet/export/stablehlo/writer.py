"""Writes the body of a function, op by op. A size may be a number, or a formula to compute."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.export.stablehlo import syntax
from trivet.export.stablehlo.syntax import Dim, DType, is_static
from trivet.view.sizes import Size

BOOL, I64 = np.dtype(np.bool_), np.dtype(np.int64)
Shape = tuple[Dim, ...]
Type = tuple[DType, Shape]
Region = list[str]


def _operator(op: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda x, y: x.apply(op, y)


def _reflected(op: str) -> Callable[[Tensor, float], Tensor]:
    return lambda x, y: x.like(y).apply(op, x)


def _comparison(direction: str) -> Callable[[Tensor, Tensor | float], Tensor]:
    return lambda x, y: x.compare(direction, y)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the function. Its operators write elementwise ops."""

    writer: Writer
    name: str
    dtype: DType
    shape: Shape

    @property
    def type(self) -> Type:
        return self.dtype, self.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def like(self, other: Tensor | float) -> Tensor:
        return other if isinstance(other, Tensor) else self.writer.full(self.type, other)

    def apply(self, op: str, *others: Tensor | float) -> Tensor:
        return self.writer.op(op, [self, *map(self.like, others)], self.type)

    def compare(self, direction: str, other: Tensor | float) -> Tensor:
        spelled = f"#stablehlo<comparison_direction {direction}>"
        operands = [self, self.like(other)]
        return self.writer.op("compare", operands, (BOOL, self.shape), comparison_direction=spelled)

    def select(self, then: Tensor | float, otherwise: Tensor | float) -> Tensor:
        model = then if isinstance(then, Tensor) else otherwise
        assert isinstance(model, Tensor)
        return self.writer.op("select", [self, model.like(then), model.like(otherwise)], model.type)

    def convert(self, dtype: DType) -> Tensor:
        same = dtype == self.dtype
        return self if same else self.writer.op("convert", [self], (dtype, self.shape))

    def reshape(self, shape: Shape) -> Tensor:
        same = shape == self.shape
        return self if same else self.writer.shaped("reshape", [self], (self.dtype, shape))

    def broadcast(self, shape: Shape, axes: Sequence[int] = ()) -> Tensor:
        if shape == self.shape and list(axes) == list(range(self.rank)):
            return self
        type = self.dtype, shape
        result = self.writer.shaped("broadcast_in_dim", [self], type, broadcast_dimensions=axes)
        self.writer.repeats[result] = self, axes
        return result

    def __neg__(self) -> Tensor:
        return self.apply("negate")

    def __abs__(self) -> Tensor:
        return self.apply("abs")

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __lt__, __gt__, __ge__ = _comparison("LT"), _comparison("GT"), _comparison("GE")


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.repeats: dict[Tensor, tuple[Tensor, Sequence[int]]] = {}
        """For each broadcast, its operand and the axes that this lies along."""
        self._numbers = itertools.count()
        self._known: ChainMap[Hashable, Tensor] = ChainMap()

    def value(self, type: Type) -> Tensor:
        return Tensor(self, f"%v{next(self._numbers)}", *type)

    def op(self, name: str, operands: Sequence[Tensor], result: Type, **attributes: Any) -> Tensor:
        (only,) = self.ops(name, operands, [result], **attributes)
        return only

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        results: Sequence[Type],
        regions: Sequence[Region] = (),
        **attributes: Any,
    ) -> list[Tensor]:
        """Writes an op in MLIR's generic form, which does not change between its versions."""
        made = list(map(self.value, results))
        line = f'{names(made)}{" = " if made else ""}"stablehlo.{name}"({names(operands)})'
        for position, region in enumerate(regions):
            self.lines += [line + (", {" if position else " ({"), *region]
            line = "})" if position == len(regions) - 1 else "}"
        spelled = ", ".join(f"{key} = {syntax.attribute(x)}" for key, x in attributes.items())
        signature = f"({types(operands)}) -> ({types(made)})"
        self.lines.append(f"{line}{spelled and f' {{{spelled}}}'} : {signature}")
        return made

    def shaped(
        self, name: str, operands: Sequence[Tensor], result: Type, **attributes: Any
    ) -> Tensor:
        """An op whose dynamic form takes the result's shape as one more operand."""
        if is_static(result[1]):
            return self.op(name, operands, result, **attributes)
        return self.op(f"dynamic_{name}", [*operands, self.sizes(result[1])], result, **attributes)

    def region(
        self, inputs: Sequence[Type], body: Callable[..., Sequence[Tensor]], closed: bool = False
    ) -> Region:
        """A `closed` one uses no value from outside."""
        outside = self.lines, self._known
        self.lines, self._known = [], ChainMap() if closed else self._known.new_child()
        arguments = list(map(self.value, inputs))
        self.ops("return", body(*arguments), [])
        listed = ", ".join(f"{x.name}: {types([x])}" for x in arguments)
        region = [f"^bb0({listed}):"] * bool(arguments) + [f"  {line}" for line in self.lines]
        self.lines, self._known = outside
        return region

    def loop(
        self,
        state: Sequence[Tensor],
        condition: Callable[..., Tensor],
        body: Callable[..., Sequence[Tensor]],
    ) -> list[Tensor]:
        carried = [x.type for x in state]
        regions = [self.region(carried, lambda *xs: [condition(*xs)]), self.region(carried, body)]
        return self.ops("while", state, carried, regions)

    def constant(self, array: NDArray[Any], shape: Shape | None = None) -> Tensor:
        """With a static `shape`, the array is a scalar that fills it."""
        type = array.dtype, array.shape if shape is None else shape
        value = f"{syntax.dense(array)} : {syntax.tensor_type(*type)}"
        return self._once(value, lambda: self.op("constant", [], type, value=value))

    def full(self, type: Type, fill: float) -> Tensor:
        dtype, shape = type
        scalar = np.asarray(fill, dtype)
        if is_static(shape):
            return self.constant(scalar, shape)
        return self._once((type, scalar.tobytes()), lambda: self.constant(scalar).broadcast(shape))

    def iota(self, shape: Shape, axis: int) -> Tensor:
        return self.shaped("iota", [], (I64, shape), iota_dimension=axis)

    def concatenate(self, parts: Sequence[Tensor], axis: int, length: Dim) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        result = parts[0].dtype, replaced(parts[0].shape, axis, length)
        return self.op("concatenate", parts, result, dimension=axis)

    def define(self, symbol: Size, value: Tensor) -> None:
        self._known[symbol] = value

    def size(self, size: Dim | Tensor) -> Tensor:
        """As an i64 scalar."""
        if isinstance(size, Size):
            return self._once(size, lambda: _formula(size.op, list(map(self.size, size.operands))))
        return size if isinstance(size, Tensor) else self.full((I64, ()), size)

    def sizes(self, sizes: Sequence[Dim | Tensor]) -> Tensor:
        """As an i64 vector."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, I64))

        def make() -> Tensor:
            return self.concatenate([self.size(n).reshape((1,)) for n in sizes], 0, len(sizes))

        return self._once(tuple(sizes), make)

    def _once(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(x.name for x in tensors)


def types(tensors: Sequence[Tensor]) -> str:
    return ", ".join(syntax.tensor_type(*x.type) for x in tensors)


def replaced(shape: Shape, axis: int, *new: Dim) -> Shape:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def _formula(op: str, operands: Sequence[Tensor]) -> Tensor:
    if op not in ("//", "%"):
        name = {"+": "add", "*": "multiply", "min": "minimum", "max": "maximum"}[op]
        return reduce(lambda a, b: a.apply(name, b), operands)
    a, b = operands[0], operands[1].apply("maximum", 1)
    rest = (a.apply("remainder", b) + b).apply("remainder", b)
    return rest if op == "%" else (a - rest) / b
