"""The GPU's providers pass the interpreter's checks, and give the generic providers' bits."""

import numpy as np
import pytest
from onnx_models import encoder, normal, residual_net, tokens
from support.devices import assert_generic_bits
from support.oracles import assert_same_bits
from support.sweep import seeds
from targets.test_providers import FAMILIES, sketch

import trivet


@pytest.mark.parametrize(("family", "seed"), [(f, seed) for f in FAMILIES for seed in seeds(1)])
def test_each_family_gives_the_generic_bits(family, seed):
    assert_generic_bits(*sketch(family, seed), "interpreter")


@pytest.mark.parametrize(
    ("build", "feeds"), [(encoder, tokens(2, 5)), (residual_net, {"image": normal(2, 3, 9, 11)})]
)
def test_networks_have_the_cpus_bits_and_its_fingerprint(build, feeds):
    cpu, lanes = (trivet.load(build(), target=target) for target in ("cpu", "interpreter"))
    assert_same_bits([*lanes.run(feeds).values()], [*cpu.run(feeds).values()])
    assert lanes.fingerprint == cpu.fingerprint
    providers = {step.provider for step in lanes.explain().steps}
    assert "gpu.tiles" in providers
    assert all(name.startswith("gpu.") for name in providers)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(700, 17, 750), (2100, 3, 70), (9, 530, 5)])
def test_every_size_of_tile_keeps_the_order_of_a_product(rows, depth, columns):
    a, b = normal(rows, depth), normal(depth, columns, seed=1)
    found, wanted = (trivet.jit(np.matmul, target=x)(a, b) for x in ("interpreter", "cpu"))
    assert_same_bits(found, wanted)


def test_sorting_by_counting_is_stable_with_nan_last():
    x = np.resize(np.float32([3, np.nan, -0.0, 0, 3, -np.inf, 1]), (2, 150))
    found = trivet.jit(np.argsort, target="interpreter")(x)
    np.testing.assert_array_equal(found, np.argsort(x, stable=True))
