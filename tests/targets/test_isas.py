"""Which instruction sets a machine is found to have."""

import pytest
from llvmlite import binding

from trivet.targets.cpu import features, isas


def test_every_feature_of_an_instruction_set_can_be_detected():
    for isa in isas.ISAS.values():
        assert isa.features <= set(features.DETECTED[isa.architecture])


def test_llvm_finds_the_same_features():
    found = {name for name, has in binding.get_host_cpu_features().items() if has}
    assert features.host_features() == found & set(features.DETECTED[features.architecture()])


@pytest.mark.parametrize(
    ("machine", "cap", "expected"),
    [
        (["avxvnni"], None, ["avxvnni", "avx2", "sse2"]),
        (["avxvnni"], "avx512", ["avx2", "sse2"]),
        (["avx512vnni"], "avxvnni", ["avx2", "sse2"]),
        (["avxvnni", "avx512"], None, ["avx512", "avxvnni", "avx2", "sse2"]),
        (["sse2"], "avx512vnni", ["sse2"]),
        (["neondot"], None, ["neondot", "neon"]),
        (["neon"], "neondot", ["neon"]),
    ],
)
def test_a_machine_runs_those_whose_features_it_has(monkeypatch, machine, cap, expected):
    had = frozenset().union(*(isas.ISAS[name].features for name in machine))
    monkeypatch.setattr(features, "host_features", lambda: had)
    monkeypatch.setattr(features, "architecture", lambda: isas.ISAS[machine[0]].architecture)
    assert [isa.name for isa in isas.runnable(cap)] == expected
