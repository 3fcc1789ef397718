"""Settings come from arguments, and then from the environment."""

import pytest
from onnx_models import parse

import trivet
from trivet.api.settings import Settings, settings
from trivet.runtime.machine import available_threads
from trivet.targets.cpu import isas

MODEL = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
OWN = [isa.name for isa in isas.ISAS.values() if isa.architecture == isas.host().architecture]


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.delenv("TRIVET_THREADS", raising=False)
    monkeypatch.delenv("TRIVET_ISA", raising=False)


def test_arguments_win_over_the_environment(monkeypatch):
    assert settings("cpu", None, None, None) == Settings(
        "cpu", None, available_threads(), threads_given=False
    )
    monkeypatch.setenv("TRIVET_THREADS", " 5 ")
    monkeypatch.setenv("TRIVET_ISA", "AVX2")
    assert settings("cpu", None, None, None) == Settings("cpu", "avx2", 5, threads_given=False)
    assert settings("cpu", "sse2", 3, 1e9) == Settings("cpu", "sse2", 3, 10**9)


def test_the_instruction_set_is_a_cap(monkeypatch):
    monkeypatch.setenv("TRIVET_ISA", OWN[0])
    assert trivet.load(MODEL).explain().isa == OWN[0]
    assert trivet.load(MODEL, isa=isas.host().name).explain().isa == isas.host().name


@pytest.mark.parametrize(
    "given",
    [
        *({"threads": count} for count in (0, -1, 1.5, "2", 10**6)),
        *({"memory_limit": limit} for limit in (0, "1GB", float("nan"))),
        {"target": "abacus"},
        {"isa": "mmx"},
        {"isa": next(name for name in isas.ISAS if name not in OWN)},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_met_is_refused(given):
    with pytest.raises(trivet.ResourceError, match="Fix: "):
        trivet.load(MODEL, **given)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("TRIVET_THREADS", "many")
    with pytest.raises(trivet.ResourceError, match="TRIVET_THREADS is 'many'"):
        trivet.load(MODEL)
