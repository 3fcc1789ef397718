"""Operators on strings, and n-gram counts."""

import sys

import numpy as np
import pytest
from lone_nodes import assert_as_onnxruntime, model_of, run, texts
from onnx import TensorProto

import trivet
from trivet.runtime.host import patterns

LINES = texts("The cat, the  Hat", "", "é café a", " x ")
TOKENIZER = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        (
            "Cast",
            [np.array([0.1, -1e20, 3, np.nan, -np.inf], np.float32)],
            {"to": TensorProto.STRING},
        ),
        ("Cast", [np.array([-(2**63), 0])], {"to": TensorProto.STRING}),
        ("Cast", [texts("1e-3", "+INF", "nan", " 7")], {"to": TensorProto.FLOAT}),
        ("Cast", [texts("-9007199254740993", "100.5")], {"to": TensorProto.INT64}),
        ("Equal", [LINES, texts([""], [" x "])], {}),
        ("Where", [np.array([True, False, False, True]), LINES, texts("other")], {}),
        ("StringConcat", [LINES, texts(["a"], ["ü"])], {}),
        ("StringSplit", [LINES], {"outputs": 2}),
        ("StringSplit", [LINES[[0, 2, 3]]], {"outputs": 2, "delimiter": " ", "maxsplit": 2}),
        ("RegexFullMatch", [LINES], {"pattern": r"[\pL ]+|The|The.*t"}),
        ("Tokenizer", [LINES], TOKENIZER | {"tokenexp": r"\w|[a-zé]+", "mincharnum": 2}),
        ("Tokenizer", [LINES[None]], TOKENIZER | {"separators": [",", " +"], "mark": 1}),
        ("Tokenizer", [LINES], TOKENIZER | {"separators": [""]}),
    ],
)
def test_strings_come_out_as_from_onnxruntime(kind, inputs, attributes):
    assert_as_onnxruntime(kind, *inputs, **attributes)


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ({"case_change_action": "UPPER"}, ["THE", "STRAßE", "ÉTÉ"]),
        ({"stopwords": ["the", "ÉTÉ"]}, ["Straße"]),
        ({"stopwords": ["the", "été"], "is_case_sensitive": 1}, ["The", "Straße"]),
        ({"stopwords": ["the", "été", "straße"]}, [""]),
    ],
)
def test_normalizing_drops_stopwords_and_changes_single_characters(attributes, wanted):
    (y,) = run("StringNormalizer", texts(["The", "Straße", "été"]), **attributes)
    assert y.tolist() == [wanted]


@pytest.mark.parametrize("text", ["twelve", "nan", "1e30"])
def test_a_string_that_is_no_integer_is_the_callers_error(text):
    with pytest.raises(trivet.InputError, match=text):
        run("Cast", texts(text), to=TensorProto.INT64)


def test_nested_repetition_does_not_backtrack():
    (y,) = run("RegexFullMatch", texts("a" * 5000 + "b", "aa"), pattern="(a+)+")
    assert y.tolist() == [False, True]


def test_a_pattern_outside_re2_is_refused():
    with pytest.raises(trivet.ModelError, match="not valid in RE2"):
        run("RegexFullMatch", LINES, pattern=r"(a)\1")


def test_a_missing_re2_says_what_to_install(monkeypatch):
    patterns.compiled.cache_clear()
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(trivet.UnsupportedError, match="pip install google-re2"):
        run("RegexFullMatch", LINES, pattern="a")


def grams(mode="TF", shortest=1, skips=0):
    return {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": 3,
        "max_skip_count": skips,
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [3, 0, 6, 1, 2, 5, 4],
        "weights": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5],
    }


POOL = [1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 2, 2, 1]


@pytest.mark.parametrize("options", [("TF", 1, 0), ("IDF", 2, 1), ("TFIDF", 1, 50)])
@pytest.mark.parametrize("strings", [False, True])
def test_ngrams_are_counted_with_skips(options, strings):
    x, pool = np.random.default_rng(0).integers(0, 4, (3, 30)), {"pool_int64s": POOL}
    if strings:
        x, pool = x.astype(str).astype(object), {"pool_strings": [*map(str, POOL)]}
    assert_as_onnxruntime("TfIdfVectorizer", x, **pool, **grams(*options))


def test_ngrams_are_counted_natively_for_any_length():
    x = np.array([1, 1, 1, 2])
    model = trivet.load(model_of("TfIdfVectorizer", x, pool_int64s=POOL, **grams(skips=1)))
    assert model.run({"x0": x})["y0"].tolist() == [1, 3, 0, 3, 0, 0, 0]
    assert model.run({"x0": x[:1]})["y0"].tolist() == [0, 0, 0, 1, 0, 0, 0]
    assert model.run({"x0": x[:0]})["y0"].tolist() == [0] * 7
    assert all(step["native"] for step in model.explain({"x0": x}).to_dict()["steps"])
