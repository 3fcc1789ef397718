"""Ops that join or order many elements: reductions, running totals, sorting and contractions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet.export.stablehlo import syntax
from trivet.export.stablehlo.elementwise import widened
from trivet.export.stablehlo.rules import Step, rule
from trivet.export.stablehlo.syntax import is_float
from trivet.export.stablehlo.views import along
from trivet.export.stablehlo.writer import BOOL, I64, Region, Shape, Tensor
from trivet.view.sizes import Size

_HIGHEST = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
"""By default, accelerators multiply f32 with fewer bits."""


def joining(x: Tensor, by: str | None) -> Region:
    """The region that joins two elements of `x`. With None, the second replaces the first."""
    scalars = [(x.dtype, ())] * 2
    return x.writer.region(scalars, lambda a, b: [_join(by, a, b) if by else b], closed=True)


def _join(by: str, a: Tensor, b: Tensor) -> Tensor:
    if by != "log_sum":
        return a.apply(by, b)
    gap = a.compare("EQ", b).select(0, -abs(a - b))  # equal infinities have no difference
    return a.apply("maximum", b) + gap.apply("exponential").apply("log_plus_one")


def _identity(x: Tensor, by: str) -> Tensor:
    lowest: float = 0 if x.dtype == BOOL else -np.inf
    highest: float = 1 if x.dtype == BOOL else np.inf
    if x.dtype.kind in "iu":
        lowest, highest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return x.writer.full(
        (x.dtype, ()), {"add": 0, "multiply": 1, "minimum": highest}.get(by, lowest)
    )


def _fold(step: Step, op: str, x: Tensor, **attributes: object) -> Sequence[Tensor]:
    operands, regions = [x, _identity(x, step["by"])], [joining(x, step["by"])]
    return step.writer.ops(op, operands, step.types, regions, **attributes)


@rule("reduce")
def _reduce(step: Step, x: Tensor) -> Sequence[Tensor]:
    return _fold(step, "reduce", x, dimensions=step["dimensions"])


@rule("reduce_window")
def _reduce_window(step: Step, x: Tensor) -> Sequence[Tensor]:
    names = ("window_dimensions", "window_strides", "window_dilations")
    return _fold(step, "reduce_window", x, **{name: step[name] for name in names})


@rule("cumulate")
def _cumulate(step: Step, x: Tensor) -> Sequence[Tensor]:
    writer, axis, by = step.writer, step["dimension"], step["by"]
    if isinstance(length := x.shape[axis], int):
        window, padding = [1] * x.rank, [[0, 0] for _ in x.shape]
        window[axis], padding[axis][0] = length, length - 1
        spelled = f"dense<{padding}> : tensor<{x.rank}x2xi64>"
        return _fold(step, "reduce_window", x, window_dimensions=window, padding=spelled)
    # A window cannot have a free size. Each round doubles the reach of every total instead.
    end, nothing = writer.size(length), _identity(x, by).broadcast(x.shape)

    def reach(turn: Tensor) -> Tensor:
        return turn.like(1) << turn  # XLA aborts on a counter that is added to itself

    def double(turn: Tensor, totals: Tensor) -> list[Tensor]:
        padded = writer.concatenate([nothing, totals], axis, Size("*", (2, length)))
        return [turn + 1, _join(by, along(padded, axis, end - reach(turn), length), totals)]

    return writer.loop([writer.size(0), x], lambda turn, _: reach(turn) < end, double)[1:]


@rule("argsort")
def _argsort(step: Step, x: Tensor) -> Tensor:
    return _order(widened(x), step["dimension"], step["descending"], step.shape)


@rule("true_positions")
def _true_positions(step: Step, mask: Tensor) -> Tensor:
    return _order(mask.convert(I64), 0, True, step.shape)


def _order(x: Tensor, axis: int, descending: bool, shape: Shape) -> Tensor:
    writer = x.writer

    def precedes(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        a, b = (b, a) if descending else (a, b)
        return [(a < b) | (a.compare("EQ", a) & b.compare("NE", b)) if is_float(a.dtype) else a < b]

    order = writer.region([(x.dtype, ())] * 2 + [(I64, ())] * 2, precedes, closed=True)
    operands = [x, writer.iota(x.shape, axis)]
    types = [operand.type for operand in operands]
    _, positions = writer.ops("sort", operands, types, [order], dimension=axis, is_stable=True)
    return along(positions, axis, 0, shape[axis])


@rule("dot_general")
def _dot(step: Step, x: Tensor, y: Tensor) -> Tensor:
    numbers = syntax.record("dot", **step.instruction.attributes)
    operands = x.convert(step.dtype), y.convert(step.dtype)
    return step.op(
        "dot_general", *operands, dot_dimension_numbers=numbers, precision_config=_HIGHEST
    )


@rule("convolution")
def _convolution(step: Step, x: Tensor, w: Tensor) -> Tensor:
    spatial = "".join(f"{axis}, " for axis in range(x.rank - 2))
    return step.op(
        "convolution",
        x.convert(step.dtype),
        w.convert(step.dtype),
        **step.instruction.attributes,
        dimension_numbers=f"#stablehlo.conv<[b, {spatial}f]x[{spatial}i, o]->[b, {spatial}f]>",
        batch_group_count=1,
        precision_config=_HIGHEST,
    )
