"""Quantized operators give ONNX Runtime's integers."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from lone_nodes import check, fed, integers, lone
from onnx.reference import ReferenceEvaluator
from onnx_models import normal, onnxruntime_outputs, residual_net

import trivet
from trivet.frontends.onnx.operators import gguf

GRANULARITIES = {
    "tensor": ((), {}),
    "axis": ((10,), {"axis": -2}),
    "ragged blocks": ((2, 3, 5), {"axis": 1, "block_size": 4}),
}


def scales(*shape):
    return np.asarray(abs(normal(*shape)) / 50 + 0.01, np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_quantizes_and_dequantizes(granularity, dtype):
    shape, attributes = GRANULARITIES[granularity]
    parameters = fed(scales(*shape)), fed(integers(dtype, *shape))
    check("QuantizeLinear", fed(normal(2, 10, 5) * 3, 0, 1), *parameters, **attributes)
    check("DequantizeLinear", fed(integers(dtype, 2, 10, 5), 0, 1), *parameters, **attributes)


def test_ties_round_to_even_and_infinities_saturate():
    x = np.array([0.5, 1.5, -2.5, np.inf, -np.inf], np.float32)
    proto, feeds = lone("QuantizeLinear", fed(x), 1.0, np.int8(1))
    assert trivet.load(proto).run(feeds)["y0"].tolist() == [1, 3, -1, 127, -128]


@pytest.mark.parametrize("x", [normal(3, 7), abs(normal(3, 7)), np.zeros((3, 7), np.float32)])
def test_dynamic_quantization_covers_the_range_and_zero(x):
    check("DynamicQuantizeLinear", fed(x, 0, 1), outputs=3)


def test_integer_products_are_exact_and_new_zero_points_compile_nothing():
    a, b = integers(np.uint8, 2, 5, 3000) | 192, integers(np.int8, 3000, 7) | 96
    proto, feeds = lone("MatMulInteger", fed(a, 0, 1), b, fed(np.uint8(0)), fed(b[0]))
    model = trivet.load(proto)
    for zero in (0, 9):
        y = model.run(feeds | {"x2": np.array(zero, np.uint8)})["y0"]
        np.testing.assert_array_equal(y, (a.astype(int) - zero) @ (b.astype(int) - b[0]))
    assert model.compilations == 1


def test_a_vector_of_zero_points_for_the_left_operand_is_per_row():
    a, b = integers(np.uint8, 4, 4), integers(np.uint8, 4, 3)
    proto, feeds = lone("MatMulInteger", fed(a), b, a[:, 0])
    wanted = (a.astype(int) - a[:, :1]) @ b
    np.testing.assert_array_equal(trivet.load(proto).run(feeds)["y0"], wanted)


def test_convolutions_pad_with_the_zero_point():
    x, w = fed(integers(np.uint8, 2, 4, 7, 6), 0, 2, 3), integers(np.uint8, 6, 2, 3, 3)
    sliding = {"pads": [1, 2, 0, 1], "strides": [2, 1], "group": 2}
    check("ConvInteger", x, w, np.uint8(100), np.uint8(3), **sliding)
    weights, bias = (w, scales(6), np.full(6, 128, np.uint8)), np.arange(6, dtype=np.int32) * 999
    check("QLinearConv", x, 0.02, np.uint8(100), *weights, 0.3, np.uint8(120), bias, **sliding)


def test_quantized_products_take_a_scale_for_each_column():
    a, b = fed(integers(np.uint8, 2, 5, 20), 0, 1), integers(np.uint8, 20, 7)
    check("QLinearMatMul", a, 0.02, np.uint8(99), b, scales(7), b[0], 0.5, np.uint8(120))


@pytest.mark.parametrize(
    ("operands", "attributes", "complaint"),
    [
        ((scales(4),), {}, "length of a scale"),
        ((scales(2, 3),), {}, "needs a block_size"),
        ((scales(2, 3),), {"block_size": 2}, "scale or zero point"),
        ((1.0, np.int8(0)), {}, "zero point is i8"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(operands, attributes, complaint):
    proto, _ = lone("DequantizeLinear", fed(integers(np.uint8, 2, 3)), *operands, **attributes)
    with pytest.raises(trivet.ModelError, match=complaint):
        trivet.load(proto)


@pytest.mark.parametrize("name", gguf._FORMATS)
def test_packed_blocks_decode_as_the_standard_says(name):
    elements, size, _ = gguf._FORMATS[name]
    attributes = {"format": f"gguf:{name}", "shape": [3, 2 * elements], "opset": 29}
    proto, feeds = lone("DequantizePacked", fed(integers(np.uint8, 6 * size)), **attributes)
    with np.errstate(all="ignore"):
        (wanted,) = ReferenceEvaluator(proto).run(None, feeds)
    got = trivet.load(proto, target="cpu" if name == "q5_k" else "reference").run(feeds)["y0"]
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_onnxruntime_s_quantizer_writes_runs(form, tmp_path):
    from onnxruntime import quantization

    source, path = tmp_path / "float.onnx", tmp_path / "quantized.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(residual_net()), source)
    feeds = {"image": normal(2, 3, 24, 24)}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        kind = quantization.QuantFormat[form]
        quantization.quantize_static(source, path, reader, kind, per_channel=True)
    (wanted,) = onnxruntime_outputs(onnx.load(path), feeds)
    got = trivet.load(path).run(feeds)["logits"]
    np.testing.assert_allclose(got, wanted, atol=abs(wanted).max() / 100)
