"""The profile: the time of each step, and how near it comes to the machine's peaks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from trivet.api.profiling import Cost, Peaks, Profile
from trivet.cli.page import plots
from trivet.cli.page.markup import Content, Html, digits, duration, meter, name, table, tag
from trivet.cli.page.rows import Row

_COLUMNS, _DOTS, _SLOWEST = 700, 400, 10
_FIGURES = "time", "share", "GFLOP/s", "of peak", "GB/s", "of peak"


def section(steps: Sequence[Row], profile: Profile) -> Iterator[Content]:
    ran = sorted((row for row in steps if row.ms), key=lambda row: -row.ms)
    peaks = [f"{digits(x)} {_unit(dtype)} in {dtype}" for dtype, x in profile.peaks.gops.items()]
    yield tag(
        "p.note",
        f"{len(ran):,} of {len(steps):,} steps ran, in {duration(profile.ms)} of a "
        f"{duration(profile.call_ms)} call. Times are lower quartiles over {profile.calls:,} "
        f"calls. The peaks were measured between those calls: ",
        ", ".join([*peaks, f"{digits(profile.peaks.gbps)} GB/s from memory"]),
        ". A step whose data is in a cache can pass the last.",
        " Each bar is the slowest of several steps." * (len(steps) > _COLUMNS),
    )
    if not ran:
        return
    yield _bars(steps, ran[0].ms)
    yield plots.legend(steps)
    colours = {row.provider: row.colour for row in steps}
    totals = (
        (tag(f"span.provider.{colours[x.provider]}", x.provider), x.kind, f"{x.steps:,}", *figures)
        for x in profile.summary()
        for figures in [_figures(x.cost, profile)]
    )
    yield tag("h3", "By provider and kind")
    yield table(("provider", "kind", "steps", *_FIGURES), totals, words=2)
    slowest = (
        (row.link(), row.kind, name(row.node, 56), row.result, *_figures(row.cost, profile))
        for row in ran[:_SLOWEST]
        if row.cost
    )
    yield tag("h3", "The slowest steps")
    yield table(("step", "kind", "node", "result", *_FIGURES), slowest, words=4)
    yield _roofline(ran, profile.peaks)


def rates(cost: Cost, peaks: Peaks) -> Iterator[str]:
    units = _unit(cost.dtype or ""), "GB/s"
    for rate, unit, share in zip((cost.gops, cost.gbps), units, cost.against(peaks), strict=True):
        if rate and share:
            yield f"{digits(rate)} {unit}, {share:.0%} of the peak"


def _unit(dtype: str) -> str:
    return "GFLOP/s" if dtype.startswith("f") else "GOP/s"


def _figures(cost: Cost, profile: Profile) -> Iterator[Content]:
    yield duration(cost.ms)
    yield meter(cost.ms / profile.ms, f"{cost.ms / profile.ms:.1%}")
    for rate, share in zip((cost.gops, cost.gbps), cost.against(profile.peaks), strict=True):
        yield digits(rate) if rate else None
        yield meter(share, f"{share:.0%}") if share else None


def _bars(steps: Sequence[Row], most: float) -> Html:
    """Where steps outnumber the columns, each column has its slowest."""
    count = len(steps)
    each = math.ceil(count / _COLUMNS)

    def bar(first: int) -> Html:
        row, width = max(steps[first : first + each], key=lambda x: x.ms), min(each, count - first)
        shape = plots.box((first + 0.08 * width) / count, 0, 0.84 * width / count, row.ms / most)
        return plots.mark(row, shape, duration(row.ms))

    axes = plots.step_ticks(count), plots.ticks(most, duration)
    return plots.plot("The time of each step", *axes, map(bar, range(0, count, each)))


def _roofline(ran: Sequence[Row], peaks: Peaks) -> Iterator[Content]:
    dots = [
        (row, row.cost, row.cost.gops / row.cost.gbps, row.cost.gops)
        for row in ran
        if row.cost and row.cost.gops and row.cost.gbps
    ][:_DOTS]
    if not dots:
        return
    roofs = peaks.gops.values()
    across = _Decades([*(x for _, _, x, _ in dots), *(roof / peaks.gbps for roof in roofs)])
    up = _Decades([*(y for _, _, _, y in dots), *roofs])

    def place(x: float, y: float) -> tuple[str, str]:
        return plots.percent(across.share(x)), plots.percent(1 - up.share(y))

    def line(start: tuple[float, float], end: tuple[float, float]) -> Html:
        (x1, y1), (x2, y2) = place(*start), place(*end)
        return tag("line.roof", x1=x1, y1=y1, x2=x2, y2=y2)

    foot, highest = max(across.low, up.low / peaks.gbps), max(roofs)
    marks = [line((foot, foot * peaks.gbps), (highest / peaks.gbps, highest))]
    for dtype, roof in peaks.gops.items():
        marks.append(line((roof / peaks.gbps, roof), (across.high, roof)))
        marks.append(tag("text.left", f"peak in {dtype}", x="100%", y=place(1, roof)[1], dy=-10))
    for row, cost, x, y in dots:
        cx, cy = place(x, y)
        radius = f"{2.5 + 6 * math.sqrt(cost.ms / ran[0].ms):.1f}"
        told = "; ".join([duration(cost.ms), *rates(cost, peaks)])
        marks.append(plots.mark(row, tag("circle", cx=cx, cy=cy, r=radius), told))
    yield tag("h3", "Roofline")
    yield tag(
        "p.note",
        "Products, convolutions and attention: billions of operations a second, against operations "
        "for each byte. A larger dot took longer. The sloping roof is the memory's.",
        f" Only the slowest {_DOTS} are drawn." * (len(dots) == _DOTS),
    )
    yield plots.plot("Roofline", across.ticks(), up.ticks(), marks)


class _Decades:
    """A logarithmic axis, with a margin."""

    def __init__(self, values: Sequence[float]) -> None:
        self.low, self.high = min(values) / 2, max(values) * 2

    def share(self, value: float) -> float:
        return math.log(value / self.low) / math.log(self.high / self.low)

    def ticks(self) -> plots.Ticks:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        rounds = [n * 10.0**power for power in powers for n in (1, 2, 5)[: 1 if powers[3:] else 3]]
        return [(self.share(x), digits(x)) for x in rounds if self.low <= x <= self.high]
