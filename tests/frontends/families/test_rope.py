"""Rotary positions stay accurate far into a context, whatever the caller's decimal settings."""

import decimal

import numpy as np
from toy_graphs import FREE, Toy, call, floats

from trivet.frontends.families.config import Config
from trivet.frontends.families.rope import rope_of
from trivet.ir import dtypes

CONFIG = Config("'a model'", {"max_position_embeddings": 2**20})


def plain():
    return rope_of(CONFIG, CONFIG.section("rope_scaling"), 500000.0, 32)


def test_far_positions_turn_by_their_f32_angles():
    rope, positions = plain(), np.int32([0, 1, 4097, 131071, 2**20 - 1])
    x = np.random.default_rng(0).standard_normal((5, 2, 32), np.float32)
    toy = Toy(lambda x, at: [rope.turned(x, at)], floats(FREE, 2, 32), (dtypes.i32, (FREE,)))
    (found,) = call(toy.model(), x, positions)
    angles = positions.astype("f4")[:, None, None] * (5e5 ** (np.arange(16) / -16)).astype("f4")
    wanted = (x[..., :16] + 1j * x[..., 16:]) * np.exp(1j * angles.astype("f8"))
    np.testing.assert_allclose(found, np.concatenate([wanted.real, wanted.imag], -1), atol=1e-6)


def test_frequencies_do_not_depend_on_the_decimal_context():
    usual = plain()
    with decimal.localcontext(prec=3, rounding=decimal.ROUND_UP, traps=[decimal.Inexact]):
        assert plain() == usual
