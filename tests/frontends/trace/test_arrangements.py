"""The functions that make, move and pick elements, against NumPy."""

import numpy as np
import pytest
from support.arrangements import COUNTED, FIXED, GENERAL
from support.tracing import (
    assert_same,
    by_numpy,
    check,
    check_derivatives,
    check_mapped,
    rows_of,
    sample,
)

import trivet
from trivet.frontends.trace import functions, trees

ALL = [*GENERAL, *FIXED, *COUNTED]
INDICES = np.array([2, -4, 0, 2, -1, 3, 1])


def cases(chosen):
    return pytest.mark.parametrize("case", chosen, ids=lambda f: f.__code__.co_firstlineno)


def names_in(code):
    inner = (names_in(item) for item in code.co_consts if hasattr(item, "co_names"))
    return set(code.co_names).union(*inner)


def test_every_function_has_a_case():
    families = "borders creation diagonals gathers joins quantiles sets shapes sorting".split()  # noqa: SIM905
    rows = rows_of(*(getattr(functions, name) for name in families))
    called = set().union(*(names_in(case.__code__) for case in ALL))
    assert {row.__name__ for row in rows} - called == set()


@cases(ALL)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_results_are_numpys_or_both_refuse(case):
    for dtype in (bool, np.uint8, np.int32, np.float32, np.complex128):
        args = sample((4, 6), dtype), INDICES[:4]
        try:
            by_numpy(case, *args)
        except TypeError:
            with pytest.raises(trivet.Error):
                trivet.jit(case, target="reference")(*args)
        else:
            check(case, *args)


@cases([*GENERAL, *COUNTED])
def test_free_axes_are_traced_once(case):
    traces = []

    @trivet.jit(free_axes={"x": (0, 1), "i": 0}, target="reference")
    def compiled(x, i):
        traces.append(None)
        return case(x, i)

    for rows, columns in [(4, 6), (7, 10)]:
        args = sample((rows, columns)), INDICES[:rows]
        assert_same(compiled(*args), by_numpy(case, *args))
    assert len(traces) == 1


@cases([*GENERAL, *COUNTED])
def test_sizes_may_come_from_data(case):
    def truncated(x, i, k):
        return case(x[:k], i[:k])

    check(truncated, sample((7, 6)), INDICES, 5)


def inexact(results):
    return [y for y in trees.flatten(results)[0] if np.result_type(y).kind in "fc"]


@cases(ALL)
def test_derivatives_match_finite_differences(case):
    def function(x):
        results = inexact(case(x, np.asarray(INDICES[:4], like=x)))
        return [x[0], *(y for y in results if y.dtype != np.float32)]

    check_derivatives(function, sample((4, 6)), order=1)


@cases([*GENERAL, *FIXED])
def test_vmap_matches_a_loop(case):
    check_mapped(case, sample((2, 4, 6)), np.stack([INDICES[:4], INDICES[3:]]))


@cases(ALL)
def test_results_share_memory_as_in_numpy(case):
    def function(x, i):
        results = [y for y in trees.flatten(case(x, i))[0] if np.ndim(y)]
        x += 1
        return results

    check(function, sample((4, 6)), INDICES[:4])


@pytest.mark.parametrize("free_axes", [None, {"x": (0, 1), "i": 0}])
def test_a_sample_is_compiled(free_axes):
    def function(x, i):
        return [case(x, i) for case in GENERAL[bool(free_axes) :: 16]]

    args = sample((7, 18), np.float32), INDICES
    assert_same(trivet.jit(function, free_axes=free_axes)(*args), by_numpy(function, *args))


SPECIAL = np.array([np.nan, 1, -0.0, np.inf, 0, -np.nan, 1, -np.inf, -0.0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool])
def test_compiled_sorts_are_stable_at_every_length(dtype):
    compiled = trivet.jit(lambda x: np.argsort(x, stable=True), free_axes={"x": 1})
    random = np.random.default_rng(0)
    choices = SPECIAL if np.dtype(dtype).kind == "f" else [-128, 0, 1, 127]
    for length in [*range(1, 40), 1000]:
        x = random.choice(choices, (3, length)).astype(dtype)
        np.testing.assert_array_equal(compiled(x), np.argsort(x, stable=True))


def test_nans_come_last_in_either_part():
    def function(x):
        ordered = np.sort(x, stable=True)
        places = [np.searchsorted(ordered, x, side) for side in ("left", "right")]
        return (
            np.argsort(x, stable=True),
            places,
            np.unique(x, return_counts=True)[1],
            np.isin(x, x),
        )

    pairs = np.stack(np.meshgrid(SPECIAL, SPECIAL), -1).view(complex).ravel()
    for x in (SPECIAL, pairs):
        check(function, x)


def test_a_nan_spoils_only_its_own_rows_quantiles():
    x = sample((3, 5))
    x[1, 2] = np.nan
    check(lambda x: (np.median(x, 1), np.quantile(x, [0, 0.4], 1)), x)


def test_interpolation_at_knots_and_far_outside():
    at = np.array([0, 1, 3, -np.inf, np.inf, np.nan, 2])
    check(lambda at, y: np.interp(at, [0, 1, 1, 3], y), at, sample((4,)))


def test_padding_to_match_gives_the_very_same_size():
    def function(x, k):
        y = np.pad(x[:k], (0, x.shape[0] - x[:k].shape[0]))
        assert y.sizes == x.sizes
        return y

    compiled, x = trivet.jit(function, free_axes={"x": 0}), sample((9,))
    for length, k in [(9, 4), (9, 0), (5, 7), (5, -2), (1, 1)]:
        expected = np.concatenate([x[:length][:k], np.zeros(length)])[:length]
        np.testing.assert_array_equal(compiled(x[:length], k), expected)
    assert compiled.compilations == 1


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, i: x[i + 3],
        lambda x, i: x[i[0] : i[0] + 3],
        lambda x, i: x[:, x[0] > 0, 0],
        lambda x, i: x[x[0] > 0],
        lambda x, i: x[x],
        lambda x, i: x.reshape(5, -1),
        lambda x, i: x.squeeze(0),
        lambda x, i: np.split(x, 3),
        lambda x, i: np.concatenate([x, x.T]),
        lambda x, i: np.pad(x, i[1]),
        lambda x, i: np.pad(x, 1.5),
        lambda x, i: np.pad(x[:0], 1, "edge"),
        lambda x, i: np.repeat(x, i, 0),
        lambda x, i: np.bincount(i),
        lambda x, i: np.choose(i[1] + 3, [x, x]),
        lambda x, i: np.delete(x, i[0] + 2, 0),
        lambda x, i: np.insert(x, i[1] - 1, 0, 0),
        lambda x, i: np.unravel_index(i, (3, 3)),
        lambda x, i: np.digitize(x, i),
        lambda x, i: np.quantile(x, i[0]),
        lambda x, i: np.partition(x, 6),
        lambda x, i: np.broadcast_to(x, (2, 4, 6)).fill(0),
        lambda x, i: np.copyto(i, x[:, 0]),
        lambda x, i: np.put(np.zeros(9), i, 1),
    ],
    ids=lambda f: f.__code__.co_firstlineno,
)
def test_a_mistake_is_an_error(mistake):
    with pytest.raises(trivet.Error):
        trivet.jit(mistake, target="reference")(sample((4, 6)), INDICES[:4].copy())


def test_a_free_size_is_never_given_to_a_plain_array():
    free = {"free_axes": {"x": 0}, "target": "reference"}
    with pytest.raises(trivet.TraceError, match="like=x"):
        trivet.jit(lambda x: np.zeros(x.shape, dtype=float), **free)(np.ones(3))
    with pytest.raises(ValueError, match="negative"):
        trivet.jit(lambda x: np.zeros(x.shape, like=None), **free)(np.ones(3))
