"""Einstein's notation, in both of NumPy's spellings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.contraction import contract
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.operands import as_int, cast, traced
from trivet.frontends.trace.places import invalid

Label = str | int | EllipsisType
_FIX = "give a label for each axis, as in 'ij,jk->ik', with '...' for any number of them."


class Equation(NamedTuple):
    inputs: tuple[tuple[Label, ...], ...]
    output: tuple[Label, ...]


def parse(arguments: Sequence[Any]) -> tuple[Equation, Sequence[Any]]:
    """The equation and the operands, from `"ij,j", a, b` or from `a, [0, 1], b, [1]`."""
    if len(arguments) < 2:
        raise invalid("einsum needs subscripts and at least one operand", _FIX)
    if isinstance(arguments[0], str):
        left, arrow, right = arguments[0].replace(" ", "").partition("->")
        operands, inputs = arguments[1:], tuple(map(_of_text, left.split(",")))
        output = _of_text(right) if arrow else None
    else:
        operands, inputs = arguments[:-1:2], tuple(map(_of_list, arguments[1::2]))
        output = _of_list(arguments[-1]) if len(arguments) % 2 else None
    if len(inputs) != len(operands):
        raise invalid(f"einsum has subscripts for {len(inputs)} operands, not {len(operands)}")
    used: list[Any] = [label for labels in inputs for label in labels if label is not ...]
    if output is None:
        output = (..., *sorted(label for label in used if used.count(label) == 1))
    if any(labels.count(...) > 1 for labels in (*inputs, output)):
        raise invalid("einsum has more than one '...' for one array", _FIX)
    for label in output:
        if output.count(label) > 1 or label not in (*used, ...):
            problem = "is repeated" if label in used else "is in no operand"
            raise invalid(f"the label {label!r} of einsum's output {problem}", _FIX)
    return Equation(inputs, output), operands


def _of_text(text: str) -> tuple[Label, ...]:
    labels = tuple(label for piece in text.split("...") for label in (..., *piece))[1:]
    for label in labels:
        if isinstance(label, str) and label.isascii() and not label.isalpha():
            raise invalid(f"einsum's subscripts have {label!r}, which is no letter", _FIX)
    return labels


def _of_list(items: Any) -> tuple[Label, ...]:
    if not isinstance(items, Iterable):
        raise invalid(f"einsum is given {items!r} in place of a list of labels", _FIX)
    return tuple(item if item is ... else as_int(item) for item in items)


def evaluate(equation: Equation, operands: Sequence[Any], dtype: Any = None) -> TracedArray:
    arrays = [traced(x) if dtype is None else cast(traced(x), dtype) for x in operands]
    numbers: dict[Label, int] = {}

    def numbered(labels: Sequence[Label], unnamed: int) -> list[int]:
        """The axes of an ellipsis count back from -1, which aligns them for broadcasting."""
        runs = (
            range(-unnamed, 0) if label is ... else [numbers.setdefault(label, len(numbers))]
            for label in labels
        )
        return [number for run in runs for number in run]

    inputs, most, fixed = [], 0, dict[int, int]()
    for n, (x, labels) in enumerate(zip(arrays, equation.inputs, strict=True)):
        unnamed = x.ndim - len(labels) + (... in labels)
        if unnamed < 0 or (unnamed and ... not in labels):
            count = x.ndim - unnamed
            raise invalid(f"einsum's operand {n} is {x!r}, but has {count} labels", _FIX)
        inputs.append(numbered(labels, unnamed))
        most = max(most, unnamed)
        for number, size in zip(inputs[-1], x.sizes, strict=True):
            if isinstance(size, int) and size != 1 and fixed.setdefault(number, size) != size:
                label = "..." if number < 0 else list(numbers)[number]
                raise invalid(
                    f"einsum's label {label!r} is {size} long in operand {n}, "
                    f"and {fixed[number]} long before that"
                )
    if most and ... not in equation.output:
        raise invalid("einsum's output has no '...' for the operands' unnamed axes", _FIX)
    output = numbered(equation.output, most)
    if len(arrays) == 1 and dtype is None and set(output) == set(inputs[0]):
        return arrays[0].viewed(lambda x: contract([x], inputs, output), None)
    return contract(arrays, inputs, output)


@implements(np.einsum)
def einsum(
    *arguments: Any,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> TracedArray:
    equation, operands = parse(arguments)
    for x in map(traced, operands if dtype is not None else ()):
        if not np.can_cast(x.dtype, dtype, casting):
            raise invalid(f"{x!r} cannot be cast to {np.dtype(dtype)} by the rule {casting!r}")
    return evaluate(equation, operands, dtype)
