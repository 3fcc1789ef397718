"""Each ufunc is NumPy's for every dtype, at the edges too, and has the right derivatives."""

import itertools

import numpy as np
import pytest
import scipy.special
from hypothesis import assume, given
from hypothesis import strategies as st
from support import xla
from support.tracing import (
    assert_same,
    by_numpy,
    check,
    check_derivatives,
    check_mapped,
    sample,
    takes,
)

import trivet
from trivet.frontends.trace import dispatch

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefdFD"]
UFUNCS = sorted((u for u in dispatch.UFUNCS if not u.signature), key=lambda u: u.__name__)
SPECIAL = [getattr(scipy.special, name) for name in dispatch.SPECIAL]
CUT = [np.sqrt, np.log, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh]
ENTIRE = [np.exp, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]
EITHER_ZERO = [np.minimum, np.maximum, np.fmin, np.fmax, np.nextafter]
INEXACT = {np.power, np.float_power, np.exp2, np.logaddexp, np.logaddexp2, scipy.special.ndtr}


def name(ufunc):
    return ufunc.__name__


def edges(dtype):
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 64, 100]).astype(dtype)
        return [*small, info.min, info.max]
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-3, 0.1, 0.5, 1, 2.5, 3, 8, 1e3, info.max]
    return [*sizes, *(-float(x) for x in sizes), np.inf, -np.inf, np.nan]


def every_combination(dtype, count):
    rows = np.array(list(itertools.product(edges(np.dtype(dtype)), repeat=count)), dtype)
    return [column.copy() for column in rows.T]


def operands_of(ufunc, dtype):
    last = np.dtype("i") if ufunc is np.ldexp else dtype
    low = 0 if ufunc is np.power and dtype.kind == "i" else -3
    return [sample((4, 1), dtype, 1), sample((3,), last, 2, low)][-ufunc.nin :]


def test_all_of_numpys_numeric_ufuncs_are_traced():
    numpys = {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature}
    assert numpys - set(UFUNCS) == {np.isnat}


@pytest.mark.parametrize("ufunc", UFUNCS + SPECIAL, ids=name)
def test_a_ufunc_is_numpys_for_every_dtype(ufunc):
    dtypes = DTYPES if ufunc in UFUNCS else map(np.dtype, "lfd")
    cases = [xs for dtype in dtypes if takes(ufunc, *(xs := operands_of(ufunc, dtype)))]
    check(lambda cases: [ufunc(*xs) for xs in cases], cases, ulps=16)


@given(
    st.sampled_from([u for u in UFUNCS if u.nin == 2]),
    st.sampled_from(DTYPES),
    st.sampled_from([*DTYPES, True, 2, -3, 300, 2.5, 1 + 2j, np.float32(2), np.uint8(3)]),
    st.sampled_from([((), ()), ((2, 1), (3,)), ((0,), ()), ((), (2, 2))]),
    st.booleans(),
)
def test_operands_are_promoted_and_broadcast(ufunc, dtype, other, shapes, flipped):
    x = sample(shapes[0], dtype, 1, 1)
    assume(x.size or ufunc is not np.power)  # NumPy looks at no exponent then
    arrays = [x, sample(shapes[1], other, 2, 1)] if isinstance(other, np.dtype) else [x]

    def f(x, y=other):
        return ufunc(y, x) if flipped else ufunc(x, y)

    if takes(f, *arrays):
        check(f, *arrays, ulps=1024 if ufunc in INEXACT else 8)
    else:
        with pytest.raises(trivet.InputError):
            trivet.trace(f, *arrays)


def assert_signs(found, expected, label):
    numbers = ~np.isnan(expected)
    assert (np.signbit(found) == np.signbit(expected))[numbers].all(), label


@pytest.mark.parametrize(
    ("dtype", "target"), [*((code, "cpu") for code in "fdi"), *((c, "reference") for c in "ebLl")]
)
def test_edges_are_numpys(dtype, target):
    a, b = every_combination(dtype, 2)
    doublings = sample(a.shape, np.int32, 0, -2200, 2200) // (1 + 7 * (np.arange(a.size) % 3))
    whole = a.dtype.kind != "f"

    def apply(u, a, b):
        second = doublings if u is np.ldexp else b & 63 if whole and u is np.power else b
        return u(*(a, second)[: u.nin])

    chosen = [u for u in UFUNCS + SPECIAL * (dtype in "fd") if takes(apply, u, a, b)]
    chosen = [u for u in chosen if not whole or by_numpy(apply, u, a, b)[0].dtype.kind != "f"]
    chosen = [u for u in chosen if not whole or u is not np.reciprocal]  # that of 0 is undefined
    found = trivet.jit(lambda a, b: [apply(u, a, b) for u in chosen], target=target)(a, b)
    for u, y in zip(chosen, found, strict=True):
        expected = by_numpy(apply, u, a, b)
        assert_same(y, expected, ulps=64 if u in INEXACT else 4, floor=0, label=name(u))
        if u.nout == 1 and u not in (*EITHER_ZERO, *SPECIAL):
            assert_signs(y, expected, name(u))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_functions_keep_their_cuts_and_their_range(dtype):
    info = np.finfo(dtype)
    sizes = [
        0.0,
        info.tiny,
        1e-10,
        0.3,
        0.8,
        1,
        1.0001,
        2,
        30,
        np.log(info.max) + 0.2,
        info.max / 3,
    ]
    parts = [*sizes, *(-x for x in sizes)]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    chosen = [*CUT, *ENTIRE, np.absolute]
    found = trivet.jit(lambda z: [u(z) for u in chosen])(z)
    for u, y in zip(chosen, found, strict=True):
        expected = by_numpy(u, z)
        finite = np.isfinite(expected)
        assert (np.isfinite(y) == finite).all(), name(u)
        assert_same(y[finite] / 4, expected[finite] / 4, floor=0, label=name(u))


def test_complex_functions_of_small_numbers_lose_no_digits():
    z = sample((8,), complex) * 1e-9
    found = trivet.jit(lambda z: (np.expm1(z), np.log1p(z)))(z)
    assert_same(found, (z + z * z / 2, z - z * z / 2), floor=0)


def test_complex_division_squares_no_part():
    a, b = sample((8,), complex, 1), sample((8,), complex, 2)
    cases = [(a * scale, b * scale) for scale in (1e-300, 1e300)] + [(a, b * 0)]
    check(lambda cases: [x / y for x, y in cases], cases, floor=0)


def test_a_real_factor_leaves_a_zero_on_numpys_side_of_a_cut():
    check(lambda x: np.sqrt(x * (4 + 0j)), np.array([-1.0, 1.0]))


def test_exact_roots_and_logarithms_are_exact():
    n = np.arange(23.0)
    f = trivet.jit(lambda a, b, c: (np.log2(a), np.log10(b), np.cbrt(c)))
    assert_same(f(2**n, np.array([float(10**i) for i in range(23)]), n**3), (n, n, n), ulps=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erfc_keeps_its_digits_far_out(dtype):
    x = np.linspace(-3, 9 if dtype is np.float32 else 26, 999, dtype=dtype)
    found, expected = (trivet.jit(scipy.special.erfc, target=t)(x) for t in ("cpu", "reference"))
    assert_same(found, expected, ulps=4, floor=0)


def test_formulas_run_as_stablehlo():
    def f(x, z):
        of_one = [np.cbrt, np.log2, np.log10, scipy.special.erfc]
        return [u(x) for u in of_one], np.arctan2(x, z.real), x**-1.5, abs(z), [u(z) for u in CUT]

    args = sample((5,), low=0.1), sample((5,), complex)
    assert_same(xla.run(trivet.to_stablehlo(trivet.trace(f, *args)), *args), f(*args))


def test_constant_powers_need_no_logarithm():
    exponents = [0, 1, 2, 3, 12, -1, -6, 0.5, -0.5, 1.5, -1.5, 2.0, np.float32(2.5)]
    x = np.array([0, 1e-3, 0.7, 2, -3, np.inf, np.nan])
    check(lambda x: [x**n for n in exponents], x, target="cpu", floor=0)
    program = trivet.trace(lambda x: [x**n for n in exponents], x)
    assert {step.op for step in program.instructions} == {"fixed_power", "sqrt"}


def test_integers_are_compared_exactly():
    numbers = [0, -1, 300, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**70)]
    arrays = [np.array(edges(np.dtype(code)), code) for code in "bBlL"]

    def compare(arrays, weak):
        others = [*numbers, weak, *(x[:, None] for x in arrays)]
        return [(x < y, y <= x, x == y, x != y) for x in arrays for y in others]

    check(compare, arrays, 257)


def test_arithmetic_on_free_sizes_gives_sizes():
    def f(x):
        n = x.shape[0]
        sizes = [n // 2, -(-n // 3), n % 4, np.minimum(n, 4), np.maximum(n - 6, 1), n**2 // n]
        return [x[:size] * n**-1 for size in sizes] if n >= 0 else None

    compiled = trivet.jit(f, free_axes={0: 0}, target="reference")
    for length in (5, 9, 10):
        assert_same(compiled(x := sample((length,))), f(x))
    program = trivet.trace(f, trivet.TensorSpec("x", np.dtype(float), ("n",)))
    assert "bind" not in {step.op for step in program.instructions}


def smooth_operands(ufunc, dtype):
    low, high = (1.2, 2) if ufunc is np.arccosh else (0.2, 0.8)
    xs = [sample((3,), dtype, n, low, high) for n in range(ufunc.nin)]
    return xs if ufunc is not np.ldexp else [xs[0], np.array([1, -2, 0])]


@pytest.mark.parametrize("ufunc", UFUNCS + SPECIAL, ids=name)
def test_derivatives_agree_with_differences_and_vmap_with_a_loop(ufunc):
    for dtype in (float, complex) if ufunc in UFUNCS else (float,):
        xs = smooth_operands(ufunc, dtype)
        if not takes(ufunc, *xs):
            continue
        check_mapped(ufunc, *xs)
        moving, whole = (xs[:1], xs[1:]) if ufunc is np.ldexp else (xs, [])

        def f(*given, fixed=whole):
            y = ufunc(*given, *fixed)
            return [x * 1.0 for x in (y if ufunc.nout > 1 else [y])]

        check_derivatives(f, *moving)


AXES = np.array([2, -2, 2j, -2j, 1 + 1j, -0.5 + 0.5j])


@pytest.mark.parametrize(
    ("f", "points"),
    [
        (lambda x: [x**n for n in (0, 1, 2, 3)], [[0.0, -1.0]]),
        (lambda x, y: [np.logaddexp(x, y), np.logaddexp2(x, y)], [[0.0, 900], [0.0, -900]]),
        (lambda x, y: [np.hypot(x, y), np.arctan2(x, y)], [[0.0, 1, -1, 1], [1.0, 0, 0, 1]]),
        (lambda x: [np.cbrt(x), np.copysign(x, 1), np.nextafter(x, 9)], [[-2.0, 3]]),
        (lambda x: [scipy.special.logit(x), scipy.special.log_expit(x - 0.5)], [[0.5, 0.01]]),
        (lambda z: [abs(z), 1 / z, z**-2, np.sign(z), *(u(z) for u in ENTIRE)], [AXES]),
        (lambda z: [u(z) for u in CUT], [[0.5 + 2j, -2 + 0.5j, -0.5 - 2j, 3 - 1j]]),
        (lambda z: [np.sqrt(z + 1), np.log(z + 1), np.arcsin(z), np.arctan(z), z**2], [[0j]]),
    ],
)
def test_derivatives_hold_where_a_formula_changes(f, points):
    check_derivatives(f, *map(np.array, points))


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (abs, 0.0, 1),
        (abs, 0j, 0),
        (np.sign, 0.0, 0),
        (lambda x: x**1.5, 0.0, 0),
        (lambda x: np.maximum(x, 0), 0.0, 0.5),
        (lambda x: np.fmax(x, np.nan), 1.0, 1),
        (lambda x: np.logaddexp(x, -np.inf), 1.0, 1),
        (lambda x: scipy.special.xlogy(0, x), 0.0, 0),
    ],
)
def test_the_slope_at_a_kink(f, x, slope):
    assert trivet.jit(trivet.grad(f), target="reference")(x) == slope


def test_out_where_and_dtype_are_honoured():
    def f(x):
        y = x * 2
        np.divide(1, x, out=y, where=x > 0)
        return y, np.add(x, 1, dtype=np.float32)

    check(f, sample((6,)))


def test_what_numpy_refuses_is_refused_at_the_users_line():
    with pytest.raises(trivet.InputError, match=r"test_ufuncs.py:\d+, an integer is raised"):
        trivet.trace(lambda x: x**-1, np.arange(3))
    with pytest.raises(trivet.TraceError, match="gamma cannot be traced"):
        trivet.trace(lambda x: scipy.special.gamma(x), np.ones(3))
    with pytest.raises(trivet.TraceError, match=r"test_ufuncs.py:\d+"):
        trivet.trace(lambda x: scipy.special.softmax(x), np.ones(3))
