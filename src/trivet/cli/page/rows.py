"""Brings together what is known of each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trivet.api.profiling import Cost
from trivet.cli.page.markup import Content, Html, joined, tag
from trivet.cli.page.survey import Survey
from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.graph import TensorType
from trivet.plan import flow, steps
from trivet.plan.ledger import heading
from trivet.runtime.report import PlanStep

_COLOURS = 7
_MOST_LINKS = 200


@dataclass
class Row:
    stop: flow.Stop
    anchor: str
    number: int | None = None
    """In the plan. The head of a block has none, nor any of the rest but `readers`."""
    step: PlanStep | None = None
    kind: str = ""
    node: str = ""
    result: str = ""
    """With the call's sizes."""
    weights: int = 0
    colour: str = "other"
    cost: Cost | None = None
    readers: set[int] = field(default_factory=set)

    @property
    def provider(self) -> str:
        return self.step.provider if self.step else ""

    @property
    def ms(self) -> float:
        return self.cost.ms if self.cost else 0

    @property
    def caption(self) -> str:
        return f"step {self.number}: {self.kind} on {self.provider}"

    def link(self) -> Html:
        return tag("a", self.stop.head or self.number, href=f"#{self.anchor}")


def links(rows: Iterable[Row]) -> list[Content]:
    listed = list(rows)
    rest = [f"and {more:,} more"] if (more := len(listed) - _MOST_LINKS) > 0 else []
    return joined([*(row.link() for row in listed[:_MOST_LINKS]), *rest], " ")


def rows_of(found: Survey) -> list[Row]:
    if found.layout is None:
        return []
    stops = flow.trace(found.layout.schedule)
    rows = [Row(stop, f"{stop.head}-{n}") for n, stop in enumerate(stops)]
    for position, stop in enumerate(stops):
        for source in stop.sources:
            rows[source].readers.add(position)
    computing = [row for row in rows if not row.stop.head]
    for number, (row, described) in enumerate(zip(computing, found.plan.steps, strict=True)):
        step = row.stop.step
        assert isinstance(step, steps.Launch | steps.HostCall)
        row.number, row.anchor, row.step = number, f"step-{number}", described
        row.kind, row.node = heading(step, described)
        results = [step.group.output] if isinstance(step, steps.Launch) else step.node.outputs
        row.result = ", ".join(_sized(y.type, found.sizes or {}) for y in results)
        constants = (x for x in set(steps.touched(step)) if x.home is steps.Home.CONSTANT)
        row.weights = sum(dims.evaluate(x.size, {}) for x in constants)
        row.cost = found.profile.steps[number].cost if found.profile else None
    ranked = Counter(row.provider for row in computing).most_common(_COLOURS)
    colours = {provider: f"c{n}" for n, (provider, _) in enumerate(ranked)}
    for row in computing:
        row.colour = colours.get(row.provider, row.colour)
    return rows


def _sized(type: TensorType, sizes: Mapping[Symbol, int]) -> str:
    """A branch that is not for these sizes can come to a negative one."""
    known = all(symbol in sizes for symbol in dims.symbols(*type.shape))
    shape = tuple(dims.evaluate(size, sizes) for size in type.shape) if known else (-1,)
    return str(TensorType(type.dtype, shape) if min(shape, default=0) >= 0 else type)
