"""Inputs that give sizes compile nothing, and only those that give structure specialize."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import assert_matches_onnxruntime, normal, parse

import trivet
from trivet.api.variants import MOST_SPECIALIZED

SIZES = {
    "y = Reshape(x, a)": [[4, 6], [-1, 2], [0, -1], [24, 1]],
    "y = Expand(x, a)": [[1, 1], [4, 1], [4, 6]],
    "e = Neg(a) y = Slice(x, a, e)": [[1, 2], [0, 0], [-9, -(2**62)], [3, 1]],
    "e = Neg(a) y = Slice(x, e, a)": [[1, 2], [2**63 - 1, 5]],
    "y = ConstantOfShape(a)": [[1, 2], [0, 3], [7, 7]],
    "y, z = Split<axis=1>(x, a)": [[1, 5], [6, 0], [3, 3]],
    "p = Concat<axis=0>(a, a) y = Pad(x, p)": [[1, 2], [0, -1], [3, 0]],
}
SUMS = "(float[n,m] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"


@pytest.mark.parametrize("body", SIZES)
def test_new_sizes_compile_nothing(body):
    proto = parse(f"(float[n,m] x, int64[2] a) => (float[p,q] y) {{ {body} }}")
    model = trivet.load(proto)
    for values in SIZES[body]:
        assert_matches_onnxruntime(model, proto, {"x": normal(4, 6), "a": np.array(values)})
    assert model.compilations == 1


def test_axes_specialize_and_the_data_does_not():
    proto = parse(SUMS)
    model = trivet.load(proto)
    assert model.compilations == 0
    assert "compiled when it is called" in str(model.explain())
    for axes, compilations in [([0], 1), ([0], 1), ([1], 2), ([0, 1], 3), ([0], 3)]:
        for shape in [(2, 3), (5, 4)]:
            assert_matches_onnxruntime(model, proto, {"x": normal(*shape), "axes": np.array(axes)})
        assert model.compilations == compilations


def test_a_value_that_gives_structure_is_validated():
    model = trivet.load(parse(SUMS))
    with pytest.raises(trivet.InputError, match="no axis 2"):
        model.run({"x": normal(2, 3), "axes": np.array([2])})
    with pytest.raises(trivet.InputError, match="as an array"):
        model.memory({"x": (2, 3), "axes": (1,)})
    assert model.memory({"x": (2, 3), "axes": np.array([0])}).outputs == 12


def test_the_caller_may_reuse_the_array_that_was_specialized_on():
    model, axes, x = trivet.load(parse(SUMS)), np.array([0]), normal(2, 3)
    assert model.run({"x": x, "axes": axes})["y"].shape == (3,)
    axes[0] = 1
    assert model.run({"x": x, "axes": axes})["y"].shape == (2,)


def test_tensor_data_is_never_specialized_on():
    text = """(float[2,3] x, int64[100] data) => (float[] y) {
        axes = ReduceMin(data) y = ReduceSum(x, axes) }"""
    with pytest.raises(trivet.UnsupportedError, match="the data in input 'data'"):
        trivet.load(parse(text))


def test_an_undeclared_rank_specializes():
    model = trivet.load(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    assert model.inputs[0].shape is None
    for shape, compilations in [((2,), 1), ((9,), 1), ((2, 3), 2), ((), 3), ((4, 1), 3)]:
        np.testing.assert_array_equal(model.run({"x": normal(*shape)})["y"], -normal(*shape))
        assert model.compilations == compilations


def test_the_variant_that_is_in_use_stays_while_others_come_and_go():
    model = trivet.load(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    for rank in range(1, MOST_SPECIALIZED + 3):
        model.run({"x": normal(*[1] * rank)})
        model.run({"x": normal()})
    assert model.compilations == MOST_SPECIALIZED + 3


@pytest.mark.parametrize("ir_version", [3, 4, 10])
def test_an_initializer_that_is_listed_is_hidden_and_can_be_replaced_from_ir_4(ir_version):
    proto = parse("(float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    proto.ir_version = ir_version
    model, x = trivet.load(proto), np.float32([1, 1, 2])
    assert [spec.name for spec in model.inputs] == ["x"]
    if ir_version == 3:
        with pytest.raises(trivet.InputError, match="no input 'w'"):
            model.run({"x": x, "w": x})
    else:
        for w in (x, -x):
            np.testing.assert_array_equal(model.run({"x": x, "w": w})["y"], x * w)
        assert model.compilations == 2
    np.testing.assert_array_equal(model.run({"x": x})["y"], [1, 2, 6])


def test_variants_share_their_weights():
    proto = parse(
        "(float[n,64] x, float[m,64] b) => (float[k,64] y) { p = MatMul(x, w) y = Add(p, b) }"
    )
    proto.graph.initializer.append(numpy_helper.from_array(normal(64, 64), "w"))
    model = trivet.load(proto)
    assert_matches_onnxruntime(model, proto, {"x": normal(3, 64), "b": normal(1, 64)})
    (first,), (second,) = (variant.engine.constants for variant in model._variants._all())
    assert np.shares_memory(first, second)


def test_models_that_differ_only_in_another_variant_have_other_fingerprints():
    head = "(float[a,b] x) => (float[] y) <int64[1] axes = {0}>"
    plain = trivet.load(parse(head + "{ s = Identity(x) y = ReduceSum(s, axes) }"))
    squeezed = trivet.load(parse(head + "{ s = Squeeze(x) y = ReduceSum(s, axes) }"))
    assert plain.fingerprint != squeezed.fingerprint


def test_attention_keeps_its_bits_when_a_batch_axis_broadcasts():
    text = """(float[a,5,8] q, float[b,8,n] k, float[c,5,n] m, float[d,n,8] v) => (float[e,5,8] y) {
        s = MatMul(q, k) t = Add(s, m) p = Softmax(t) y = MatMul(p, v) }"""
    model = trivet.load(parse(text))
    one = {"q": normal(1, 5, 8), "k": normal(1, 8, 9), "m": normal(1, 5, 9), "v": normal(1, 9, 8)}
    alone = model.run(one)["y"]
    for name in one:
        y = model.run(one | {name: np.concatenate([one[name], -one[name]])})["y"]
        assert y[:1].tobytes() == alone.tobytes()
    none = {"k": normal(1, 8, 0), "m": normal(1, 5, 0), "v": normal(1, 0, 8)}
    np.testing.assert_array_equal(model.run(one | none)["y"], np.zeros((1, 5, 8), np.float32))
