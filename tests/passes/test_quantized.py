"""Products between DequantizeLinear nodes are exact sums of integers, scaled once."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from lone_nodes import integers
from onnx_models import Exporter, encoder, normal, onnxruntime_outputs, residual_net, tokens

import trivet
from trivet import passes
from trivet.frontends.onnx import OnnxSource, import_model
from trivet.ir.sizes import Sizes

STEP = np.float32(0.0173)
OPERATORS = {"Conv": "QLinearConv", "MatMul": "QLinearMatMul", "Gemm": "QGemm"}


def scales(*shape):
    return np.asarray(abs(normal(*shape)) / 50 + 0.01, np.float32)


def recovered(proto):
    module = passes.run(import_model(OnnxSource(proto), Sizes()), "recovered")
    return Counter(node.op.name for node in module.graph.walk())


def contractions(proto):
    names = "dot", "conv", "integer_dot", "integer_conv", "attention", "dequantize"
    return {name: count for name, count in recovered(proto).items() if name in names}


def activation(g, dtype, shape, name="x"):
    return g.DequantizeLinear(g.input(name, dtype, shape), STEP, dtype(3))


def result(g, y, **feeds):
    return trivet.load(g.model(y=y)).run(feeds)["y"]


def scaled(sums, scale):
    return sums.astype(np.float32) * (STEP * scale)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("channels", [(), (7,)])
@pytest.mark.parametrize("rows", [2, "rows"])
def test_a_product_and_its_bias_are_summed_as_integers(dtype, channels, rows):
    g, scale, zero = Exporter(), scales(*channels), integers(dtype, *channels) & 7
    x, w = integers(dtype, 2, 3000) | 96, integers(dtype, 7, 3000) | 96
    bias = integers(np.int16, 7).astype(np.int32) * 999
    weights = g.DequantizeLinear(w, scale, zero, axis=0)
    offsets = g.DequantizeLinear(bias, STEP * scale, axis=0)
    y = g.Gemm(activation(g, dtype, [rows, 3000]), weights, offsets, transB=1)
    sums = (x.astype(int) - 3) @ (w.T.astype(int) - zero) + bias
    np.testing.assert_array_equal(result(g, y, x=x), scaled(sums, scale), strict=True)


@pytest.mark.parametrize("groups", [1, 2, 40])
def test_a_convolution_pads_with_the_zero_point(groups):
    g, scale = Exporter(), scales(40)
    x, w = integers(np.uint8, 2, 40, 6, 5), integers(np.int8, 40, 40 // groups, 3, 3)
    sliding = {"pads": [1, 2, 0, 1], "strides": [2, 1], "group": groups}
    pixels = activation(g, np.uint8, ["n", 40, "h", "w"])
    y = g.Conv(pixels, g.DequantizeLinear(w, scale, axis=0), **sliding)
    oracle = Exporter()
    (sums,) = onnxruntime_outputs(
        oracle.model(y=oracle.ConvInteger(x, w, np.uint8(3), **sliding)), {}
    )
    np.testing.assert_array_equal(result(g, y, x=x), scaled(sums, scale[:, None, None]))


def test_scales_follow_the_phases_of_a_transposed_convolution():
    g, scale = Exporter(), scales(5)
    x, w = integers(np.uint8, 1, 4, 3, 3), integers(np.int8, 4, 5, 3, 3)
    weights = g.DequantizeLinear(w, scale, axis=1)
    y = g.ConvTranspose(activation(g, np.uint8, x.shape), weights, strides=[2, 2])
    sums = np.zeros((1, 5, 7, 7), int)
    for i, j in np.ndindex(3, 3):
        spread = np.tensordot(x[0, :, i, j].astype(int) - 3, w, 1)
        sums[0, :, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += spread
    np.testing.assert_array_equal(result(g, y, x=x), scaled(sums, scale[:, None, None]))


def test_two_activations_are_multiplied_through_views():
    g, a, b = Exporter(), integers(np.uint8, 2, 3, 5, 900), integers(np.uint8, 3, 4, 900)
    left = activation(g, np.uint8, ["n", 3, "m", "k"], "a")
    y = g.MatMul(left, g.Transpose(activation(g, np.uint8, [3, "p", "k"], "b"), perm=[0, 2, 1]))
    sums = (a.astype(int) - 3) @ (b.astype(int) - 3).swapaxes(1, 2)
    np.testing.assert_array_equal(result(g, y, a=a, b=b), scaled(sums, STEP))


def _scaled_along_the_depth(g, x, w):
    return g.MatMul(x, g.DequantizeLinear(w, scales(6), axis=0))


def _padded_with_ones(g, x, w):
    return g.MatMul(x, g.Pad(g.DequantizeLinear(w, STEP), [0, 1, 0, 0], 1.0))


def _of_16_bits(g, x, w):
    return g.MatMul(x, g.DequantizeLinear(w.astype(np.int16) * 99, STEP))


def _weights_alone(g, x, w):
    return g.MatMul(g.Relu(x), g.DequantizeLinear(w, STEP))


@pytest.mark.parametrize(
    "build", [_scaled_along_the_depth, _padded_with_ones, _of_16_bits, _weights_alone]
)
def test_other_products_stay_in_floats_with_folded_weights(build):
    g, feeds = Exporter(), {"x": integers(np.uint8, 3, 6)}
    proto = g.model(y=build(g, activation(g, np.uint8, ["n", 6]), integers(np.int8, 6, 6)))
    assert contractions(proto) == {"dot": 1}
    assert recovered(proto)["multiply"] == 1
    (wanted,) = onnxruntime_outputs(proto, feeds)
    for target in ("cpu", "reference"):
        got = trivet.load(proto, target=target).run(feeds)["y"]
        np.testing.assert_allclose(got, wanted, atol=abs(wanted).max() * 1e-6)


@pytest.mark.parametrize(("bias", "step"), [(2**31 - 9, STEP * STEP), (1000, STEP)])
def test_a_bias_that_is_too_large_or_has_another_scale_is_added_as_a_float(bias, step):
    g, x, w = Exporter(), np.full((1, 4), 200, np.uint8), np.full((4, 2), 100, np.int8)
    offsets = g.DequantizeLinear(np.full(2, bias, np.int32), step)
    y = g.Gemm(activation(g, np.uint8, x.shape), g.DequantizeLinear(w, STEP), offsets)
    wanted = scaled(np.full((1, 2), 4 * 197 * 100), STEP) + np.float32(bias) * step
    np.testing.assert_array_equal(result(g, y, x=x), wanted)


def test_sums_that_could_overflow_stay_in_floats():
    g, x = Exporter(), np.full((1, 40_000), 255, np.uint8)
    y = g.MatMul(activation(g, np.uint8, x.shape), g.DequantizeLinear(x.T, STEP))
    np.testing.assert_allclose(result(g, y, x=x), 40_000 * 252 * 255 * STEP**2, 1e-4)


def as_operators(proto):
    """A QDQ model with QLinear operators in it. The quantizer would choose other ranges."""
    makers = {node.output[0]: node for node in proto.graph.node}
    for node in proto.graph.node:
        product = makers.get(node.input[0]) if node.op_type == "QuantizeLinear" else None
        if product is None or product.op_type not in OPERATORS:
            continue
        x, w, *bias = (makers[name].input for name in product.input)
        last = [*node.input[1:], *(given[0] for given in bias)]
        if product.op_type == "Gemm":
            node.domain, last = "com.microsoft", [last[2], *last[:2]]
        node.op_type, node.input[:] = OPERATORS[product.op_type], [*x, *w, *last]
        node.ClearField("attribute")
        node.attribute.extend(a for a in product.attribute if a.name != "beta")
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto


@pytest.mark.parametrize(
    ("network", "feeds", "per_channel", "kind", "products"),
    [
        (residual_net, {"image": normal(2, 3, 24, 24)}, True, "QInt8", 6),
        (encoder, tokens(2, 9), False, "QUInt8", 16),
    ],
)
def test_a_qdq_model_gives_the_bits_of_its_qlinear_form(
    network, feeds, per_channel, kind, products, tmp_path
):
    from onnxruntime import quantization

    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(network()), source)
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=partial(next, iter([feeds]), None)),
        op_types_to_quantize=list(OPERATORS),
        per_channel=per_channel,
        activation_type=quantization.QuantType[kind],
        weight_type=quantization.QuantType[kind],
    )
    forms = onnx.load(path), as_operators(onnx.load(path))
    assert sum(node.op_type in OPERATORS.values() for node in forms[1].graph.node) == products
    assert contractions(forms[0]).keys() <= {"integer_dot", "integer_conv"}
    (got,), (wanted,) = (trivet.load(form).run(feeds).values() for form in forms)
    np.testing.assert_array_equal(got, wanted)
