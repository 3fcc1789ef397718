"""The three laws of tiers."""

import pytest

from trivet.plan.selection import ladder
from trivet.targets import generic
from trivet.targets.cpu.isas import ISAS
from trivet.targets.cpu.tiers import TIERS

each_tuned_tier = pytest.mark.parametrize(
    "tier", [tier for tier in TIERS if tier is not generic.TIER], ids=lambda tier: tier.name
)


@pytest.mark.parametrize("isa", ISAS)
def test_precedences_are_unique_within_an_architecture(isa):
    rungs = ladder(TIERS, ISAS[isa])
    assert len({tier.precedence for tier in rungs}) == len(rungs)
    assert rungs[-1] is generic.TIER and generic.TIER.precedence == 0


@each_tuned_tier
def test_a_tier_reacts_only_to_its_own_architectures_features(tier):
    own = [isa for isa in ISAS.values() if isa.architecture == tier.architecture]
    others = [isa for isa in ISAS.values() if isa not in own]
    foreign = frozenset().union(*(isa.features for isa in others))
    assert not any(tier.applies(isa._replace(features=foreign | tier.features)) for isa in others)
    for isa in own:
        assert tier.applies(isa) == tier.applies(isa._replace(features=isa.features | foreign))
        assert not tier.applies(isa._replace(features=foreign))


@each_tuned_tier
def test_a_tier_that_answers_is_asked_first_on_some_machine(tier):
    machines = [
        isa
        for isa in ISAS.values()
        if next(t for t in ladder(TIERS, isa) if t.applies(isa)) is tier
    ]
    for provider in tier.providers:
        assert any(provider.features <= isa.features for isa in machines)
        assert tier.preferred(None, [*generic.TIER.providers, provider]) is provider
    assert tier.preferred(None, generic.TIER.providers) is None
