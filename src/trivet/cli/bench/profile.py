"""A profile as tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trivet.cli import terminal

if TYPE_CHECKING:
    from trivet.api.profiling import Cost, Profile, TimedStep

_FIGURES = ("us", "share", "GFLOP/s", "of peak", "GB/s", "of peak")


def describe(profile: Profile, top: int) -> str:
    """The slowest steps, and then the totals, so that those stay on the screen."""
    ran = [(number, timed) for number, timed in enumerate(profile.steps) if timed.cost.runs]
    ran.sort(key=lambda pair: -pair[1].cost.ms)
    steps: list[tuple[str, ...]] = [("step", *_FIGURES, "runs", "provider", "kind", "nodes")]
    steps += [
        (str(number), *_figures(profile, x.cost), str(x.cost.runs), x.step.provider, *_names(x))
        for number, x in ran[:top]
    ]
    lines = [terminal.table(steps, numbers=len(_FIGURES) + 2)]
    if rest := ran[top:]:
        ms = sum(timed.cost.ms for _, timed in rest)
        lines.append(f"and {len(rest)} more in {ms:.3f} ms, which --top {len(ran)} shows")
    totals: list[tuple[str, ...]] = [("steps", *_FIGURES, "provider", "kind")]
    totals += [
        (str(total.steps), *_figures(profile, total.cost), total.provider, total.kind)
        for total in profile.summary()
    ]
    peaks = [
        f"{gops:.0f} {'GFLOP/s' if dtype.startswith('f') else 'GOP/s'} in {dtype}"
        for dtype, gops in profile.peaks.gops.items()
    ]
    lines += [
        "",
        terminal.table(totals, numbers=len(_FIGURES) + 1),
        "",
        f"{len(ran)} of {len(profile.steps)} steps ran, in {profile.ms:.3f} ms of a "
        f"{profile.call_ms:.3f} ms call",
        f"peaks ({profile.isa}, threads: {profile.threads}): "
        + ", ".join([*peaks, f"{profile.peaks.gbps:.1f} GB/s from memory (caches give more)"]),
    ]
    return "\n".join(lines)


def _figures(profile: Profile, cost: Cost) -> tuple[str, ...]:
    of_arithmetic, of_memory = cost.against(profile.peaks)
    return (
        f"{1e3 * cost.ms:,.1f}",
        _cell(cost.ms / profile.ms if profile.ms else None, ".1%"),
        _cell(cost.gops, ".1f"),
        _cell(of_arithmetic, ".0%"),
        _cell(cost.gbps, ".1f"),
        _cell(of_memory, ".0%"),
    )


def _cell(number: float | None, form: str) -> str:
    return "" if number is None else format(number, form)


def _names(timed: TimedStep) -> tuple[str, str]:
    nodes = timed.step.nodes
    more = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
    kind = "".join(f"{label}: " for label in timed.step.within) + timed.kind
    return kind, f"{timed.node!r}{more}" if nodes else ""
