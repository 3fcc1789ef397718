"""Stored matrices keep their size, and their products and rows are those of their weights."""

from dataclasses import replace

import numpy as np
import pytest
from support.matrices import CODINGS, FORMATS, random_matrix
from support.oracles import assert_same_bits
from toy_graphs import FREE, Toy, floats

import trivet
from trivet import ops
from trivet.ir import dtypes
from trivet.ops.matrices import Matrix

RNG = np.random.default_rng


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_that_is_also_a_layer_is_held_once(format):
    matrix, weights = random_matrix(RNG(0), format, 200, 128)
    assert_same_bits(matrix.dequantized()[0] + 0, weights + 0)

    def tied(ids):
        rows = ops.look_up(matrix, ids)
        return rows, ops.project(rows, matrix)

    toy, feeds = Toy(tied, (dtypes.i32, (FREE,))), {"ids": np.int32([199, 0, 17, 17])}
    model = toy.model()
    rows, products = model.run(feeds).values()
    assert_same_bits(rows + 0, weights[feeds["ids"]] + 0)
    error = abs(products - rows @ weights.T).max() / abs(products).max()
    assert error < (1e-2 if format in CODINGS else 1e-6)
    wanted = toy.model("reference").run(feeds)["y1"]
    np.testing.assert_allclose(products, wanted, atol=2e-6 * abs(wanted).max())
    assert matrix.nbytes <= model.memory(feeds).weights < matrix.nbytes + 2048


@pytest.mark.parametrize(("format", "bits"), [("f16", 16), ("q8", 8.5), ("q4", 4.5), ("q5", 6)])
def test_weights_keep_their_size(format, bits):
    assert random_matrix(RNG(0), format, 32, 64)[0].nbytes == 32 * 64 * bits / 8


def test_sixteen_bit_weights_give_the_bits_of_an_ordinary_product():
    matrix, weights = random_matrix(RNG(1), "f16", 70, 600)
    toy = Toy(
        lambda x: [ops.project(x, matrix), ops.dot(x, ops.constant(weights.T))], floats(9, 600)
    )
    assert_same_bits(*toy.model().run({"x": RNG(2).standard_normal((9, 600), "f4")}).values())


@pytest.mark.parametrize("format", ["bf16", "q4"])
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_each_row_meets_the_experts_that_it_chooses(format, target):
    experts, weights = zip(*(random_matrix(RNG(n), format, 24, 64) for n in range(3)), strict=True)
    types = floats(FREE, 64), (dtypes.i32, (5, 2))
    toy = Toy(lambda x, c: [ops.project(x, Matrix.stacked(experts), c)], *types).model(target)
    x, c = RNG(0).standard_normal((5, 64), "f4"), RNG(1).integers(0, 3, (5, 2), np.int32)
    wanted = np.einsum("ti,tcoi->tco", x, np.stack(weights)[c])
    np.testing.assert_allclose(toy.run({"x": x, "c": c})["y0"], wanted, atol=0.01 * wanted.max())
    with pytest.raises(trivet.InputError, match="index 3"):
        toy.run({"x": x, "c": c + 1})


def test_steps_may_take_the_inputs_in_another_order():
    (matrix, weights), order = random_matrix(RNG(0), "q4", 16, 64), RNG(1).permutation(64)
    matrix, x = replace(matrix, order=order), np.eye(64, dtype="f4")
    toy = Toy(lambda x: [ops.project(x, matrix), ops.look_up(matrix, ops.iota(16))], floats(64, 64))
    products, rows = toy.model().run({"x": x}).values()
    for found in (products.T, rows, matrix.dequantized()[0]):
        np.testing.assert_allclose(found[:, order], weights, rtol=1e-6)


def test_only_matrices_of_one_format_with_whole_panels_are_joined():
    (a, x), (b, y) = (random_matrix(RNG(n), "q6_k", 16 * n, 64) for n in (1, 2))
    assert_same_bits(Matrix.joined([a, b]).dequantized()[0], np.concatenate([x, y]))
    for format, outputs in (("q4", 16), ("q6_k", 20)):
        assert Matrix.joined([a, random_matrix(RNG(0), format, outputs, 64)[0]]) is None
