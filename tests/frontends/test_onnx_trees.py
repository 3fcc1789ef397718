"""Tree ensembles."""

import numpy as np
import pytest
from lone_nodes import ML, assert_as_onnxruntime, model_of, run
from onnx import numpy_helper
from onnx_models import normal

import trivet

MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = np.random.default_rng(0).choice([-2, -1, 0, 1, 2, np.nan], (40, 4)).astype(np.float32)


def forest(prefix, targets_of, trees=6, depth=3, low=-1.0):
    """Ragged trees whose ids are not positions. A tree's leaves vote for `targets_of(tree)`."""
    random, nodes, votes = np.random.default_rng(trees), [], []
    for tree in range(trees):
        waiting = [1]
        while waiting:
            node = waiting.pop()
            is_leaf = node >= 2**depth or (tree and random.random() < 0.2)
            mode = "LEAF" if is_leaf else random.choice(MODES)
            split = int(random.integers(4)), float(random.integers(-1, 2)), int(random.integers(2))
            nodes.append((tree * 2, node, mode, *split, 2 * node, 2 * node + 1))
            if is_leaf:
                votes += [(tree * 2, node, i, random.uniform(low, 0.2)) for i in targets_of(tree)]
            else:
                waiting += [2 * node + 1, 2 * node]
    names = ["treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true"]
    names = [f"nodes_{name}" for name in (*names, "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)])
    return dict(zip(names, columns, strict=True), domain=ML)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets_of", [lambda tree: [0, 2], lambda tree: [tree % 2 * 2]])
def test_regressors_aggregate_every_kind_of_split(aggregate, targets_of):
    options = {"n_targets": 3, "aggregate_function": aggregate, "base_values": [1.0, 0.0, 3.0]}
    assert_as_onnxruntime("TreeEnsembleRegressor", X, **options, **forest("target", targets_of, 7))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_classifiers_transform_their_scores(transform):
    tables = forest("class", lambda tree: [tree % 3], low=0.01)
    options = {"classlabels_strings": ["a", "b", "c", "d"], "post_transform": transform}
    assert_as_onnxruntime(
        "TreeEnsembleClassifier", X, outputs=2, tolerance=1e-4, **options, **tables
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("low", [0.0, -0.2])
@pytest.mark.parametrize(("column", "base"), [(0, None), (0, [0.1]), (1, None)])
def test_one_column_scores_two_classes(transform, base, low, column):
    options = {"classlabels_int64s": [3, 7], "post_transform": transform, "base_values": base}
    tables = forest("class", lambda tree: [column], low=low)
    assert_as_onnxruntime("TreeEnsembleClassifier", X, outputs=2, **options, **tables)


def test_two_columns_give_the_label_of_the_higher():
    tables = forest("class", lambda tree: [0, 1], low=0)
    labels, scores = run(
        "TreeEnsembleClassifier", X, outputs=2, classlabels_int64s=[3, 7], **tables
    )
    assert labels.tolist() == np.array([3, 7])[scores.argmax(1)].tolist()


def stump(**changes):
    tables = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [1.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [10.0, 20.0],
    }
    return tables | changes | {"domain": ML, "n_targets": 1}


def test_doubles_are_compared_as_doubles():
    limits = numpy_helper.from_array(np.array([1 + 1e-12, 0, 0]))
    tables = stump(nodes_values=None, nodes_values_as_tensor=limits)
    (y,) = run("TreeEnsembleRegressor", np.array([[1 + 1e-12], [1 + 2e-12]]), **tables)
    assert y.tolist() == [[10], [20]]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "node 9 of tree 0"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_values": [1.0]}, "nodes_values has 1 elements"),
        ({"nodes_featureids": [-1, 0, 0]}, "no feature"),
        ({"nodes_modes": ["UP", "LEAF", "LEAF"]}, "'UP'"),
        ({"target_ids": [0, 1]}, "target 1"),
    ],
)
def test_damaged_tables_are_refused(changes, complaint):
    with pytest.raises(trivet.ModelError, match=complaint):
        run("TreeEnsembleRegressor", X, **stump(**changes))


def test_too_few_features_are_the_callers_error():
    with pytest.raises(trivet.InputError):
        run("TreeEnsembleRegressor", X, **stump(nodes_featureids=[4, 0, 0]))


def test_each_node_has_its_own_set():
    members = np.array([1, 5, np.nan, 2, 7, np.nan], np.float32)
    tables = {
        "tree_roots": [0],
        "nodes_modes": numpy_helper.from_array(np.array([6, 6], np.uint8)),
        "nodes_featureids": [0, 0],
        "nodes_splits": numpy_helper.from_array(np.zeros(2, np.float32)),
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
        "nodes_missing_value_tracks_true": [0, 1],
        "membership_values": numpy_helper.from_array(members),
        "leaf_targetids": [0, 0, 0],
        "leaf_weights": numpy_helper.from_array(np.array([10, 20, 30], np.float32)),
    }
    x = np.array([[0], [1], [2], [5], [7], [np.nan]], np.float32)
    (y,) = run("TreeEnsemble", x, domain=ML, version=5, n_targets=1, **tables)
    assert y.ravel().tolist() == [30, 10, 20, 10, 20, 20]


def test_the_plan_does_not_grow_with_the_forest_and_rows_keep_their_bits():
    x, lengths = normal(50, 4), []
    for trees, depth in ((20, 3), (200, 7)):
        tables = forest("target", lambda tree: [0], trees, depth)
        model = trivet.load(model_of("TreeEnsembleRegressor", x, n_targets=1, **tables), threads=1)
        whole = model.run({"x0": x})["y0"]
        assert model.run({"x0": x[7:8]})["y0"].tobytes() == whole[7].tobytes()
        assert model.run({"x0": x[:0]})["y0"].shape == (0, 1)
        lengths.append(len(model.explain({"x0": x}).to_dict()["steps"]))
    assert lengths[0] == lengths[1]
