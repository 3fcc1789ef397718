"""Casts, packed weights, arithmetic and activations, at the edges that the standard names."""

import lone_nodes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import parse
from support import data
from support.oracles import assert_same_bits

import trivet
from trivet.frontends.onnx.tensors import code_of
from trivet.ir import dtypes

NAN, INF = np.nan, np.inf
PACKED = [dtype for dtype in data.in_order(dtypes.COMPACT) if dtype.bits < 8]


def run(name, *operands, opset=25, **attributes):
    return lone_nodes.run(name, *operands, opset=opset, **attributes)[0]


def assert_gives(found, expected):
    assert_same_bits(found.astype(np.float64), np.array(expected, np.float64))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_a_cast_to_float8_saturates_unless_told_not_to(source):
    x = np.array([1e9, -INF, NAN, -0.0, 17], source)
    assert_gives(run("Cast", x, to=TensorProto.FLOAT8E4M3FN), [448, -448, NAN, -0.0, 16])
    assert_gives(run("Cast", x, to=TensorProto.FLOAT8E5M2FNUZ), [57344, -57344, NAN, 0, 16])
    assert_gives(run("Cast", x, to=TensorProto.FLOAT8E5M2, saturate=0), [INF, -INF, NAN, -0.0, 16])


@pytest.mark.parametrize(
    ("round_mode", "expected"), [("up", [4, 4, 4]), ("down", [2, 2, 4]), ("nearest", [2, 4, 4])]
)
def test_a_cast_to_a_power_of_two_rounds_as_it_is_told(round_mode, expected):
    x = np.array([2.1, 3, 4, NAN, 0, 1e-40, 3e38, INF], np.float32)
    least, most = dtypes.f8e8m0.finite_range
    for saturate, ends in ((1, [least, least, most, most]), (0, [NAN] * 4)):
        found = run("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=round_mode, saturate=saturate)
        assert_gives(found, [*expected, NAN, *ends])


def test_text_saturates_as_a_number_does():
    found = run("Cast", np.array(["1e9", "-2"], object), to=TensorProto.FLOAT8E4M3FN)
    assert_gives(found, [448, -2])


@pytest.mark.parametrize("dtype", PACKED, ids=str)
@pytest.mark.parametrize("form", ["raw", "listed", "external"])
def test_packed_weights_are_unpacked_and_their_length_is_checked(dtype, form, tmp_path):
    array = np.resize(data.every_value(dtype), (7, 11))
    tensor = numpy_helper.from_array(array, "w")
    if form == "listed":
        tensor = helper.make_tensor("w", code_of(dtype), array.shape, array.ravel())
    elif form == "external":
        (tmp_path / "w").write_bytes(tensor.raw_data)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="w")

    def loaded():
        proto = lone_nodes.model_of("Cast", tensor, opset=25, to=TensorProto.DOUBLE)
        (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
        return trivet.load(tmp_path / "model.onnx", threads=1)

    assert_same_bits(loaded().run({})["y0"], array.astype(np.float64))
    tensor.dims[0] += 1
    with pytest.raises(trivet.ModelError, match="'w'"):
        loaded()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        *((name, {}) for name in ("Tan", "Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh")),
        *((name, {}) for name in ("Atanh", "Sign", "Softsign", "Mish", "Selu")),
        ("Elu", {"alpha": 0.5}),
        ("Celu", {"alpha": 2.0}),
        ("ThresholdedRelu", {"alpha": 0.25}),
        ("Shrink", {"bias": 1.5, "lambd": 0.25}),
    ],
)
def test_functions_agree_with_onnxruntime(name, attributes):
    x = np.linspace(-12, 12, 97, dtype=np.float32)
    lone_nodes.assert_as_onnxruntime(name, x, opset=18, **attributes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Elu", [-1, -1, -1e-20, 1e30, INF]),
        ("Celu", [-1, -1, -1e-20, 1e30, INF]),
        ("Softsign", [-1, -50 / 51, -1e-20, 1, NAN]),
        ("Mish", [0, -50 * np.exp(-50), -6e-21, 1e30, INF]),
    ],
)
def test_activations_are_accurate_near_zero_and_far_from_it(name, expected):
    found = run(name, np.array([-1e30, -50, -1e-20, 1e30, INF], np.float32))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_clip_without_a_bound_stops_at_the_largest_number():
    assert run("Clip", np.array([-INF, 2, INF], np.float16)).tolist() == [-65504, 2, 65504]


def test_integers_stay_exact_beyond_what_a_float_holds():
    x = np.array([3, -3, 2**60 + 1])
    assert run("Pow", x, np.array([39, 39, 1], np.uint8)).tolist() == [3**39, -(3**39), 2**60 + 1]
    assert run("Shrink", x, bias=1.0).tolist() == [2, -2, 2**60]
    assert run("Mod", x, np.array([-2, 2, 7])).tolist() == [-1, 1, (2**60 + 1) % 7]
    assert run("Sign", x).tolist() == [1, -1, 1]
    assert run("Relu", x).tolist() == [3, 0, 2**60 + 1]


def test_an_integer_base_takes_a_float_exponent():
    found = run("Pow", np.array([9, 10, 2], np.int32), np.array([0.5, 9, -1], np.float32))
    assert found.tolist() == [3, 10**9, 0]


def test_narrow_sums_and_means_round_once():
    large, one = np.array([2048, 60000], np.float16), np.array([1, 60000], np.float16)
    assert run("Sum", large, one, one).tolist() == [2050, INF]
    assert run("Mean", large, one, one).tolist() == [683.5, 60000]


def test_a_remainder_of_a_size_compiles_once():
    graph = """(float[n] x) => (float[m] y) <int64[1] seven = {7}, int64[1] zero = {0}> {
        size = Shape(x)  less = Neg(size)  lacking = Mod(less, seven)
        pads = Concat<axis = 0>(zero, lacking)  y = Pad(x, pads) }"""
    model = trivet.load(parse(graph), threads=1)
    lengths = [model.run({"x": np.ones(n, np.float32)})["y"].size for n in (3, 7, 15)]
    assert lengths == [7, 7, 21]
    assert model.compilations == 1


@pytest.mark.parametrize(
    ("name", "types", "attributes", "reason"),
    [
        ("Add", [dtypes.boolean] * 2, {}, "not bool"),
        ("Add", [dtypes.f8e5m2] * 2, {}, "not f8e5m2"),
        ("And", [dtypes.i32] * 2, {}, "not i32"),
        ("BitwiseNot", [dtypes.boolean], {}, "not bool"),
        ("Pow", [dtypes.f32, dtypes.boolean], {}, "not bool"),
        ("Sum", [dtypes.f32, dtypes.f16], {}, "must have one type"),
        ("Elu", [dtypes.i32], {}, "must be a float"),
        ("Mod", [dtypes.i32] * 2, {"fmod": 2}, "0 or 1"),
        ("BitShift", [dtypes.u8] * 2, {"direction": "UP"}, "'LEFT' or 'RIGHT'"),
        ("BitCast", [dtypes.i4], {"to": TensorProto.INT8}, "i4 has 4 bits, but i8 has 8"),
        ("Cast", [dtypes.f32], {"to": TensorProto.FLOAT8E8M0, "round_mode": "odd"}, "'nearest'"),
    ],
)
def test_what_the_standard_forbids_is_refused(name, types, attributes, reason):
    with pytest.raises(trivet.ModelError, match=reason):
        run(name, *(np.ones(2, dtype.numpy) for dtype in types), opset=26, **attributes)
