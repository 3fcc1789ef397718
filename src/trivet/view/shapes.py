"""Turns an output's extents into integers, or says why they are none."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trivet.errors import Error, InputError
from trivet.view.equations import Equations
from trivet.view.sizes import Extent, Guard, Size

Shape = tuple[int | Size, ...]
InputShapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]


class _ShapeError(Error):
    def __init__(self, op: str, output: int, axis: int | None, problem: str) -> None:
        place = "any axis" if axis is None else f"axis {axis}"
        super().__init__(f"op {op!r} has no static size for output {output}, {place}: {problem}")
        self.op, self.output, self.axis = op, output, axis


class MissingOutputError(_ShapeError):
    """An instruction has no output with that index. Its `axis` is None."""

    def __init__(self, op: str, output: int, count: int) -> None:
        problem = f"missing output, since it has {count}.\nFix: give an index into output_slots."
        super().__init__(op, output, None, problem)


class NonStaticExtentError(_ShapeError):
    """An axis has a size that only the data can tell. `kind` is "upper_bound" or "unknown"."""

    def __init__(self, op: str, output: int, axis: int, extent: Extent) -> None:
        kind = "unknown" if extent.size is None else f"an upper bound of {extent.size}"
        problem = (
            f"non-static extent, which is {kind} (kind {extent.kind!r}).\n"
            f"Fix: read its extents instead, or keep the size from depending on data."
        )
        super().__init__(op, output, axis, problem)
        self.kind = extent.kind


class InvalidDimensionError(_ShapeError):
    """The formula for an axis has no valid value for the shapes that were given."""

    def __init__(self, op: str, output: int, axis: int | None, size: object, reason: str) -> None:
        problem = (
            f"invalid dimension expression {size}, since {reason}.\n"
            f"Fix: give shapes that the program takes, for the instruction's inputs or for its own."
        )
        super().__init__(op, output, axis, problem)


class Context(NamedTuple):
    """The inputs and guards of the outermost program, which give the free axes their meaning."""

    inputs: Mapping[str, Shape]
    guards: Sequence[Guard]


def static_shape(
    op: str,
    output: int,
    extents: Sequence[Extent],
    own: Sequence[Shape],
    context: Context,
    given: InputShapes,
) -> tuple[int, ...]:
    sizes = []
    for axis, extent in enumerate(extents):
        if extent.kind != "exact" or extent.size is None:
            raise NonStaticExtentError(op, output, axis, extent)
        sizes.append(extent.size)
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, Size)]
    faults: list[tuple[int | None, str]] = []
    for known in _readings(own, context, given) if free or context.guards else ():
        values = list(map(known.value, sizes))
        wrong = [axis for axis, n in enumerate(values) if n is None or n < 0]
        broken = [guard for guard in context.guards if _breaks(guard, known)]
        if broken:
            blamed = next(iter(wrong or free or range(len(sizes))), None)
            faults.append((blamed, f"the shapes break the guard {broken[0]}"))
        elif not wrong:
            return tuple(n for n in values if n is not None)
        elif values[wrong[0]] is None:
            faults.append((wrong[0], f"the shapes {given!r} do not settle it"))
        else:
            faults.append((wrong[0], f"it comes to {values[wrong[0]]}"))
    if not faults and not free:
        return tuple(size for size in sizes if isinstance(size, int))
    if not faults:
        expected = f"its inputs {list(own)} nor the program's {list(context.inputs.values())}"
        faults.append((free[0], f"the shapes {given!r} fit neither {expected}"))
    place, reason = faults[-1]
    raise InvalidDimensionError(op, output, place, () if place is None else sizes[place], reason)


def completed(inputs: Mapping[str, Shape], given: InputShapes) -> dict[str, tuple[int, ...]]:
    """The shapes by name, with those of the inputs that they settle added."""
    try:
        pairs = given.items() if isinstance(given, Mapping) else zip(inputs, given, strict=True)
        shapes = {name: _as_shape(shape) for name, shape in pairs}
    except (TypeError, ValueError):
        raise InputError(
            f"the shapes are given as {given!r}, but the inputs are {dict(inputs)}.\n"
            f"Fix: give a tuple of integers for each, in a list or by name."
        ) from None
    axes = (zip(inputs.get(name, ()), shape, strict=False) for name, shape in shapes.items())
    known = Equations([pair for pairs in axes for pair in pairs])
    for name, declared in inputs.items():
        values = [n for size in declared if (n := known.value(size)) is not None]
        if len(values) == len(declared):
            shapes.setdefault(name, tuple(values))
    return shapes


def _as_shape(given: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(map(operator.index, given))
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    return shape


def _readings(own: Sequence[Shape], context: Context, given: Any) -> Iterator[Equations]:
    """What the shapes say, for each set of inputs that they fit."""
    inputs = context.inputs
    if isinstance(given, Mapping):
        fits = given.keys() <= inputs.keys()
        choices, given = [[inputs[name] for name in given]] if fits else [], given.values()
    else:
        choices = [list(own), list(inputs.values())]
    try:
        shapes = list(map(_as_shape, given))
    except (TypeError, ValueError):
        return
    for declared in choices:
        if list(map(len, declared)) == list(map(len, shapes)):
            known = Equations(list(zip(sum(declared, ()), sum(shapes, ()), strict=True)))
            if known.are_possible:
                yield known


def _breaks(guard: Guard, known: Equations) -> bool:
    left, right = known.value(guard.left), known.value(guard.right)
    if left is None or right is None:
        return False
    return left != right if guard.relation == "==" else left > right
