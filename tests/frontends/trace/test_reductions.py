"""Reductions, statistics, differences and the other numeric functions are NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tracing import (
    assert_same,
    check,
    check_derivatives,
    check_mapped,
    rows_of,
    sample,
    takes,
)

import trivet
from trivet.frontends.trace.functions import (
    comparisons,
    differences,
    numeric,
    reductions,
    statistics,
)

DTYPES = [np.dtype(code) for code in "?bHlefdFD"]
TIMES = np.array([0.0, 0.5, 2.0, 2.5])


def named(names):
    return [getattr(np, name) for name in names.split() if hasattr(np, name)]


MASKED = named("sum prod nansum nanprod mean nanmean var std nanvar nanstd any all")
EXTREMES = named("max min amax amin nanmax nanmin")
POSITIONS = named("argmax argmin nanargmax nanargmin")
RUNNING = named("cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod")
REDUCTIONS = MASKED + EXTREMES + POSITIONS + named("ptp count_nonzero average")

CASES = {
    **{f: [lambda x, f=f: f(x), lambda x, f=f: f(x, 0, keepdims=True)] for f in REDUCTIONS},
    **{f: [lambda x, f=f: f(x, axis=1), lambda x, f=f: f(x[0])] for f in RUNNING},
    **{
        f: [f]
        for f in named("fix isposinf isneginf isreal iscomplex nan_to_num angle sinc ediff1d")
    },
    np.isrealobj: [lambda x: x * np.isrealobj(x)],
    np.iscomplexobj: [lambda x: x * np.iscomplexobj(x)],
    np.result_type: [lambda x: x.astype(np.result_type(x, 1.0, np.int8))],
    np.common_type: [lambda x: x.astype(np.common_type(x))],
    np.can_cast: [lambda x: x * np.can_cast(x, np.float32)],
    np.astype: [lambda x: np.astype(x, np.complex128)],
    np.where: [lambda x: np.where(x > 1, x, 0), lambda x: np.where(x[0], 1.0, 2)],
    np.select: [lambda x: np.select([x > 1, x > 0], [x * x, 2], 5)],
    np.clip: [
        lambda x: np.clip(x, 0.5, x[0]),
        lambda x: x.clip(max=1),
        lambda x: np.clip(x, -1000, 1),
    ],
    np.round: [np.round, lambda x: x.round(1), lambda x: round(x[0, 0].real)],
    np.around: [lambda x: np.around(x * 9, -1)],
    np.isclose: [lambda x: np.isclose(x, x[0], 0.3, 0.5), lambda x: np.isclose(1, x)],
    np.allclose: [lambda x: np.allclose(x, x * 1.0, equal_nan=True), lambda x: np.allclose(x, 1)],
    np.array_equal: [lambda x: [np.array_equal(x, y) for y in (x, x[::-1], x[1:], x[0])]],
    np.polyval: [lambda x: np.polyval([1.0, 2, 3], x), lambda x: np.polyval(x[0], x)],
    np.diff: [
        np.diff,
        lambda x: np.diff(x, 2, 0, prepend=0, append=x[:1]),
        lambda x: np.diff(x, 5),
    ],
    np.gradient: [
        np.gradient,
        lambda x: np.gradient(x, 0.5, edge_order=2),
        lambda x: np.gradient(x, TIMES, axis=1),
        lambda x: np.gradient(x, TIMES[:3], 2, edge_order=2),
    ],
    np.trapezoid: [
        lambda x: np.trapezoid(x, dx=0.5),
        lambda x: np.trapezoid(x, TIMES[:3], axis=0),
        lambda x: np.trapezoid(x, x[::-1]),
    ],
    np.unwrap: [lambda x: np.unwrap(x * 2), lambda x: np.unwrap(x, axis=0, period=3)],
    np.cov: [
        np.cov,
        lambda x: np.cov(x[0], bias=True),
        lambda x: np.cov(x, x[:, 0], rowvar=False),
        lambda x: np.cov(x, fweights=[1, 2, 3, 1], aweights=TIMES),
    ],
    np.corrcoef: [np.corrcoef, lambda x: np.corrcoef(x[0], x[1])],
}
CASES[np.sum] += [lambda x: x.sum(1, np.complex128, initial=2), lambda x: x.sum(())]
CASES[np.mean] += [lambda x: x.real.mean(dtype=np.float64)]
CASES[np.var] += [
    lambda x: x.var(1, ddof=1),
    lambda x: np.var(x, correction=2, mean=x[:1, :1] * 1.0),
]
CASES[np.average] += [
    lambda x: np.average(x, 1, TIMES, returned=True),
    lambda x: np.average(x, (1, 0), abs(x.T * 1.0) + 1),
    lambda x: np.average(x, 0, returned=True),
]
if hasattr(np, "cumulative_sum"):
    CASES[np.cumulative_prod] += [lambda x: np.cumulative_prod(x, axis=1, include_initial=True)]


def test_every_row_has_a_case():
    assert rows_of(comparisons, differences, numeric, reductions, statistics) == CASES.keys()


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.__name__)
def test_a_function_is_numpys_for_every_dtype(row):
    arrays = [sample((3, 4), dtype, 3) for dtype in DTYPES]
    cases = [(f, n) for f in CASES[row] for n, x in enumerate(arrays) if takes(f, x)]
    assert {f for f, _ in cases} == set(CASES[row])
    check(lambda arrays: [f(arrays[n]) for f, n in cases], arrays, ulps=16)


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.__name__)
def test_derivatives_agree_with_differences_and_vmap_with_a_loop(row):
    for dtype in (float, complex) if row in (np.prod, np.std, np.max) else (float,):

        def f(x):
            results = [case(x) for case in CASES[row]]
            return [y * 1.0 for ys in results for y in (ys if type(ys) in (list, tuple) else [ys])]

        check_derivatives(f, sample((3, 4), dtype, 3))
        check_mapped(f, sample((2, 3, 4), dtype))


@given(st.data())
def test_reductions_take_any_axes_masks_and_nans(data):
    f = data.draw(st.sampled_from(MASKED + EXTREMES + POSITIONS[:2]))
    shape = data.draw(st.lists(st.sampled_from([0, 1, 2, 2, 3, 3, 20]), max_size=3))
    x = sample(shape, data.draw(st.sampled_from("?blfdD")), low=-1.5, high=1.5)
    if x.dtype.kind in "fc" and data.draw(st.booleans()):
        x[sample(shape, bool, 1)] = np.nan
    axes = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(0, 3))]
    axis = data.draw(st.sampled_from([None, *axes[:1], *[tuple(axes)] * (f not in POSITIONS)]))
    options = {"keepdims": data.draw(st.booleans())}
    if f not in POSITIONS and data.draw(st.booleans()):
        options |= {"where": sample(shape[1:], bool, 2)} | ({"initial": 1} if f in EXTREMES else {})

    def call(x):
        return f(x, axis, **options)

    if takes(call, x):
        check(call, x, ulps=64)
    else:
        with pytest.raises(trivet.InputError):
            trivet.trace(call, x)


@pytest.mark.parametrize(
    "ufunc", named("add multiply subtract maximum fmin logaddexp bitwise_and logical_xor gcd")
)
def test_the_methods_of_a_ufunc(ufunc):
    def f(x):
        mask = {"where": x != x[0, 0], "initial": 1}
        return (
            ufunc.reduce(x),
            ufunc.reduce(x, 1, **mask),
            ufunc.accumulate(x, 1),
            ufunc.outer(x, x),
        )

    arrays = [x for code in "?idD" if takes(f, x := sample((3, 4), code))]
    check(lambda arrays: list(map(f, arrays)), arrays)


def test_at_joins_repeated_places():
    def f(x, updates):
        results = []
        for ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
            ufunc.at(y := x.copy(), [0, 2, 0, -1], updates)
            results.append(y)
        return results

    check(f, sample((4, 2)), sample((4, 2), seed=1))
    with pytest.raises(trivet.TraceError, match=r"hypot\.at cannot be traced"):
        trivet.trace(lambda x: np.hypot.at(x, [0], 1), np.ones(2))


def test_compiled_reductions_serve_every_size_of_a_free_axis():
    def f(x):
        z = x + 0.5j
        totals = x.sum(), x.mean(0), x.std(0, ddof=1), x.max(), x.argmin(), np.nanmax(x, 0)
        return *totals, (x > 2).any(1), (z / abs(z)).prod(0), x.cumsum(0), np.gradient(x, axis=0)

    compiled = trivet.jit(f, free_axes={0: 0})
    for length in (5, 40):
        assert_same(compiled(x := sample((length, 3))), f(x), ulps=64)
    assert compiled.compilations == 1


@pytest.mark.parametrize("f", [np.max, np.argmin])
def test_an_extreme_of_no_elements_is_refused(f):
    compiled = trivet.jit(lambda x: f(x), free_axes={0: 0}, target="reference")
    assert compiled(np.zeros(3)) == 0
    with pytest.raises(trivet.InputError, match="axis 0"):
        compiled(np.zeros(0))


@pytest.mark.parametrize(
    ("f", "x", "slopes"),
    [
        (np.max, [[3, 3], [3, 0]], [[1 / 3, 1 / 3], [1 / 3, 0]]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.nanmax, [1, np.nan, 2], [0, 0, 1]),
        (np.nanmean, [1, np.nan, 2], [0.5, 0, 0.5]),
        (np.nanvar, [1, np.nan, 3], [-1, 0, 1]),
        (lambda x: np.clip(x, 0, 1).sum(), [-1, 0, 0.5], [0, 0.5, 1]),
        (lambda x: trivet.grad(np.sinc)(x[0]), [0], [-(np.pi**2) / 3]),
    ],
)
def test_gradients_at_ties_zeros_and_nans(f, x, slopes):
    found = trivet.jit(trivet.grad(f), target="reference")(np.array(x, float))
    assert_same(found, np.array(slopes, float))


def test_out_may_be_given_by_position():
    def f(x):
        np.clip(x, 0, 1, y := x * 0)
        return y, x.var(0, None, None, 1)

    check(f, sample((3, 2)))


def test_nan_to_num_can_work_in_place():
    def f(x):
        y = x * 1
        np.nan_to_num(y, copy=False, nan=7, neginf=-5)
        return y, np.isposinf(x), np.isclose(x, x)

    check(f, np.array([np.nan, np.inf, -np.inf, 1], np.float32))
