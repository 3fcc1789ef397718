"""Memory over time: a map of the arena, with the live bytes at each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trivet.cli.page import plots
from trivet.cli.page.markup import Content, Html, amount, counted, tag
from trivet.cli.page.rows import Row
from trivet.plan.occupancy import Occupancy, Tenancy

_MOST_MARKS = 1200
"""The smaller values beyond these are drawn as one shape."""


def section(steps: Sequence[Row], memory: Occupancy | None) -> Iterator[Content]:
    if memory is None:
        yield tag("p.obstacle", "It depends on the inputs' shapes. Give --shape or -i.")
        return
    if memory.unknown:
        left_out = counted(memory.unknown, "value")
        yield tag("p.obstacle", f"Left out, for want of sizes that only a run gives: {left_out}.")
    if not memory.tenancies:
        yield tag(
            "p.note", "No other scratch is used." if memory.unknown else "It needs no scratch."
        )
        return
    peak = max(memory.live)
    beyond = (
        f" Above it are {amount(memory.segments)} of segments for sizes that depend on data, each "
        f"at the most that it came to in this call."
    )
    yield tag(
        "p.note",
        f"The most that is live is {amount(peak)}, at step ",
        steps[memory.live.index(peak)].link(),
        f", and the arena has {amount(memory.arena)}.",
        beyond if memory.segments else None,
        " Each box is a value or a kernel's workspace, as wide as its life and at its own offset. "
        "Weights, inputs and the outputs that the caller holds lie elsewhere.",
    )
    yield _map(steps, memory)
    lines = tag("span.key.filled", "live bytes"), tag("span.key.reach", "arena in use")
    yield plots.legend(steps, lines)


def _map(steps: Sequence[Row], memory: Occupancy) -> Html:
    count, top = len(steps), max(memory.arena + memory.segments, 8)

    def mark(x: Tenancy) -> Html:
        shape = plots.box(
            x.first / count, x.offset / top, (x.last + 1 - x.first) / count, x.size / top
        )
        told = f"{amount(x.size)} at offset {x.offset:,}, until step {x.last}"
        return plots.mark(steps[x.first], shape, told)

    def outline(x: Tenancy) -> str:
        low, high = (1000 * (1 - y / top) for y in (x.offset, x.offset + x.size))
        return f"M{x.first} {low:.1f}V{high:.1f}H{x.last + 1}V{low:.1f}z"

    largest = sorted(memory.tenancies, key=lambda x: x.size * (x.first - x.last - 1))
    rest = "".join(map(outline, largest[_MOST_MARKS:]))
    live, reach = (plots.staircase([x / top for x in xs]) for xs in (memory.live, memory.reach))
    axes = plots.step_ticks(count), plots.ticks(top, amount, binary=True)
    return tag(
        "div",
        plots.plot(
            "Where each value lies in the arena, by step",
            *axes,
            plots.stretched(count, tag("path.rest", d=rest)) if rest else None,
            tag("g.tenants" + ".dense" * (count > 300), map(mark, largest[:_MOST_MARKS])),
        ),
        tag(
            "div.low",
            plots.plot(
                "The live bytes, and the arena in use, by step",
                *axes,
                plots.stretched(count, tag("path.reach", d=reach), tag("path.filled", d=live)),
            ),
        ),
    )
