"""The commands that run nothing: `check`, `explain` and `kernels`."""

import numpy as np
import pytest

import trivet
from trivet.api.stages import STAGES
from trivet.targets.cpu.isas import ISAS


def test_check_accepts_a_model_without_making_code(cli, add, monkeypatch):
    monkeypatch.delattr("trivet.api.compiler.build_executable")
    assert "a: float32[n, 3]" in cli("check", add).out
    report = cli("check", add, "--json").json
    assert (report["ok"], report["outputs"]) == (True, ["y"])


def test_check_lists_every_problem(cli, save):
    path = save("""(float[2] x) => (float[2] y) {
        a = custom.First(x)
        b = custom.Second(a)
        y = Add(b, nowhere)
    }""")
    assert cli("check", path).failed_with("ModelError", "First", "Second", "nowhere")
    outcome = cli("check", path, "--json")
    report = outcome.json
    assert (outcome.status, report["ok"], report["error"]) == (1, False, "ModelError")
    assert len(report["problems"]) == 3


def test_explain_gives_memory_once_sizes_are_known(cli, add):
    np.savez("x.npz", a=np.ones((4, 3)), b=np.ones((4, 3)))
    assert "give --shape" in cli("explain", add).out
    assert "outputs 120" in cli("explain", add, "--shape", "a=10,3").out
    assert cli("explain", add, "-i", "x.npz", "--json").json["memory"]["outputs"] == 48


def test_explain_gives_memory_for_fixed_sizes(cli, save):
    assert "outputs 8" in cli("explain", save("(float[2] x) => (float[2] y) { y = Neg(x) }")).out


def test_explain_lists_rejected_providers(cli, add):
    (step,) = cli("explain", add, "--json").json["steps"]
    text = cli("explain", add, "--rejected").out
    assert step["rejected"]
    assert all(r["provider"] in text and r["reason"] in text for r in step["rejected"])


@pytest.mark.parametrize("stage", STAGES)
def test_explain_offers_and_shows_each_stage(cli, add, stage):
    assert stage in cli("explain", "--help").out
    assert "add" in cli("explain", add, "--stage", stage, "--json").json["text"]


@pytest.mark.parametrize(("isa", "mark"), [("neon", ".4s"), ("avx512", "zmm")])
def test_explain_shows_any_machines_assembly(cli, add, isa, mark):
    assert mark in cli("explain", add, "--stage", "assembly", "--isa", isa).out


def test_explain_refuses_shapes_for_a_stage(cli, add):
    assert cli("explain", add, "--stage", "fused", "--shape", "a=1,3").failed_with("all sizes")


@pytest.mark.parametrize("isa", ISAS)
def test_kernels_lists_any_machines_ladder(cli, isa):
    tiers = cli("kernels", "--isa", isa, "--json").json["tiers"]
    precedences = [tier["precedence"] for tier in tiers]
    assert precedences == sorted(precedences, reverse=True)
    assert (tiers[-1]["name"], tiers[-1]["applies"]) == ("generic", True)
    text = cli("kernels", "--isa", isa).out
    assert all(p["fingerprint"] in text for tier in tiers for p in tier["providers"])


def test_kernels_says_why_a_tier_does_not_apply(cli, monkeypatch):
    monkeypatch.setenv("TRIVET_ISA", "avx2")
    assert "no, it needs avx512" in cli("kernels").out


def test_a_long_list_of_symbols_is_cut_in_the_text_alone():
    specs = [trivet.TensorSpec(f"x{n}", "float32", (f"n{n}",)) for n in range(20)]
    plan = trivet.load(trivet.trace(lambda *xs: [-x for x in xs], *specs)).explain()
    assert "and 8 more" in str(plan) and len(plan.to_dict()["symbols"]) == 20
