"""The distance between two engines' results."""

import math

import ml_dtypes
import numpy as np
import pytest

from trivet.cli.differences import difference


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([1, 4], [2, 4], 0.25),
        ([0.5], [0], 0.5),
        ([], [], 0),
        ([math.nan, math.inf, 1], [math.nan, math.inf, 2], 0.5),
        ([math.nan], [1], math.inf),
        ([1], [1, 1], math.inf),
    ],
)
def test_the_error_is_over_the_largest_magnitude(ours, theirs, expected):
    assert difference(np.array(ours), np.array(theirs)).error == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (np.array(["a"], object), np.array(["a"], object), 0),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        (np.array(1, ml_dtypes.bfloat16), np.array(2, ml_dtypes.bfloat16), 0.5),
        ([np.ones(1), np.ones(2)], [np.ones(1), np.full(2, 4.0)], 0.75),
        ([np.ones(1)], [], math.inf),
        ([{"a": 1.0, "b": 2.0}], [{"b": 2.0, "a": 0.0}], 0.5),
        ({1: 1.0}, {2: 1.0}, math.inf),
        (None, None, 0),
        (None, np.ones(1), math.inf),
    ],
)
def test_strings_and_containers(ours, theirs, expected):
    assert difference(ours, theirs).error == expected


def test_integers_get_no_tolerance():
    assert not difference(np.array([2**60]), np.array([2**60 + 1])).within(rtol=0.1, atol=5)
    assert difference(np.array([100.0]), np.array([101.0])).within(rtol=0.1, atol=0)
