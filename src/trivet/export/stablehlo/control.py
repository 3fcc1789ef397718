"""Instructions that hold other programs, and those that define and check sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from trivet.export.stablehlo.rules import Step, inline, rule
from trivet.export.stablehlo.views import along, updated
from trivet.export.stablehlo.writer import Tensor


@rule("bind")
def _bind(step: Step, x: Tensor) -> Tensor:
    step.writer.define(step["symbol"], x)
    return x


@rule("define")
def _define(step: Step) -> Tensor:
    return _bind(step, step.writer.size(step["size"]))


@rule("require")
def _require(step: Step) -> Tensor:
    """A StableHLO program has no way to fail on its data."""
    return step.writer.full(step.types[0], True)


@rule("cond")
def _cond(step: Step, flag: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    writer, split = step.writer, len(step["true_branch"].input_slots)
    regions = [
        writer.region([], partial(inline, writer, step["true_branch"], operands[:split])),
        writer.region([], partial(inline, writer, step["false_branch"], operands[split:])),
    ]
    return writer.ops("if", [flag], step.types, regions)


@rule("while")
def _while(step: Step, *operands: Tensor) -> Sequence[Tensor]:
    writer, split = step.writer, 1 + len(step.types)

    def body(_: Tensor, *state: Tensor) -> Sequence[Tensor]:
        return inline(writer, step["body"], [*state, *operands[split:]])

    return writer.loop(operands[:split], lambda flag, *_: flag, body)[1:]


@rule("scan")
def _scan(step: Step, *operands: Tensor) -> Sequence[Tensor]:
    writer, carried, split = step.writer, step["carried"], step["carried"] + step["scanned"]
    first = [*operands[:carried], *(writer.full(type, 0) for type in step.types[carried:])]
    if step["length"] == 0:
        return first
    length = writer.size(step["length"])

    def body(count: Tensor, *state: Tensor) -> Sequence[Tensor]:
        at = length - 1 - count if step["reverse"] else count
        xs = [along(x, 0, at, 1).reshape(x.shape[1:]) for x in operands[carried:split]]
        results = inline(writer, step["body"], [*state[:carried], *xs, *operands[split:]])
        stacks = [
            updated(stack, y.reshape((1, *y.shape)), [at, *[0] * y.rank])
            for stack, y in zip(state[carried:], results[carried:], strict=True)
        ]
        return [count + 1, *results[:carried], *stacks]

    return writer.loop([writer.size(0), *first], lambda count, *_: count < length, body)[1:]
