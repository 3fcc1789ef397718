"""ONNX Runtime's own operators, other than attention, give what it gives."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from lone_nodes import MICROSOFT, check, fed, integers, lone
from onnx_models import normal

import trivet

contributed = partial(check, domain=MICROSOFT)
X = fed(normal(2, 3, 20), 0, 1)
VECTORS = [normal(20, seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("kind", "more", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", VECTORS[:1], {}),
        ("FastGelu", VECTORS[:1], {}),
        ("QuickGelu", [], {}),
        ("FusedMatMul", [normal(7, 20)], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(2, 3, 4)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        (
            "MatMulNBits",
            [integers(np.uint8, 5, 2, 8), normal(10)],
            {"K": 20, "N": 5, "block_size": 16},
        ),
    ],
)
def test_operators_on_rows(kind, more, attributes):
    contributed(kind, X, *more, **attributes)


@pytest.mark.parametrize(
    ("name", "parameters"), [("Relu", None), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]
)
def test_a_fused_convolution_adds_before_its_activation(name, parameters):
    operands = fed(normal(2, 3, 5, 5), 0, 2, 3), normal(4, 3, 3, 3), normal(4)
    residual, activation = fed(normal(2, 4, 5, 5), 0), {"activation_params": parameters}
    contributed("FusedConv", *operands, residual, pads=[1] * 4, activation=name, **activation)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LeakyRelu", {"activation_alpha": 0.2}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 0.7}),
    ],
)
def test_a_fused_gemm_has_its_activation(name, parameters):
    operands = fed(normal(3, 20), 0), normal(5, 20), normal(5)
    contributed("FusedGemm", *operands, transB=1, activation=name, **parameters)


def test_norms_take_in_a_skip_and_give_the_sum():
    skip, both = fed(normal(1, 3, 20), 1), {"outputs": 4, "compared": (0, 3)}
    contributed("SkipLayerNormalization", X, skip, *VECTORS, **both)
    contributed("SkipSimplifiedLayerNormalization", X, X, *VECTORS[:2], **both)


@pytest.mark.parametrize("kind", ["SimplifiedLayerNormalization", "LayerNormalization"])
def test_norms_run_in_the_default_domain_of_an_opset_that_lacks_them(kind):
    check(kind, X, VECTORS[0], epsilon=1e-3, opset=14)


@pytest.mark.parametrize("positions", [None, fed(np.int32([[4, 0, 2]]), 1)])
def test_embeddings_are_summed_and_normalized(positions):
    ids, mask = (
        fed(np.int32([[1, 8, 3], [0, 5, 2]]), 0, 1),
        fed(np.int32([[1, 1, 0], [1] * 3]), 0, 1),
    )
    tables = normal(9, 20), normal(6, 20), normal(2, 20)
    operands = ids, mask, *tables, *VECTORS[:2], mask, positions
    contributed("EmbedLayerNormalization", *operands, outputs=3)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packed_weights_have_packed_zero_points(bits):
    weights, zeros = integers(np.uint8, 5, 3, 2 * bits), integers(np.uint8, 5, -(-3 * bits // 8))
    operands = fed(normal(2, 3, 40), 0, 1), weights, normal(5, 3) / 2**bits, zeros, None, normal(5)
    model, feeds = contributed("MatMulNBits", *operands, K=40, N=5, bits=bits, block_size=16)
    assert len(model.explain(feeds).to_dict()["steps"]) == 1


def test_packed_weights_may_name_each_row_s_block():
    groups = np.random.default_rng(0).permutation(np.arange(32, dtype=np.int32) // 16)
    weights = integers(np.uint8, 5, 2, 8), normal(10), normal(10) + 8, groups
    contributed("MatMulNBits", fed(normal(3, 32), 0), *weights, K=32, N=5, block_size=16)


@pytest.mark.parametrize(("bits", "with_zeros"), [(4, True), (4, False), (8, True), (2, True)])
def test_packed_embeddings_are_gathered(bits, with_zeros):
    zeros = integers(np.uint8, 7, -(-3 * bits // 8)) if with_zeros else None
    operands = integers(np.uint8, 7, 6 * bits), fed([[0, -1], [3, 9]], 0, 1), normal(7, 3), zeros
    contributed("GatherBlockQuantized", *operands, bits=bits, block_size=16)


@pytest.mark.parametrize("axis", [0, 1])
def test_nibbles_are_gathered_along_any_axis(axis):
    data, zeros = ((integers(np.int8, 7, n) >> 4).astype(ml_dtypes.int4) for n in (40, 3))
    operands = data, fed([[0, -1], [3, 6]], 0), normal(7, 3), zeros
    contributed("GatherBlockQuantized", *operands, gather_axis=axis, block_size=16)


def quantized(*shape, scale=0.03, dtype=np.uint8):
    return fed(integers(dtype, *shape), 0), scale, dtype(100)


RESULT = 0.05, np.uint8(110)
POOL = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
WEIGHTS = integers(np.uint8, 20, 5), abs(normal(5)) / 100, integers(np.uint8, 5)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("QLinearAdd", (*quantized(2, 9), *quantized(9, scale=0.02), *RESULT), {}),
        ("QLinearMul", (*quantized(2, 9, dtype=np.int8) * 2, 0.5), {}),
        ("QLinearSigmoid", (*quantized(2, 9), 1 / 256, np.uint8(0)), {}),
        ("QLinearLeakyRelu", (*quantized(2, 9), *RESULT), {"alpha": 0.2}),
        ("QLinearConcat", (*RESULT, *quantized(2, 9), *quantized(2, 4, scale=0.1)), {"axis": 1}),
        ("QLinearWhere", (normal(2, 9) > 0, *quantized(2, 9), *quantized(9), *RESULT), {}),
        ("QLinearAveragePool", (*quantized(2, 3, 6, 5), *RESULT), POOL),
        ("QLinearAveragePool", (*quantized(2, 6, 5, 3), *RESULT), POOL | {"channels_last": 1}),
        ("QLinearGlobalAveragePool", (*quantized(2, 6, 5, 3), *RESULT), {"channels_last": 1}),
        ("QGemm", (*quantized(3, 20), *WEIGHTS, np.int32([500] * 5), *RESULT), {"alpha": 0.5}),
        ("QGemm", (*quantized(20, 3), *WEIGHTS), {"transA": 1}),
        ("DynamicQuantizeMatMul", (X, *WEIGHTS, normal(5)), {}),
    ],
)
def test_quantized_operators_are_within_a_step(kind, operands, attributes):
    contributed(kind, *operands, steps=1, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax_follows_the_opset_that_it_came_from(opset):
    operands = *quantized(2, 3, 4), 1 / 256, np.uint8(0)
    contributed("QLinearSoftmax", *operands, axis=1, own={"opset": opset}, steps=1)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "complaint"),
    [
        ("MultiHeadAttention", [X] * 3, {"num_heads": 3}, "left over by the heads"),
        ("MultiHeadAttention", [X] * 3, {}, "num_heads"),
        ("QLinearAdd", quantized(2, 9), {}, "has 3 inputs"),
        ("SkipLayerNormalization", [X, X, normal(7)], {}, "must"),
    ],
)
def test_a_wrong_node_is_refused(kind, operands, attributes, complaint):
    with pytest.raises(trivet.ModelError, match=complaint):
        trivet.load(lone(kind, *operands, domain=MICROSOFT, **attributes)[0])


@pytest.mark.parametrize("codes", [0, 1])
def test_coded_nibbles_have_blocks_that_cross_rows(codes):
    attributes = {"K": 20, "N": 5, "block_size": 16, "quant_type": codes}
    contributed("MatMulBnb4", X, integers(np.uint8, 50), normal(7), **attributes)


def test_quantized_embeddings_need_no_segments():
    ids = fed(np.int32([[1, 8, 3], [0, 5, 2]]), 0, 1)
    tables = [integers(np.uint8, *shape) for shape in ((9, 20), (6, 20), (20,), (20,))]
    scales, zeros = ([x, x, None, x, x] for x in (0.01, np.uint8(128)))
    operands = ids, None, *tables[:2], None, *tables[2:], None, *scales, *zeros
    contributed("QEmbedLayerNormalization", *operands, outputs=2)
