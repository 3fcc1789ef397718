"""Normalizations with free axes, and Gemm on integers."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Exporter, assert_matches_onnxruntime, normal

import trivet


@pytest.mark.parametrize(
    ("kind", "opset", "weights", "attributes"),
    [
        ("InstanceNormalization", 11, [(6,)] * 2, {}),
        ("GroupNormalization", 21, [(6,)] * 2, {"num_groups": 3}),
        ("RMSNormalization", 23, [(5,)], {"epsilon": 0.1}),
        ("MeanVarianceNormalization", 13, [], {"axes": [2, 3]}),
    ],
)
def test_free_axes_compile_once(kind, opset, weights, attributes):
    g = Exporter()
    x = g.input("x", np.float32, ["batch", 6, "height", 5])
    proto = g.model(opset, y=g.node(kind, x, *(g.weight(*w) for w in weights), **attributes)[0])
    model = trivet.load(proto)
    for batch, height in [(2, 3), (3, 40)]:
        assert_matches_onnxruntime(model, proto, {"x": normal(batch, 6, height, 5)})
    assert model.compilations == 1


def test_opset_18_scales_each_group():
    g, x, scale = Exporter(), normal(2, 6, 5), np.array([2, -3], np.float32)
    y = g.GroupNormalization(g.input("x", x.dtype, x.shape), scale, scale, num_groups=2)
    groups = trivet.load(g.model(18, y=y)).run({"x": x})["y"].reshape(2, 2, 15)
    np.testing.assert_allclose(groups.mean(-1), [scale] * 2, 1e-5)
    np.testing.assert_allclose(groups.std(-1), [abs(scale)] * 2, 1e-4)


def test_batch_statistics_for_each_element_of_a_sample():
    g = Exporter()
    x = g.input("x", np.float32, ["batch", 3, 4])
    proto = g.model(7, y=g.BatchNormalization(x, *abs(g.weight(4, 3, 4)), spatial=0))
    assert_matches_onnxruntime(trivet.load(proto), proto, {"x": normal(5, 3, 4)})


def test_statistics_have_the_stash_type():
    g, x = Exporter(), normal(3, 8)
    operands = g.input("x", x.dtype, x.shape), g.weight(8)
    _, mean = g.node("LayerNormalization", *operands, outputs=2, stash_type=TensorProto.BFLOAT16)
    got = trivet.load(g.model(mean=mean)).run({"x": x})["mean"]
    assert got.dtype.name == "bfloat16"
    np.testing.assert_allclose(got.astype(float), x.mean(-1, keepdims=True), 2**-8)


@pytest.mark.parametrize(
    ("alpha", "beta", "first", "wanted"), [(3.0, -2.0, 2**60, 3 * 2**60 - 1), (0.5, 0.25, 4, 4)]
)
def test_gemm_scales_integers(alpha, beta, first, wanted):
    g = Exporter()
    y = g.Gemm(g.input("x", np.int64, [1, 2]), [[1], [1]], [5], alpha=alpha, beta=beta)
    assert trivet.load(g.model(y=y)).run({"x": np.array([[first, 3]])})["y"].item() == wanted
