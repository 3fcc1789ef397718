"""What is compiled from a checkpoint is cached under its weights, its config and a role."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support.checkpoints import write_llama

import trivet
from trivet import ops
from trivet.api.checkpoints import compiled
from trivet.api.settings import Settings
from trivet.frontends.checkpoints import Checkpoint, opened
from trivet.frontends.families.layers import Ports
from trivet.ir import dtypes

pytestmark = pytest.mark.usefixtures("cache_folder")
X = {"x": np.ones((1, 64), np.float32)}


@dataclass
class Head:
    checkpoint: Checkpoint

    def __call__(self, sizes):
        with Ports(sizes) as ports:
            matrix = self.checkpoint.matrix("lm_head.weight", 272, 64)
            return ports.module({"y": ops.project(ports.named("x", dtypes.f32, 1, 64), matrix)})


def head(folder, role="head", compile=True):
    checkpoint = opened(folder)
    return compiled(checkpoint, role, Head(checkpoint), replace(Settings(), compile=compile))


def test_a_warm_start_builds_no_graph(tmp_path):
    cold = head(folder := write_llama(tmp_path / "m"))
    warm = compiled(opened(folder), "head", None, Settings())
    copy = pickle.loads(pickle.dumps(cold))
    assert [x.compilations for x in (cold, warm, copy)] == [1, 0, 0]
    assert warm.fingerprint == cold.fingerprint
    expected = opened(folder).array("lm_head.weight", 272, 64).sum(1)
    np.testing.assert_allclose(warm.run(X)["y"][0], expected, atol=1e-5)
    with pytest.raises(trivet.ResourceError, match="compile is False"):
        head(folder, "another", compile=False)
    assert head(write_llama(folder, seed=1)).fingerprint != cold.fingerprint


def test_weights_that_change_while_they_are_compiled_are_not_kept(tmp_path, cache_folder):
    checkpoint = opened(folder := write_llama(tmp_path / "m"))

    def meddling(sizes):
        module = Head(checkpoint)(sizes)
        with (folder / "model.safetensors").open("r+b") as file:
            file.seek(-4, 2)
            file.write(b"else")
        return module

    with pytest.raises(trivet.ModelError, match="changed after it was opened"):
        compiled(checkpoint, "head", meddling, Settings())
    assert not list(cache_folder.glob("*.usual.*"))
