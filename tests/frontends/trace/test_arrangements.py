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
    families = "borders creation diagonals gathers joins quantiles shapes sorting".split()  # noqa: SIM905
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
