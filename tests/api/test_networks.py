"""Whole networks give the right answer, and the same bits however they are run."""

from functools import cache

import numpy as np
import pytest
from onnx_models import POSITIONS, assert_matches_onnxruntime, encoder, normal, residual_net, tokens

import trivet
from trivet.targets.cpu import isas

NETWORKS = {
    "encoder": (encoder, [tokens(5, 37), tokens(1, 1), tokens(2, POSITIONS), tokens(1, 16)]),
    "residual": (
        residual_net,
        [{"image": normal(n, 3, *s)} for n, *s in [(3, 61, 47), (1, 1, 1), (2, 32, 32)]],
    ),
}
HOST = isas.host()
LOWER_ISAS = [name for name, isa in isas.ISAS.items() if isa.features < HOST.features]
each_network = pytest.mark.parametrize("name", NETWORKS)


@cache
def loaded(name, threads=1, **settings):
    return trivet.load(NETWORKS[name][0](), threads=threads, **settings)


def bits(model, feeds):
    (output,) = model.run(feeds).values()
    return output.view(np.uint32)


@pytest.mark.parametrize("target", ["cpu", "reference"])
@each_network
def test_every_size_matches_onnxruntime_after_one_compilation(name, target):
    (build, calls), model = NETWORKS[name], loaded(name, target=target)
    for feeds in calls:
        assert_matches_onnxruntime(model, build(), feeds, 1e-4)
    assert model.compilations == (target == "cpu")
    assert all(step.native == (target == "cpu") for step in model.explain().steps)


@pytest.mark.parametrize(
    "settings", [{"threads": 2}, {"threads": 3}, *({"isa": isa} for isa in LOWER_ISAS)], ids=str
)
@each_network
def test_settings_change_no_bit(name, settings):
    usual, other = loaded(name, target="cpu"), loaded(name, **settings)
    assert other.fingerprint == usual.fingerprint
    for feeds in NETWORKS[name][1]:
        np.testing.assert_array_equal(bits(other, feeds), bits(usual, feeds))


@each_network
def test_a_row_of_a_batch_has_the_bits_of_its_own_run(name):
    model, feeds = loaded(name, threads=2), NETWORKS[name][1][0]
    for row, together in enumerate(bits(model, feeds)):
        alone = bits(model, {key: x[row : row + 1] for key, x in feeds.items()})
        np.testing.assert_array_equal(alone[0], together)


@each_network
def test_an_empty_batch_gives_an_empty_output(name):
    model, feeds = loaded(name, threads=3), NETWORKS[name][1][0]
    empty = bits(model, {key: x[:0] for key, x in feeds.items()})
    assert empty.shape == bits(model, feeds)[:0].shape


@pytest.mark.parametrize("length", [1, 7, 16, 33])
def test_masked_padding_changes_no_bit(length):
    model, feeds = loaded("encoder", threads=2), tokens(2, length)
    padded = {key: np.pad(x, [(0, 0), (0, POSITIONS - length)]) for key, x in feeds.items()}
    np.testing.assert_array_equal(bits(model, padded)[:, :length], bits(model, feeds))
