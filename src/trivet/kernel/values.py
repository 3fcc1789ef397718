"""The one kind of value that a kernel computes with.

Inside, an index is a dim for as long as it can be, so that its bounds are known and accesses need
no check. All else is an expression of the kernel IR.
"""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from trivet.ir import dtypes
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.kernel import arithmetic
from trivet.kernel.draft import Draft
from trivet.kernel.misuse import checked_dtype, misuse, spelled
from trivet.kir.builder import Cell
from trivet.kir.nodes import Expr

Operand: TypeAlias = "Value | float | np.number[Any] | np.bool_"


def _binary(name: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return apply(name, other, self) if swapped else apply(name, self, other)

    return method


def _unknown(use: str, fix: str) -> Callable[..., NoReturn]:
    def method(self: Value, *_: object, **__: object) -> NoReturn:
        raise misuse(f"{use} needs a value that is not known until the kernel runs", fix)

    return method


class Value:
    """A number that each lane has when the kernel runs. Operators on it add to the kernel.

    Operands must have one dtype. A Python number takes that of the other operand, and so does an
    index: `lane`, `group`, a loop's counter, or what is computed from those alone.
    """

    __slots__ = ("_content", "_draft", "_is_index", "_scope")
    __array_priority__ = 100

    def __init__(self, draft: Draft, content: Dim | Expr, is_index: bool = False) -> None:
        self._draft, self._content, self._scope = draft, content, draft.scopes[-1]
        self._is_index = is_index or not isinstance(content, Expr)

    @property
    def dtype(self) -> np.dtype[Any]:
        """An index is an int64."""
        return _dtype(self).numpy

    def astype(self, dtype: DTypeLike) -> Value:
        """Integers wrap. A float becomes an integer by truncating and saturating. NaN gives 0."""
        draft = self._draft
        return Value(draft, draft.cast(typed(draft, self, _dtype(self)), checked_dtype(dtype)))

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits, as another dtype of the same size."""
        old, new = _dtype(self), checked_dtype(dtype)
        if old.size != new.size or dtypes.boolean in (old, new):
            what = f"{old.numpy} is viewed as {new.numpy}"
            raise misuse(what, "view a number as another of the same size, or use astype")
        return Value(self._draft, self._draft.bitcast(typed(self._draft, self, old), new))

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)
    __rpow__ = _binary("**", True)
    __and__, __rand__ = _binary("&"), _binary("&", True)
    __or__, __ror__ = _binary("|"), _binary("|", True)
    __xor__, __rxor__ = _binary("^"), _binary("^", True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", True)
    __lt__, __gt__ = _binary("<"), _binary("<", True)
    __le__, __ge__ = _binary("<="), _binary("<=", True)
    __eq__, __ne__ = _binary("=="), _binary("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pow__(self, other: Operand) -> Value:
        if isinstance(other, int) and other == 2:
            return self * self
        return apply("**", self, other)

    def __divmod__(self, other: Operand) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Value, Value]:
        return apply("//", other, self), apply("%", other, self)

    def __neg__(self) -> Value:
        return apply("negation", self)

    def __pos__(self) -> Value:
        """For a variable, what it holds now."""
        return Value(self._draft, _content(self._draft, self), self._is_index)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return apply("~", self)

    def __round__(self, digits: None = None) -> Value:
        if digits is not None:
            raise misuse("round is given digits", "scale the value, round it and scale it back")
        return apply("round", self)

    __bool__ = _unknown(
        "Python's if, while, and, or, not, min or max",
        "use `with k.when(...)`, k.repeat, k.select, & | ~, or kernel.math.minimum and maximum",
    )
    __index__ = __int__ = _unknown(
        "Python's range, int or indexing", "use `with k.loop(...)`, astype, or a buffer"
    )
    __float__ = __trunc__ = __array__ = _unknown(
        "a function of Python or NumPy", "use those of kernel.math, or astype"
    )

    def __repr__(self) -> str:
        return f"<kernel.{type(self).__name__} {'index' if self._is_index else self.dtype}>"

    def _now(self) -> Dim | Expr:
        return self._content


def _in_place(name: str) -> Callable[[Any, Operand], Any]:
    def method(self: Variable, other: Operand) -> Variable:
        return self.set(apply(name, self, other))

    return method


class Variable(Value):
    """A value that `set` and operators such as `+=` change in place. `+v` is a copy of it."""

    __slots__ = ("_cell",)

    def __init__(self, draft: Draft, initial: Expr, is_index: bool) -> None:
        super().__init__(draft, initial, is_index)
        self._cell: Cell = draft.variable(initial)

    def set(self, value: Operand) -> Self:
        _check_usable(self._draft, self)
        self._cell.value = typed(self._draft, value, _dtype(self), "the variable")
        return self

    __iadd__, __isub__, __imul__ = _in_place("+"), _in_place("-"), _in_place("*")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("/"), _in_place("//"), _in_place("%")
    __iand__, __ior__, __ixor__ = _in_place("&"), _in_place("|"), _in_place("^")
    __ilshift__, __irshift__, __ipow__ = _in_place("<<"), _in_place(">>"), _in_place("**")

    def _now(self) -> Expr:
        return self._cell.value


def apply(name: str, *operands: Operand) -> Value:
    """One of `arithmetic.OPERATIONS`."""
    operation = arithmetic.OPERATIONS[name]
    draft = next((x._draft for x in operands if isinstance(x, Value)), None)
    if draft is None:
        what = f"{name} is given no value of a kernel"
        raise misuse(what, "use Python's math on Python's numbers, or make one with k.constant")
    dtype, is_index = common_dtype(operands, name)
    if dtype not in operation.accepts:
        other = ", or use //" if name == "/" else ""
        what = f"{name} is applied to {'an index' if is_index else dtype.numpy}"
        raise misuse(what, f"convert with astype to one of {spelled(operation.accepts)}{other}")
    contents = [_content(draft, x) for x in operands]
    if (
        name in ("//", "%")
        and dtype.is_integer
        and isinstance(contents[1], int)
        and not contents[1]
    ):
        raise misuse("an integer is divided by zero", "change the divisor")
    if is_index and (exact := arithmetic.on_indices(draft, name, contents)) is not None:
        return Value(draft, exact)
    result = operation.build(draft, *(_as(draft, x, dtype) for x in contents))
    return Value(draft, result, is_index and result.dtype is dtype)


def common_dtype(operands: tuple[Operand, ...], subject: str) -> tuple[DType, bool]:
    """And whether a result of that dtype is an index. Numbers alone have the plainest dtype."""
    found = list({_dtype(x): None for x in operands if isinstance(x, Value) and not x._is_index})
    if len(found) > 1:
        what = f"the operands of {subject} are {found[0].numpy} and {found[1].numpy}"
        raise misuse(what, f"convert one, as in x.astype('{found[0].numpy}')")
    if found:
        return found[0], False
    if all(isinstance(x, bool | np.bool_) for x in operands):
        return dtypes.boolean, False
    plain = not any(isinstance(x, Value) for x in operands)
    if plain and any(isinstance(x, float | np.floating) for x in operands):
        return dtypes.f32, False
    return dtypes.i64, True


def typed(draft: Draft, operand: Operand, dtype: DType, subject: str = "it") -> Expr:
    """An operand for a place that takes one dtype."""
    content = _content(draft, operand)
    if isinstance(operand, Value) and not operand._is_index and _dtype(operand) is not dtype:
        what = f"{subject} takes {dtype.numpy}, and is given {operand.dtype}"
        raise misuse(what, _conversion(dtype))
    return _as(draft, content, dtype)


def as_index(draft: Draft, operand: Operand, subject: str) -> Value:
    """Any integer will do."""
    content = _content(draft, operand)
    if isinstance(content, Expr) and content.dtype.is_integer:
        return Value(draft, arithmetic.bound(draft, content))
    if isinstance(content, Expr | float | bool):
        shown = content.dtype.numpy if isinstance(content, Expr) else content
        raise misuse(f"{subject} is {shown}", "give an integer, as from x.astype('int32')")
    if not arithmetic.is_small(content):
        return Value(draft, arithmetic.bound(draft, _as(draft, content, dtypes.i64)))
    return Value(draft, content)


def as_dim(draft: Draft, operand: Operand, subject: str) -> Dim:
    content = as_index(draft, operand, subject)._content
    assert not isinstance(content, Expr)
    return content


def _dtype(value: Value) -> DType:
    return value._content.dtype if isinstance(value._content, Expr) else dtypes.i64


def _content(draft: Draft, operand: object) -> Any:
    """A dim, an expression or a Python number."""
    if isinstance(operand, Value):
        _check_usable(draft, operand)
        return operand._now()
    for kind, plain in _NUMBERS:
        if isinstance(operand, kind):
            return plain(operand)
    raise misuse(
        f"{reprlib.repr(operand)} is used as a value",
        "use a number, a value of the kernel, or an element of a buffer, such as x[i]",
    )


_NUMBERS: tuple[tuple[Any, Callable[[Any], float]], ...] = (
    (bool | np.bool_, bool),
    (int | np.integer, operator.index),
    (float | np.floating, float),
)


def _check_usable(draft: Draft, value: Value) -> None:
    if value._draft is not draft:
        what = f"a value from another builder is used in kernel {draft.name!r}"
        raise misuse(what, "compute it again in this one, or pass it in a buffer")
    draft.check_open()
    if not value._scope.is_open:
        raise misuse(
            f"a value is used outside the block that made it, which is at {value._scope.opened}",
            "make a k.variable before the block, and change it inside with += or set",
        )


def _as(draft: Draft, content: Any, dtype: DType) -> Expr:
    """Only a number or an index comes with another dtype."""
    if isinstance(content, Expr) and content.dtype is dtype:
        return content
    if dtype is dtypes.boolean and not isinstance(content, bool):
        raise misuse("a number is used as a bool", _conversion(dtype))
    if not isinstance(content, int | float):
        return draft.cast(content if isinstance(content, Expr) else draft.index(content), dtype)
    if dtype.is_integer and isinstance(content, float):
        what = f"the float {content} is used as {dtype.numpy}"
        raise misuse(what, "write it as an int, or convert the integer with astype('float32')")
    low, high = dtype.finite_range
    if isinstance(content, int) and not low <= content <= high:
        what = f"{reprlib.repr(content)} does not fit in {dtype.numpy}"
        raise misuse(what, f"use a number from {low} to {high}, or a wider dtype")
    return draft.constant(content, dtype)


def _conversion(dtype: DType) -> str:
    if dtype is dtypes.boolean:
        return "compare it, as in x != 0"
    return f"convert it with astype('{dtype.numpy}')"
