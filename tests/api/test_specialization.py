"""Code is made for the usual case. A valid call that fails a guard gets code of its own."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, normal, parse

import trivet
from trivet.api.variants import MOST_SPECIALIZED

ADD = "(float[a,b] x, float[c,d] z) => (float[e,f] y) { y = Add(x, z) }"


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_free_axes_broadcast_exactly_where_numpy_does(target):
    model = trivet.load(
        parse("(float[a] x, float[b] z, float[c] w) => (float[d] y) { y = Sum(x, z, w) }"),
        target=target,
    )
    for lengths in itertools.product([3, 1, 0, 2], repeat=3):
        x, z, w = (normal(n, seed=i) for i, n in enumerate(lengths))
        if len(set(lengths) - {1}) > 1:
            with pytest.raises(trivet.InputError, match="Fix: "):
                model.run({"x": x, "z": z, "w": w})
        else:
            found = model.run({"x": x, "z": z, "w": w})["y"]
            np.testing.assert_array_equal(found, x + z + w, strict=True)


def test_one_specialization_serves_every_call_of_its_kind():
    model = trivet.load(parse(ADD))
    for shape in [(2, 3), (1, 1), (70, 1), (1, 9)]:
        model.run({"x": normal(*shape), "z": normal(*shape)})
    assert model.compilations == 1
    for rows, columns in [(2, 3), (5, 8), (40, 17)]:
        assert_matches_onnxruntime(
            model, parse(ADD), {"x": normal(rows, columns), "z": normal(1, columns)}
        )
    assert model.compilations == 2


def test_a_slice_that_clamps_is_specialized():
    proto = parse(
        "(float[n] x) => (float[m] y) <int64[1] a = {2}, int64[1] b = {6}> { y = Slice(x, a, b) }"
    )
    model = trivet.load(proto)
    for length, compilations in [(6, 1), (50, 1), (5, 2), (4, 2), (1, 3), (9, 3)]:
        assert_matches_onnxruntime(model, proto, {"x": normal(length)})
        assert model.compilations == compilations


def test_the_oldest_specialization_makes_way():
    model = trivet.load(parse("(float[a,b,c,d,e] x) => (float[a,b,c,d,e] y) { y = Neg(x) }"))
    shapes = list(itertools.product([0, 2], repeat=5))[: MOST_SPECIALIZED + 1]
    for shape in [*shapes, *shapes[1:], (2, 2, 2, 2, 2)]:
        assert model.run({"x": normal(*shape)})["y"].shape == shape
    assert model.compilations == 1 + len(shapes)
    model.run({"x": normal(*shapes[0])})
    assert model.compilations == 2 + len(shapes)


def test_a_model_can_specialize_after_its_file_is_gone(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse(ADD).SerializeToString())
    model = trivet.load(path)
    path.unlink()
    assert_matches_onnxruntime(model, parse(ADD), {"x": normal(2, 3), "z": normal(2, 1)})
