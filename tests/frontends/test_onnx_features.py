"""Scalers, encoders and maps."""

import numpy as np
import pytest
from lone_nodes import ML, assert_as_onnxruntime, model_of, run, texts
from onnx import TensorProto, helper

import trivet

X = np.array([[1, -4, 2], [0, 0, 0], [-1, -2, -3]], np.float32)
GAPS = np.array([[np.nan, 1, -0.0], [2.5, np.nan, np.inf]], np.float32)
WORDS = texts(["b", "new"], ["", "a"])
INTEGERS = np.array([[-(2**63), 3, 4], [5, 10**12, 2**63 - 1]])
CATEGORIES = {"cats_strings": ["a", "b"], "cats_int64s": [5, 3]}


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("Scaler", [X], {"offset": [1.0, 2.0, 3.0], "scale": [2.0, 0.5, -1.0]}),
        ("Scaler", [X.astype(np.int64)], {"offset": [0.5], "scale": [2.0]}),
        *[("Normalizer", [X], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Binarizer", [X], {"threshold": 1.0}),
        (
            "Imputer",
            [GAPS],
            {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan},
        ),
        ("Imputer", [INTEGERS], {"imputed_value_int64s": [7], "replaced_value_int64": 3}),
        ("ArrayFeatureExtractor", [WORDS, np.array([[1], [1], [0]])], {}),
        ("ArrayFeatureExtractor", [X[0], np.array([2, 0])], {}),
        ("FeatureVectorizer", [X, X], {"inputdimensions": [2, 5]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", ""]}),
        ("OneHotEncoder", [X], {"cats_int64s": [2, -4]}),
        ("CategoryMapper", [WORDS], CATEGORIES),
        ("CategoryMapper", [INTEGERS], CATEGORIES),
        ("LabelEncoder", [WORDS], {"version": 1, "classes_strings": ["a", "b"]}),
        ("LabelEncoder", [WORDS], {"keys_strings": ["a", "b"], "values_strings": ["b", "c"]}),
        (
            "LabelEncoder",
            [INTEGERS],
            {"keys_int64s": [10**12, 4, -7], "values_floats": [1.0, 2.0, 3.0]},
        ),
        (
            "LabelEncoder",
            [GAPS],
            {"version": 4, "keys_floats": [np.nan, 0.0, 2.5], "values_int64s": [1, 2, 3]},
        ),
        ("ZipMap", [X], {"classlabels_strings": ["a", "b", "c"]}),
        ("ZipMap", [X[0]], {"classlabels_int64s": [5, 1, 3]}),
    ],
)
def test_features_are_prepared_as_onnxruntime_does(kind, inputs, attributes):
    assert_as_onnxruntime(kind, *inputs, domain=ML, **attributes)


def test_every_key_of_a_large_table_is_found_and_the_last_of_equal_ones_counts():
    keys = [*(np.random.default_rng(0).permutation(1000) * 100).tolist(), 300]
    x = np.arange(-50, 100_100, 50)
    (y,) = run("LabelEncoder", x, domain=ML, keys_int64s=keys, values_int64s=range(len(keys)))
    places = {key: place for place, key in enumerate(keys)}
    assert y.tolist() == [places.get(key, -1) for key in x.tolist()]


def test_an_unknown_category_fails_where_zeros_are_not_allowed():
    with pytest.raises(trivet.InputError, match="in no category"):
        run("OneHotEncoder", WORDS, domain=ML, cats_strings=["a", "b"], zeros=0)


def map_of(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


NAMED = map_of(TensorProto.STRING, TensorProto.FLOAT)
NUMBERED = map_of(TensorProto.INT64, TensorProto.FLOAT)
TEXTS = map_of(TensorProto.INT64, TensorProto.STRING)
SPARSE = {"map_form": "SPARSE", "max_map": 4}


@pytest.mark.parametrize(
    ("kind", "type", "given", "attributes", "wanted"),
    [
        (
            "DictVectorizer",
            NAMED,
            {"b": 2.5, "z": 1.0},
            {"string_vocabulary": ["a", "b"]},
            [0, 2.5],
        ),
        ("DictVectorizer", TEXTS, {7: "x"}, {"int64_vocabulary": [7, 1]}, ["x", ""]),
        ("CastMap", NUMBERED, {3: 1.5, 1: 2.5}, {"cast_to": "TO_INT64"}, [2, 1]),
        ("CastMap", TEXTS, {3: "1.5", 1: "2", 9: "4"}, SPARSE, [0, 2, 0, 1.5]),
    ],
)
def test_dicts_become_rows(kind, type, given, attributes, wanted):
    model = trivet.load(model_of(kind, type, domain=ML, **attributes))
    assert model.run({"x0": given})["y0"].tolist() == [wanted]


@pytest.mark.parametrize("given", [{1: 2.0}, {"a": "two"}])
def test_a_dict_of_other_types_is_the_callers_error(given):
    model = trivet.load(model_of("DictVectorizer", NAMED, domain=ML, string_vocabulary=["a"]))
    with pytest.raises(trivet.InputError, match="a dict has the"):
        model.run({"x0": given})
