"""Gather and scatter. The view has an index for each element, and StableHLO one for each window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trivet.export.stablehlo import syntax
from trivet.export.stablehlo.reductions import joining
from trivet.export.stablehlo.rules import Step, rule
from trivet.export.stablehlo.writer import I64, Shape, Tensor


class _Access(NamedTuple):
    indices: Tensor
    windows: dict[int, int]
    """The axes of the operand that are moved in runs, and the axis that each follows."""
    indexed: list[int]
    """The other axes of the operand."""


@rule("gather")
def _gather(step: Step, x: Tensor, *positions: Tensor) -> Tensor:
    indices, windows, indexed = _access(x, step.shape, positions, step["axes"])
    numbers = syntax.record(
        "gather",
        offset_dims=list(windows.values()),
        collapsed_slice_dims=indexed,
        start_index_map=indexed,
        index_vector_dim=indices.rank - 1,
    )
    sizes = [step.shape[windows[axis]] if axis in windows else 1 for axis in range(x.rank)]
    return step.op("gather", x, indices, dimension_numbers=numbers, slice_sizes=sizes)


@rule("scatter")
def _scatter(step: Step, x: Tensor, updates: Tensor, *positions: Tensor) -> Sequence[Tensor]:
    if 0 in updates.shape:
        return [x]
    indices, windows, indexed = _access(x, updates.shape, positions, step["axes"])
    numbers = syntax.record(
        "scatter",
        update_window_dims=list(windows.values()),
        inserted_window_dims=indexed,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=indices.rank - 1,
    )
    operands, regions = [x, indices, updates], [joining(x, step["by"])]
    return step.writer.ops(
        "scatter", operands, step.types, regions, scatter_dimension_numbers=numbers
    )


def _access(
    x: Tensor, shape: Shape, positions: Sequence[Tensor], axes: Sequence[int | None]
) -> _Access:
    writer, given = x.writer, [_without_repeats(position) for position in positions]
    varying = {axis for _, kept in given for axis in kept}
    windows: dict[int, int] = {}
    for axis, followed in enumerate(axes):
        if followed is None or followed in varying or axes.count(followed) > 1:
            continue
        if isinstance(shape[followed], int) and followed > max(windows.values(), default=-1):
            windows[axis] = followed
    outer = [axis for axis in range(len(shape)) if axis not in windows.values()]
    column, columns = (*(shape[axis] for axis in outer), 1), []
    indexed = [axis for axis in range(x.rank) if axis not in windows]
    for axis in indexed:
        if (followed := axes[axis]) is not None:
            columns.append(writer.iota(column, outer.index(followed)))
            continue
        position, kept = given.pop(0)
        position = position.convert(I64)
        extent = writer.size(x.shape[axis]).broadcast(position.shape)
        position = (position < 0).select(position + extent, position)
        columns.append(position.broadcast(column, list(map(outer.index, kept))))
    if not columns:
        return _Access(writer.full((I64, (*column[:-1], 0)), 0), windows, indexed)
    return _Access(writer.concatenate(columns, len(outer), len(columns)), windows, indexed)


def _without_repeats(position: Tensor) -> tuple[Tensor, list[int]]:
    """The indices on the axes along which they may vary, and those axes."""
    source, axes = position.writer.repeats.get(position, (position, range(position.rank)))
    kept = [(size, axis) for size, axis in zip(source.shape, axes, strict=True) if size != 1]
    return source.reshape(tuple(size for size, _ in kept)), [axis for _, axis in kept]
