"""Linear models and support vector machines."""

import numpy as np
import pytest
from lone_nodes import ML, assert_as_onnxruntime, model_of, run
from onnx_models import normal

import trivet

X = normal(20, 4)


def floats(count, seed=1):
    return normal(count, seed=seed).tolist()


@pytest.mark.parametrize(
    ("columns", "labels", "transform"),
    [
        (1, {"classlabels_strings": ["no", "yes"]}, "NONE"),
        (1, {"classlabels_ints": [4, 2]}, "LOGISTIC"),
        (2, {"classlabels_ints": [4, 2]}, "LOGISTIC"),
        (3, {"classlabels_strings": ["a", "b", "c"]}, "SOFTMAX"),
    ],
)
def test_linear_classifiers(columns, labels, transform):
    tables = {"coefficients": floats(4 * columns), "intercepts": floats(columns), **labels}
    assert_as_onnxruntime(
        "LinearClassifier", X, domain=ML, outputs=2, post_transform=transform, **tables
    )


def test_a_linear_regressor_takes_integers_and_a_single_row():
    tables = {"coefficients": [1.0, 2.0, 3.0, 4.0], "intercepts": [0.5, 0.0], "targets": 2}
    (y,) = run("LinearRegressor", np.array([1, 10]), domain=ML, **tables)
    assert y.tolist() == [[21.5, 43]]


def machine(classes, kernel="RBF", chances=False):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    return {
        "domain": ML,
        "outputs": 2,
        "classlabels_ints": [5, 3, 9, 1][:classes],
        "vectors_per_class": counts,
        "support_vectors": floats(4 * sum(counts)),
        "coefficients": floats((classes - 1) * sum(counts), 2),
        "rho": [x / 9 for x in floats(pairs)],
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
        "prob_a": floats(pairs, 3) if chances else None,
        "prob_b": floats(pairs, 4) if chances else None,
    }


@pytest.mark.parametrize(
    ("classes", "kernel", "chances"),
    [(2, "LINEAR", False), (2, "RBF", True), (3, "POLY", False), (4, "SIGMOID", True)],
)
def test_support_vector_classifiers(classes, kernel, chances):
    assert_as_onnxruntime("SVMClassifier", X, **machine(classes, kernel, chances))


@pytest.mark.parametrize("transform", ["LOGISTIC", "SOFTMAX"])
def test_one_decision_value_scores_two_classes(transform):
    assert_as_onnxruntime("SVMClassifier", X, post_transform=transform, **machine(2))


def test_a_rows_probabilities_do_not_wait_for_its_neighbours():
    model = trivet.load(model_of("SVMClassifier", X, **machine(4, "LINEAR", True)), threads=1)
    alone = np.concatenate([model.run({"x0": row[None]})["y1"] for row in X])
    assert alone.tobytes() == model.run({"x0": X})["y1"].tobytes()
    assert model.run({"x0": X[:0]})["y1"].shape == (0, 4)


@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressors(one_class):
    tables = {"n_supports": 3, "support_vectors": floats(12), "coefficients": [1.0, -2.0, 0.5]}
    tables |= {"rho": [0.1], "kernel_type": "RBF", "kernel_params": [0.25, 0.0, 3.0]}
    assert_as_onnxruntime("SVMRegressor", X, domain=ML, one_class=one_class, **tables)


@pytest.mark.parametrize("name", ["rho", "coefficients", "support_vectors", "prob_a"])
def test_a_short_table_is_refused(name):
    tables = machine(3, chances=True)
    with pytest.raises(trivet.ModelError, match=name):
        run("SVMClassifier", X, **tables | {name: tables[name][:-1]})
