"""The operators that index, scan, sort and contract, against ONNX Runtime and NumPy."""

import numpy as np
import pytest
from lone_nodes import assert_as_onnxruntime, run
from onnx_models import normal, parse

import trivet


def case(kind, *operands, **attributes):
    return pytest.param((kind, *operands), attributes, id=kind)


def between(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


X, EMPTY = normal(3, 5, 19), normal(3, 0, 19)
TIES, WORDS = np.round(X), np.array(["pear", "fig", "éclair", "fig", "Zebra"], object)
BOXES = abs(normal(2, 200, 4)) + np.float32([0, 0, 1, 1])
SCORES = np.round(normal(2, 3, 200), 1)
LABELS = np.where(between(0, 3, 3, 19) == 0, -100, between(0, 5, 3, 19))
CASES = [
    case("GatherElements", X, between(-5, 5, 2, 7, 19), axis=1),
    case("GatherElements", X, between(0, 5, 2, 0, 19), axis=-2),
    case("GatherND", X, between(-3, 3, 4, 6, 2)),
    case("GatherND", X, between(-5, 5, 3, 4, 1), batch_dims=1),
    case("Scatter", X, between(0, 19, 3, 5, 4), normal(3, 5, 4), axis=2, opset=9),
    case("ScatterElements", X, between(-5, 5, 2, 9, 17), normal(2, 9, 17), axis=1, reduction="add"),
    case("ScatterElements", WORDS, np.array([4, 0]), WORDS[1:3]),
    case("ScatterND", X, between(-3, 3, 4, 6, 2), normal(4, 6, 19), reduction="max"),
    case("ScatterND", X, between(0, 3, 0, 1), normal(0, 5, 19)),
    case("ScatterND", X > 0, between(0, 3, 7, 1), normal(7, 5, 19) > 1, reduction="add"),
    case("TensorScatter", X, normal(3, 2, 19), np.array([0, 3, 1]), opset=24),
    case("Compress", X, np.array([True, False, True]), axis=1),
    case("Compress", X, X.ravel() > 9),
    case("Compress", X[0, 0], np.ones(20, bool)),
    case("ReverseSequence", X, np.array([5, 1, 3]), batch_axis=0, time_axis=1),
    case("Tile", X, np.array([2, 1, 3])),
    case("Tile", X, np.array([2, 0, 1])),
    case("Trilu", X, np.array(-2), upper=0),
    case("Trilu", X > 0),
    case("EyeLike", X[0], k=3, dtype=7),
    case("OneHot", between(-9, 9, 3, 4), np.array(6), np.float32([2, 5]), axis=1),
    case("Det", normal(3, 2, 6, 6)),
    case("Det", np.float32([[1, 2, 3], [2, 4, 6], [0, 0, 1]])),
    case("ArgMax", TIES, axis=-1, select_last_index=1),
    case("ArgMin", np.int32(TIES), axis=1, keepdims=0),
    case("Hardmax", TIES, axis=1, opset=11),
    case("Hardmax", TIES, axis=1),
    case("TopK", TIES, k=2, axis=1, opset=9, outputs=2),
    case("TopK", TIES, np.array([7]), largest=0, outputs=2),
    case("TopK", TIES, np.array([0]), outputs=2),
    case("Unique", TIES, sorted=0, outputs=4),
    case("Unique", between(0, 2, 2, 30, 2), axis=1, outputs=4),
    case("Unique", WORDS, outputs=4),
    case("CumSum", X, 1, exclusive=1, reverse=1),
    case("CumSum", EMPTY, 1, exclusive=1, reverse=1),
    case("CumSum", np.int64(TIES), -1),
    case("ReduceLogSumExp", X * 300, axes=[0, 2], opset=13),
    *(case(f"Reduce{kind}", X > 1, [1]) for kind in ("Max", "Min")),
    *(case(f"Reduce{kind}", EMPTY, [1]) for kind in ("Max", "Prod", "L2", "LogSumExp")),
    *(case("GlobalLpPool", X, p=p) for p in (1, 2, 3)),
    *(case("LpNormalization", X * (X > 1), p=p, axis=1) for p in (1, 2)),
    case("NonMaxSuppression", BOXES, SCORES, np.array([2**62]), [np.float32(0.4)]),
    case("NonMaxSuppression", BOXES, SCORES, [5], 0.3, 0.5, center_point_box=1),
    case("NonMaxSuppression", BOXES, SCORES, [5], 0.3, 99.0),
    case("NonMaxSuppression", BOXES[:, :0], SCORES[..., :0], [5], 0.3, 0.5),
    case("NegativeLogLikelihoodLoss", X, LABELS, abs(normal(5)), ignore_index=-100),
    case("SoftmaxCrossEntropyLoss", X, LABELS, ignore_index=-100, reduction="none", outputs=2),
]


@pytest.mark.parametrize(("node", "attributes"), CASES)
def test_an_operator_matches_onnxruntime(node, attributes):
    assert_as_onnxruntime(*node, **attributes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 7), (2, 3, 4, 7)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 6)]),
        ("iij,jkk->ki", [(3, 3, 4), (4, 2, 2)]),
        ("ab,cd,bc->da", [(2, 3), (4, 5), (3, 4)]),
        ("abc,dcb->", [(2, 3, 4), (5, 4, 3)]),
        ("a, B", [(2,), (3,)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("i...i", [(3, 2, 3)]),
        (",ij->ji", [(), (3, 4)]),
        ("ij,jk", [(3, 0), (0, 4)]),
    ],
)
def test_einsum_matches_numpy(equation, shapes):
    operands = [between(-4, 5, *shape).astype(np.float32) for shape in shapes]
    (found,) = run("Einsum", *operands, equation=equation)
    np.testing.assert_array_equal(found, np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize(
    "equation", ["i", "ijk", "ij,j", "ij->ii", "ij->k", "i.j", "...i...", "i1"]
)
def test_einsum_refuses_an_equation_that_does_not_fit(equation):
    with pytest.raises(trivet.ModelError, match="Einsum"):
        run("Einsum", X[0], equation=equation)


@pytest.mark.parametrize(
    "node",
    [
        ("GatherND", X, np.array([[0, 5]])),
        ("ScatterND", X, np.array([[-4]]), X[:1]),
        ("ReverseSequence", X, np.array([1, 2, 3, 4, 0])),
        ("TopK", X, np.array([20])),
        ("TopK", X, np.array([-1])),
        ("TensorScatter", X, X[:, :2], np.array([0, 4, 0])),
        ("TensorScatter", X, X[:, :2], np.array([0, -1, 0])),
    ],
    ids=lambda node: node[0],
)
def test_a_position_outside_the_data_is_an_input_error(node):
    with pytest.raises(trivet.InputError):
        run(*node, opset=24, outputs=2 if node[0] == "TopK" else 1)


def test_the_first_nan_is_both_the_largest_and_the_smallest():
    x = np.float32([1, np.nan, 7, np.nan])
    assert [run(kind, x)[0].item() for kind in ("ArgMax", "ArgMin")] == [1, 1]


def test_unique_counts_all_nans_as_one():
    values, _, inverse, counts = run("Unique", np.float32([np.nan, 2, np.nan]), outputs=4)
    np.testing.assert_array_equal(values, [2, np.nan])
    assert (inverse.tolist(), counts.tolist()) == ([1, 0, 1], [1, 2])


def test_unique_of_nothing_is_nothing():
    assert [y.shape for y in run("Unique", EMPTY, outputs=4)] == [(0,)] * 4


def test_a_norm_neither_overflows_nor_vanishes():
    (found,) = run("LpNormalization", np.float32([[3e30, 4e30], [3e-30, 4e-30]]))
    np.testing.assert_allclose(found, [[0.6, 0.8]] * 2, 1e-6)


def test_strings_cannot_be_added_by_a_scatter():
    with pytest.raises(trivet.UnsupportedError, match="a reduction of strings"):
        run("ScatterElements", WORDS, np.array([0]), WORDS[:1], reduction="add")


def test_the_product_of_a_shape_is_known_before_the_run():
    model = trivet.load(
        parse("(float[A, B] x) => (y) { s = Shape(x) n = ReduceProd(s) y = Reshape(x, n) }")
    )
    feeds = {"x": X[0]}
    assert model.memory(feeds).exact
    np.testing.assert_array_equal(model.run(feeds)["y"], X[0].ravel())
