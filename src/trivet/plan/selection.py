"""Chooses a provider for each group, and builds each distinct kernel once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trivet.ir.dims import Symbol
from trivet.ir.graph import Graph
from trivet.kir.invariants import with_invariants
from trivet.kir.validator import validate
from trivet.passes.groups import Group
from trivet.plan.providers import Isa, Lowering, Provider, Query, Tier
from trivet.runtime.report import Rejection


@dataclass(frozen=True)
class Choice:
    provider: Provider
    rejected: tuple[Rejection, ...]


def ladder(tiers: Sequence[Tier], isa: Isa) -> list[Tier]:
    """The tiers of an architecture, in the order that they are asked."""
    own = [tier for tier in tiers if tier.belongs_to(isa)]
    return sorted(own, key=lambda tier: -tier.precedence)


def choose(tiers: Sequence[Tier], query: Query) -> Choice:
    rungs = ladder(tiers, query.isa)
    candidates = [p for tier in rungs for p in tier.providers if p.takes(query.group.anchor)]
    objections = {provider.name: provider.why_not(query) for provider in candidates}
    suitable = [provider for provider in candidates if objections[provider.name] is None]
    for tier in rungs:
        chosen = tier.preferred(query, suitable) if tier.applies(query.isa) else None
        if chosen is not None and chosen in suitable:
            passed_over = f"tier {tier.name} prefers {chosen.name}"
            others = (name for name in objections if name != chosen.name)
            return Choice(chosen, tuple(Rejection(n, objections[n] or passed_over) for n in others))
    raise AssertionError(f"the generic tier has no provider for\n{query.group.key}")


class Selector:
    """Remembers its answers, so that twelve equal layers cost what one does."""

    def __init__(self, tiers: Sequence[Tier], isa: Isa) -> None:
        self._tiers, self.isa = tiers, isa
        self._known: dict[str, tuple[Choice, Lowering, tuple[Symbol, ...]]] = {}

    def select(self, group: Group) -> tuple[Choice, Lowering | Graph]:
        if group.key in self._known:
            choice, lowering, symbols = self._known[group.key]
            return choice, replace(
                lowering, arguments=dict(zip(symbols, group.symbols, strict=True))
            )
        query = Query(group, self.isa)
        choice = choose(self._tiers, query)
        built = choice.provider.build(query)
        if isinstance(built, Lowering):
            name = f"{built.kernel.name}_{len(self._known)}"
            built = replace(built, kernel=with_invariants(replace(built.kernel, name=name)))
            validate(built.kernel)
            self._known[group.key] = choice, built, group.symbols
        return choice, built
