"""The graph: a row for each step, which opens to tell all about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from trivet.cli.page import lanes
from trivet.cli.page.markup import Content, Html, amount, duration, joined, meter, name, tag, terms
from trivet.cli.page.rows import Row, links
from trivet.cli.page.survey import Survey
from trivet.cli.page.timing import rates
from trivet.plan.occupancy import Occupancy
from trivet.runtime.report import PlanStep

DEEPEST = 6
_CHUNK = 50
"""Rows that the browser lays out only once they are in sight."""
_CHIPS, _BRIEF = 2, 24
_TAIL = 100
"""Of a node's name, which is more than its column shows."""
_COLUMNS = "step", "ops", "node", "result", "provider", "live", "time"


class Graph:
    def __init__(self, found: Survey, rows: Sequence[Row], memory: Occupancy | None) -> None:
        assert found.layout is not None
        self._module, self._profile = found.layout.module, found.profile
        self._rows, self._memory = rows, memory
        self._slowest = max((row.ms for row in rows), default=0)
        self._fullest = max(memory.live, default=0) if memory else 0
        self._strips = lanes.draw([row.readers for row in rows])
        self.width = lanes.across(1 + max((strip.lane for strip in self._strips), default=0))

    def section(self) -> Iterator[Content]:
        crowded = any(strip.hollow for strip in self._strips)
        yield tag(
            "p.note",
            "A line runs from each step to those that read its result. A dashed one runs back, to "
            "the next turn of a loop. A step opens to give its details.",
            " Where there is no room for a line, its step is hollow and the reader names it."
            * crowded,
        )
        lines = list(map(self._line, self._rows, self._strips))
        header = tag("div.columns", (tag(f"span.{column}", column) for column in _COLUMNS))
        chunks = (tag("div.chunk", lines[n : n + _CHUNK]) for n in range(0, len(lines), _CHUNK))
        yield tag("div.graph", header, chunks)

    def _line(self, row: Row, strip: lanes.Strip) -> Html:
        paths = {"passing": strip.passing, "own": strip.own, "carried": strip.carried}
        dot = "circle.hollow" if strip.hollow else "circle"
        drawing = tag(
            "svg",
            (tag(f"path.{kind}", d="".join(parts)) for kind, parts in paths.items() if parts),
            None
            if row.stop.head == "else"
            else tag(dot, cx=lanes.across(strip.lane), cy=lanes.MIDDLE, r=4),
            aria_hidden="true",
        )
        depth = f"d{min(row.stop.depth, DEEPEST)}"
        if row.step is None:
            head = tag("span.ops", tag("span", tag("b", row.stop.head), " ", self._condition(row)))
            said = tag("div.columns", tag("span.step"), head)
            return tag(f"div.row.head.other.{depth}", drawing, said, id=row.anchor)
        idle = "idle" if row.cost and not row.cost.runs else ""
        summary = tag("summary.columns", self._cells(row, row.step, strip))
        said = tag("details", summary, terms(self._details(row, row.step)))
        return tag(f"div.row.{row.colour}.{depth}.{idle}", drawing, said, id=row.anchor)

    def _condition(self, row: Row) -> Content:
        sources = [self._rows[n].link() for n in sorted(row.stop.sources)]
        return joined([*(("step ", x) for x in sources), *map(name, self._inputs(row))], " or ")

    def _cells(self, row: Row, step: PlanStep, strip: lanes.Strip) -> Iterator[Html]:
        assert row.number is not None
        shown = [op for op in step.ops if op not in ("broadcast", "reshape")] or step.ops
        ops = [tag("b", row.kind)] if row.kind in shown else []
        fused = [op for op in shown if op != row.kind]
        chips = [
            *(tag("span.chip.from", self._rows[n].number) for n in strip.undrawn[:_CHIPS]),
            *(tag("span.chip.in", name(x, _BRIEF)) for x in self._inputs(row)[:_CHIPS]),
            *(tag("span.chip.out", name(x, _BRIEF)) for x in self._outputs(row)[:_CHIPS]),
        ]
        yield tag("span.step", row.number)
        yield tag("span.ops", tag("span", joined([*ops, *fused], " ")), chips)
        yield tag("span.node", name(row.node[-_TAIL:]))
        yield tag("span.result", row.result)
        yield tag("span.provider", step.provider)
        live = self._memory.live[row.number] if self._memory else 0
        yield tag("span.live", meter(live / self._fullest, amount(live)) if live else None)
        time = meter(row.ms / self._slowest, duration(row.ms)) if row.ms else None
        yield tag("span.time", "not run" if row.cost and not row.cost.runs else time)

    def _details(self, row: Row, step: PlanStep) -> Iterator[tuple[str, Content]]:
        assert row.number is not None
        yield "nodes", joined(map(name, step.nodes))
        yield "ops", " ".join(step.ops)
        yield "result", joined(dict.fromkeys((row.result, step.result)), ", which is ")
        yield "reads steps", links(self._rows[n] for n in sorted(row.stop.sources))
        yield "reads inputs", joined(map(name, self._inputs(row)))
        yield "reads weights", row.weights and amount(row.weights)
        yield "feeds steps", links(self._rows[n] for n in sorted(row.readers))
        yield "gives outputs", joined(map(name, self._outputs(row)))
        yield "gives sizes", ", ".join(map(str, row.stop.sizes))
        yield "provider", step.provider + (f", as {step.kernel}" if step.kernel else ", in Python")
        yield "rejected", rejections(step)
        if memory := self._memory:
            live, reach = memory.live[row.number], memory.reach[row.number]
            yield "scratch", f"{live:,} bytes are live, and the arena is in use up to {reach:,}"
        if self._profile and row.cost and row.cost.runs:
            runs = f" in {row.cost.runs:,} runs" * (row.cost.runs > 1)
            share = f"{duration(row.ms)}{runs}, {row.ms / (self._profile.ms or 1):.1%} of all"
            yield "time", "; ".join([share, *rates(row.cost, self._profile.peaks)])

    def _inputs(self, row: Row) -> list[str]:
        return [self._module.parameters[n].name for n in sorted(row.stop.inputs)]

    def _outputs(self, row: Row) -> list[str]:
        return [self._module.output_names[n] for n in sorted(row.stop.outputs)]


def rejections(step: PlanStep) -> list[Html]:
    """A line for each reason."""
    providers = defaultdict(list)
    for rejection in step.rejected:
        providers[rejection.reason].append(rejection.provider)
    return [tag("div", tag("code", ", ".join(x)), ": ", reason) for reason, x in providers.items()]
