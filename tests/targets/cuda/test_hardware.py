"""A real GPU gives the CPU's bits."""

import numpy as np
import pytest
from onnx_models import encoder, normal, residual_net, tokens
from support.devices import assert_generic_bits
from support.oracles import assert_same_bits
from support.sweep import seeds
from targets.test_providers import FAMILIES, sketch

import trivet

pytestmark = pytest.mark.cuda

FUNCTIONS = "exp expm1 log log1p sqrt tanh sin cos tan arctan arcsin sinh arccosh floor rint"


@pytest.mark.parametrize(("family", "seed"), [(f, seed) for f in FAMILIES for seed in seeds(4)])
def test_each_family_gives_the_generic_bits(family, seed):
    assert_generic_bits(*sketch(family, seed), "cuda")


@pytest.mark.parametrize(
    ("build", "calls"),
    [
        (encoder, [tokens(*shape) for shape in [(2, 5), (1, 1), (33, 16), (2, 5)]]),
        (residual_net, [{"image": normal(*x)} for x in [(2, 3, 9, 11), (1, 3, 150, 97)]]),
    ],
)
def test_networks_have_the_cpus_bits_and_its_fingerprint(build, calls):
    cpu, gpu = (trivet.load(build(), target=target) for target in ("cpu", "cuda"))
    for feeds in calls:
        assert_same_bits([*gpu.run(feeds).values()], [*cpu.run(feeds).values()])
    assert gpu.fingerprint == cpu.fingerprint


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 2048, 1000), (49, 4608, 512), (128, 384, 384), (777, 1301, 259), (4096, 512, 2048)],
)
def test_large_products_keep_their_order(rows, depth, columns):
    a, b = normal(rows, depth), normal(depth, columns, seed=1)
    found, wanted = (trivet.jit(np.matmul, target=x)(a, b) for x in ("cuda", "cpu"))
    assert_same_bits(found, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_any_bits_are_the_cpus(dtype):
    def every(x, y):
        return [getattr(np, name)(x) for name in FUNCTIONS.split()] + [x / y, x**y, np.fmod(x, y)]

    bits = np.random.default_rng(0).integers(0, 256, (2, 1 << 20), np.uint8).view(dtype)
    x, y = np.concatenate([bits, 4 * normal(2, 1 << 16).astype(dtype)], axis=1)
    assert_same_bits(*(trivet.jit(every, target=target)(x, y) for target in ("cuda", "cpu")))


def test_a_tensor_past_32_bits_of_elements_is_indexed_in_64():
    def corner(a, b):
        return np.cumsum(a[:, None] + b, axis=0, dtype=np.uint8)[-1]

    a, b = np.ones(4099, np.uint8), np.arange(1 << 20).astype(np.uint8)
    np.testing.assert_array_equal(trivet.jit(corner, target="cuda")(a, b), (b + 1) * np.uint8(3))
