"""What an operator's function is given beside its operands, and the table of those functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trivet import ops
from trivet.frontends.tosa.elements import DTYPES, INT48
from trivet.frontends.tosa.rules.rule import OVERFLOW, Condition, Use
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.ir.graph import Value

LOWERINGS: dict[str, Callable[..., Value | Sequence[Value]]] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def lowers(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


@dataclass(frozen=True)
class Step:
    use: Use
    audit: Callable[[Condition, Value], None] | None
    """Told where a per-element condition holds, if the graph is being built to find out."""

    def __getitem__(self, attribute: str) -> Any:
        return self.use[attribute]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.use.shape("output")

    @property
    def dtype(self) -> DType:
        return DTYPES[self.use.type("output")]

    def expect(self, condition: Condition, holds: Callable[[], Value]) -> None:
        """One that rests on known constants alone has been judged by the validator."""
        judged = condition.breach is not None and self.use.values.keys() >= set(condition.needs)
        if self.audit is not None and not judged:
            self.audit(condition, holds())

    def expect_fits(self, exact: Callable[[], Value], type: str | None = None) -> None:
        """That integers, worked out in a wider type, fit the output's type or the one named."""
        if DTYPES[named := type or self.use.type("output")].is_integer:
            self.expect(OVERFLOW, lambda: within(exact(), named))


def within(x: Value, type: str) -> Value:
    return between(x, *(INT48 if type == "int48" else (DTYPES[type].lowest, DTYPES[type].highest)))


def saturated(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ops.convert(ops.clamp(x, dtype.lowest, dtype.highest), dtype)


def between(x: Value, low: Value | float, high: Value | float) -> Value:
    return ops.bit_and(ops.less_equal(low, x), ops.less_equal(x, high))


def long(x: Value) -> Value:
    return ops.convert(x, dtypes.i64)


def wide(x: Value) -> Value:
    """In a type that has arithmetic, and that rounds no more than f32."""
    return ops.convert(x, dtypes.f32) if x.dtype.is_float else x


def single(x: Value) -> Value:
    return ops.reshape(x, ())


def extreme(
    x: Value, by: ops.Monoid, nan_mode: str, reduce: Callable[[Value, ops.Monoid], Value]
) -> Value:
    """The maxima or minima that `reduce` finds. NaN may be ignored unless there is nothing else."""
    if not x.dtype.is_float or nan_mode == "PROPAGATE":
        return ops.convert(reduce(wide(x), by), x.dtype)
    is_nan = ops.is_nan(y := wide(x))
    found = reduce(ops.select(is_nan, by.identity(y.dtype), y), by)
    all_nan = reduce(ops.convert(is_nan, y.dtype), ops.MIN)
    return ops.convert(ops.select(ops.equal(all_nan, 1), float("nan"), found), x.dtype)
