"""TOSA's profiles and extensions, and which of them a graph calls for."""

from __future__ import annotations

from collections.abc import Iterable

from trivet.errors import ResourceError
from trivet.frontends.tosa.rules.rule import PRO_FP, PRO_INT, Needs

_EXTENDS = {
    PRO_INT: ("EXT-INT16", "EXT-INT4", "EXT-DOUBLEROUND", "EXT-INEXACTROUND"),
    PRO_FP: ("EXT-BF16", "EXT-FP8E4M3", "EXT-FP8E5M2", "EXT-FFT"),
}
PROFILES = frozenset(
    {*_EXTENDS, *_EXTENDS[PRO_INT], *_EXTENDS[PRO_FP]}
    | {"EXT-VARIABLE", "EXT-CONTROLFLOW", "EXT-DYNAMIC"}
)
ROUNDINGS = {"DOUBLE_ROUND": "EXT-DOUBLEROUND", "INEXACT_ROUND": "EXT-INEXACTROUND"}


def profiles_named(given: Iterable[str] | None) -> frozenset[str]:
    if given is None:
        return PROFILES
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chosen = frozenset(str(name).upper().removeprefix("TOSA-") for name in names)
    if unknown := sorted(chosen - PROFILES):
        raise ResourceError(
            f"TOSA 1.0 has no profile or extension called {unknown[0]!r}.\n"
            f"Fix: use some of {', '.join(sorted(PROFILES))}."
        )
    return chosen


def only(name: str) -> Needs:
    return (frozenset({name}),)


def enough(all_needs: Iterable[Needs], allowed: frozenset[str]) -> tuple[str, ...]:
    """Profiles first. Where a need has several ways, either profile meets it."""
    chosen = {name for needs in all_needs if len(needs) == 1 for name in needs[0]}
    chosen |= {profile for profile, own in _EXTENDS.items() if chosen.intersection(own)}
    if chosen.isdisjoint(_EXTENDS):
        chosen.add(PRO_INT if PRO_INT in allowed else PRO_FP)
    return tuple(sorted(chosen, key=lambda name: (name not in _EXTENDS, name)))
