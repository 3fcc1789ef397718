"""Axes for charts that stretch with the window, while their text keeps its size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from trivet.cli.page.markup import Content, Html, tag
from trivet.cli.page.rows import Row

Ticks = Iterable[tuple[float, str]]
"""Each has a share of the axis, from its left or its bottom."""


def percent(share: float) -> str:
    return f"{100 * share:.5g}%"


def plot(label: str, across: Ticks, up: Ticks, *marks: Content) -> Html:
    def axes() -> Iterator[Html]:
        for share, text in up:
            y = percent(1 - share)
            yield tag("line.grid", x1=0, x2="100%", y1=y, y2=y)
            yield tag("text.left", text, x=-6, y=y)
        for share, text in across:
            yield tag("text.under", text, x=percent(share), y="100%", dy=16)

    return tag("div.plot", tag("svg", axes(), marks, role="img", aria_label=label))


def ticks(most: float, worded: Callable[[float], str], *, binary: bool = False) -> Ticks:
    """A few round numbers from 0."""
    power = 10.0 ** math.floor(math.log10(most / 5))
    gaps = [2.0 ** math.ceil(math.log2(most / 5))] if binary else [n * power for n in (1, 2, 5, 10)]
    gap = next(gap for gap in gaps if most / gap <= 6)
    return [(n * gap / most, worded(n * gap)) for n in range(int(most / gap) + 1)]


def step_ticks(count: int) -> Ticks:
    rough = ticks(count, lambda x: str(int(x)) if x == int(x) < count else "")
    return [(share + 0.5 / count, text) for share, text in rough if text]


def box(left: float, bottom: float, width: float, height: float) -> Html:
    sides = {"x": left, "y": 1 - bottom - height, "width": width, "height": height}
    return tag("rect", **{side: percent(share) for side, share in sides.items()})


def mark(row: Row, shape: Html, told: str) -> Html:
    """It leads to its step. The keyboard has the same way there in the tables."""
    title = tag("title", f"{row.caption}, {told}")
    return tag(f"a.{row.colour}", title, shape, href=f"#{row.anchor}", tabindex=-1)


def stretched(width: int, *paths: Content) -> Html:
    """For paths whose x is in steps, and whose y is in thousandths of the height."""
    return tag("svg.stretched", paths, viewBox=f"0 0 {width} 1000", preserveAspectRatio="none")


def staircase(shares: Sequence[float]) -> str:
    return "M0 1000" + "".join(f"V{1000 * (1 - share):.0f}h1" for share in shares) + "V1000"


def legend(rows: Sequence[Row], *more: Content) -> Html:
    named = {row.colour: row.provider for row in rows} | (
        {"other": "others"} if any(row.colour == "other" for row in rows) else {}
    )
    return tag("p.legend", (tag(f"span.provider.{c}", named[c]) for c in sorted(named)), more)
