"""Puts the page together."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import resources

import trivet
from trivet.cli.page import memory, timing
from trivet.cli.page.graph import DEEPEST, Graph, rejections
from trivet.cli.page.markup import (
    Content,
    Html,
    amount,
    counted,
    duration,
    joined,
    name,
    tag,
    terms,
)
from trivet.cli.page.rows import Row, links, rows_of
from trivet.cli.page.survey import Survey
from trivet.kir.nodes import THREADS
from trivet.plan.occupancy import Occupancy, occupancy
from trivet.runtime.report import PlanStep

DOCTYPE = "<!DOCTYPE html>"
_FOLDED = 10
"""A longer list is shown only when it is opened."""


def document(found: Survey) -> str:
    rows = rows_of(found)
    steps = [row for row in rows if row.step]
    scratch = occupancy(found.layout, found.sizes) if found.layout and found.sizes else None
    graph = Graph(found, rows, scratch) if found.layout else None
    sections: dict[str, Content] = {
        "Profile": timing.section(steps, found.profile) if found.profile else _obstacle(found)
    }
    if graph is not None:
        sections["Memory"] = memory.section(steps, scratch)
        sections["Providers"] = _providers(steps)
        sections["Graph"] = graph.section()
    places = (tag("a", title, href=f"#{title.lower()}") for title in ("Model", *sections))
    body = tag(
        "body",
        tag("nav", tag("b", "trivet explain"), places),
        tag(
            "main",
            tag("header", _summary(found, scratch), id="model"),
            (tag("section", tag("h2", x), said, id=x.lower()) for x, said in sections.items()),
        ),
    )
    head = _head(found.name, graph.width if graph else 0)
    return f"{DOCTYPE}\n{tag('html', head, body, lang='en')}\n"


def _head(title: str, lanes: int) -> Html:
    """The policy allows this one style sheet, and so no script, image, font or `style=`."""
    style = "\n".join(
        [
            resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"),
            f":root{{--lanes:{lanes}px}}",
            "".join(f".w{n}{{--share:{n}%}}" for n in range(101)),
            "".join(f".d{n}{{--depth:{n}}}" for n in range(DEEPEST + 1)),
        ]
    )
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="generator", content=f"trivet {trivet.__version__}"),
        tag("title", title, " - trivet explain"),
        tag("style", Html(style)),
    )


def _obstacle(found: Survey) -> Html:
    lines = f"There is no profile: {found.obstacle}".split("\n")
    return tag("p.obstacle", joined((tag("span", line) for line in lines), " "))


def _summary(found: Survey, scratch: Occupancy | None) -> Iterator[Content]:
    plan, model, sizes = found.plan, found.model, found.sizes or {}
    yield tag("h1", name(found.name, 200))
    yield tag("div.tiles", (tag("div", tag("b", x), what) for x, what in _tiles(found, scratch)))
    if plan.deferred:
        yield tag("p.obstacle", f"This model is compiled when it is called: {plan.deferred}.")
    threads = f", {counted(sizes[THREADS], 'thread')}" if sizes and plan.target == "cpu" else ""
    values = {str(symbol): f" = {size:,}" for symbol, size in sizes.items()}
    axes = [f"{x}{values.get(x, '')}, {meaning}" for x, meaning in plan.symbols.items()]
    facts = [f"{what.replace('_', ' ')}: {fact}" for what, fact in found.facts.items()]
    yield terms(
        [
            ("machine", f"{plan.target} ({plan.isa}){threads}"),
            ("checkpoint", _listed(facts, "fact")),
            ("inputs", _listed([str(spec) for spec in model.inputs], "input")),
            ("outputs", _listed([str(spec) for spec in model.outputs], "output")),
            ("called with", found.call),
            ("sizes", _listed(axes, "size")),
            ("guards", _listed(plan.guards, "guard")),
            ("batching", str(plan.batching)),
            ("outside the same-bits promise", joined(map(name, plan.outside_same_bits))),
            ("fingerprint", tag("code", model.fingerprint)),
        ]
    )


def _tiles(found: Survey, scratch: Occupancy | None) -> Iterator[tuple[str, str]]:
    plan = found.plan
    if found.layout is None:
        return
    yield f"{len(plan.steps):,}", f"steps, of {counted(len(found.layout.kernels), 'kernel')}"
    if found.profile:
        yield duration(found.profile.call_ms), "for a call"
    yield amount(found.layout.weights), "of weights"
    if plan.memory and scratch:
        least = ", or more" * bool(scratch.unknown)
        yield amount(scratch.arena + scratch.segments), f"of scratch{least}"
        if plan.memory.exact:
            yield amount(plan.memory.outputs), "of outputs"


def _listed(items: Sequence[str], noun: str) -> Content:
    listed = [tag("span.item", name(item)) for item in items]
    if len(listed) <= _FOLDED:
        return listed
    return tag("details", tag("summary", counted(len(listed), noun)), listed)


def _providers(steps: Sequence[Row]) -> Iterator[Content]:
    """Steps that were decided alike stand together."""
    alike: dict[tuple[object, ...], tuple[PlanStep, list[Row]]] = {}
    for row in steps:
        assert row.step is not None
        key = row.provider, row.kind, row.step.rejected
        alike.setdefault(key, (row.step, []))[1].append(row)
    by_provider = defaultdict(list)
    for step, rows in sorted(alike.values(), key=lambda pair: -len(pair[1])):
        said: list[tuple[str, Content]] = [
            (
                "chosen for",
                [tag("b", rows[0].kind), f", in step{'s' * (len(rows) > 1)} ", links(rows)],
            ),
            ("rejected", rejections(step) or "no other takes it"),
        ]
        by_provider[step.provider, rows[0].colour].append(terms(said))
    yield tag(
        "p.note",
        "The tiers are asked in order, and each takes its first provider that has no objection.",
    )
    for (provider, colour), choices in by_provider.items():
        title = tag("summary", tag(f"span.provider.{colour}", provider))
        yield tag("details.choices", title, choices, open="")
