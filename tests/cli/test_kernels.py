"""`trivet kernels`, for GPUs and with --verify."""

from dataclasses import replace

import pytest

import trivet
from trivet.kernel import library
from trivet.targets import devices

FIRST, SECOND = library.entries()[:2]


@pytest.fixture
def no_gpus(monkeypatch):
    def named(target, real=devices.named):
        if target in ("cuda", "webgpu"):
            raise trivet.ResourceError(f"no {target} here")
        return real(target)

    monkeypatch.setattr(devices, "named", named)


def test_the_ladders_of_gpus_need_no_device(cli, no_gpus):
    ladder = cli("kernels", "--target", "cuda", "--json").json
    assert [tier["name"] for tier in ladder["tiers"]][-2:] == ["gpu", "generic"]
    assert cli("kernels", "--json").json["gpus"]["cuda"] == ladder
    assert cli("kernels").out.count("\ngpu.tiles\n") == 1


def test_verifying_names_the_targets_that_are_missing(cli, no_gpus, monkeypatch):
    monkeypatch.setattr(library, "entries", lambda: [FIRST])
    report = cli("kernels", "--verify", "--json").json
    assert report["ok"]
    assert report["unavailable"] == {"webgpu": "no webgpu here", "cuda": "no cuda here"}
    assert report["entries"][0]["mismatches"] == {"interpreter": None, "cpu": None}
    asked = cli("kernels", "--verify", "--target", "cuda")
    assert (asked.status, asked.err) == (1, "ResourceError: no cuda here\n")


def test_a_mismatch_fails_the_command(cli, no_gpus, monkeypatch):
    wrong = replace(SECOND, expected={"out": SECOND.expected["out"] + 1})
    monkeypatch.setattr(library, "entries", lambda: [FIRST, wrong])
    outcome = cli("kernels", "--verify")
    assert outcome.status == 1
    text = outcome.out
    assert f"{wrong.id} on cpu: out[0] is 56, not 57" in text
    assert "cuda is not available: no cuda here" in text
    assert "2 of 4 runs agree" in text
