"""The elementary functions keep their error bounds, and treat special values as C99 does."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest

from trivet.ir import dtypes
from trivet.kir import elementary, nodes, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.interpreter import apply

SAMPLES = {np.float32: 100_000, np.float64: 1_000}

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@dataclass(frozen=True)
class Case:
    ulps: float
    in_float64: Callable
    in_mpmath: Callable
    busy: tuple[float, float]
    """The range in which the function does most of its changing."""


def logistic(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


CASES = {
    "exp": Case(1, np.exp, mpmath.exp, (-10, 10)),
    "expm1": Case(2, np.expm1, mpmath.expm1, (-2, 2)),
    "log": Case(1, np.log, mpmath.log, (0.25, 3)),
    "log2": Case(1, np.log2, lambda x: mpmath.log(x, 2), (0, 4)),
    "log10": Case(1, np.log10, mpmath.log10, (0, 4)),
    "log1p": Case(1, np.log1p, mpmath.log1p, (-1, 2)),
    "tanh": Case(3, np.tanh, mpmath.tanh, (-2, 2)),
    "logistic": Case(3, logistic, mpmath.sigmoid, (-20, 20)),
    "erf": Case(3.5, np.vectorize(math.erf), mpmath.erf, (-6, 6)),
    "sin": Case(1.5, np.sin, mpmath.sin, (-7, 7)),
    "cos": Case(1.5, np.cos, mpmath.cos, (-7, 7)),
    "atan": Case(2, np.arctan, mpmath.atan, (-3, 3)),
    "tan": Case(3, np.tan, mpmath.tan, (-7, 7)),
    "asin": Case(3, np.arcsin, mpmath.asin, (-1, 1)),
    "acos": Case(3, np.arccos, mpmath.acos, (-1, 1)),
    "sinh": Case(3, np.sinh, mpmath.sinh, (-3, 3)),
    "cosh": Case(3, np.cosh, mpmath.cosh, (-3, 3)),
    "asinh": Case(2, np.arcsinh, mpmath.asinh, (-3, 3)),
    "acosh": Case(2.5, np.arccosh, mpmath.acosh, (1, 3)),
    "atanh": Case(2, np.arctanh, mpmath.atanh, (-1, 1)),
}
POWER = Case(1, np.power, mpmath.power, (0.5, 2))


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def ulp_errors(name, *operands):
    """Each result's error in units of the last place. A wrong NaN or infinity is infinitely off."""
    case, info = CASES.get(name, POWER), np.finfo(operands[0].dtype)
    actual = apply(getattr(elementary, name), *operands)
    assert actual.dtype == info.dtype
    expected = case.in_float64(*(x.astype(np.float64) for x in operands))
    exponent = np.frexp(np.maximum(abs(expected), info.tiny))[1]
    ulp = np.ldexp(1.0, exponent - 1 - info.nmant)
    errors = abs(actual - expected) / ulp
    if info.dtype == np.float64:
        with mpmath.workprec(120):
            for i in np.flatnonzero(np.isfinite([errors, *operands]).all(axis=0) & (expected != 0)):
                exact = case.in_mpmath(*(mpmath.mpf(x[i]) for x in operands))
                errors[i] = abs(exact - actual[i]) / ulp[i]
    both_nan = np.isnan(actual) & np.isnan(expected)
    both_infinite = np.isinf(actual) & (actual == expected.astype(info.dtype))
    return np.where(both_nan | both_infinite, 0, np.where(np.isnan(errors), np.inf, errors))


def arguments(name, dtype, count, seed=0):
    """A quarter each: the busy range, the range of exp, sizes around 1, and any bits at all."""
    rng, info, count = np.random.default_rng(seed), np.finfo(dtype), count // 4
    reach = -1.01 * math.log(info.smallest_subnormal)
    parts = [
        rng.uniform(*CASES.get(name, POWER).busy, count),
        rng.uniform(-reach, reach, count),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 6, count),
        np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype),
    ]
    return np.concatenate(parts, dtype=dtype)


def power_arguments(dtype, count, seed=0):
    """Pairs whose results spread over the whole range, where errors in the logarithm show most."""
    x = abs(arguments("power", dtype, count, seed))
    reach = -1.01 * math.log(np.finfo(dtype).smallest_subnormal)
    logarithm = np.random.default_rng(seed + 1).uniform(-reach, reach, x.size)
    return x, (logarithm / np.log(x)).astype(dtype)


def neighbours(value, dtype, count):
    """The `count` floats on each side of a value."""
    bits = np.array(value, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits + np.arange(-count, count + 1, dtype=bits.dtype)).view(dtype)


def edges(dtype):
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny, 0.5, 1 - info.eps / 2, 1, 1 + info.eps, 2]
    positive += [2.5, 3, 1 / info.eps + 1, 2 / info.eps, info.max, np.inf, np.nan]
    return np.array(positive + [-x for x in positive], dtype)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[number]), np.signbit(expected[number]))


@each_float
@pytest.mark.parametrize("name", CASES)
def test_error_is_within_its_bound(name, dtype):
    info = np.finfo(dtype)
    limits = np.log([info.max, info.tiny, info.smallest_subnormal])
    x = [arguments(name, dtype, SAMPLES[dtype]), edges(dtype)]
    x += [neighbours(limit, dtype, 8) for limit in (*limits, limits[-1] - math.log(2), 1, -1)]
    assert ulp_errors(name, np.concatenate(x)).max() <= CASES[name].ulps


@each_float
def test_error_of_power_is_within_its_bound(dtype):
    assert ulp_errors("power", *power_arguments(dtype, SAMPLES[dtype])).max() <= POWER.ulps


@each_float
@pytest.mark.parametrize("name", CASES)
def test_zeros_infinities_and_nan_give_exact_results(name, dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan])
    expected = CASES[name].in_float64(x).astype(dtype)
    assert_same_bits(apply(getattr(elementary, name), x.astype(dtype)), expected)


@each_float
@pytest.mark.parametrize("name", [*CASES, "flushed_exp"])
def test_nan_gives_nan_whatever_its_payload(name, dtype):
    unsigned = f"u{np.dtype(dtype).itemsize}"
    payloads = (1 << np.arange(np.finfo(dtype).nmant)).astype(unsigned)
    nans = (np.array([[np.inf], [-np.inf]], dtype).view(unsigned) | payloads).view(dtype)
    assert np.isnan(apply(getattr(elementary, name), nans)).all()


@each_float
def test_power_treats_every_pair_of_edges_as_c99_does(dtype):
    x, y = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    actual, expected = apply(elementary.power, x, y), np.power(x, y, dtype=np.float64).astype(dtype)
    special = (expected == 0) | ~np.isfinite(expected) | (abs(x) == 1) | (y == 0)
    assert_same_bits(actual[special], expected[special])
    assert ulp_errors("power", x, y).max() <= POWER.ulps


@each_float
def test_power_is_exact_where_the_result_is_representable(dtype):
    info = np.finfo(dtype)
    pairs = itertools.product(range(-100, 101), range(info.nmant + 1))
    cases = [(x, y, x**y) for x, y in pairs if abs(x**y) < 2 ** (info.nmant + 1)]
    cases += [(x * x, 0.5, x) for x in range(200)]
    cases += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp, 3)]
    x, y, expected = np.array(cases, dtype).T
    np.testing.assert_array_equal(apply(elementary.power, x, y), expected)


@each_float
@pytest.mark.parametrize("name", ["erf", "tanh"])
def test_saturating_functions_reach_one_and_stay_there(name, dtype):
    x = np.linspace(2, 30, SAMPLES[dtype], dtype=dtype)
    y = apply(getattr(elementary, name), x)
    assert y.max() == 1
    assert (y[x > {"erf": 6, "tanh": 20}[name]] == 1).all()
    assert_same_bits(apply(getattr(elementary, name), -x), -y)


@each_float
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_accurate_beside_multiples_of_half_pi(name, dtype):
    info, x = np.finfo(dtype), []
    with mpmath.workprec(2 * info.maxexp):
        # In each binade, continued fractions give a significand that nearly hits a multiple.
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, (previous, digits) = mpmath.ldexp(2 / mpmath.pi, exponent) % 1, (0, 1)
            while (following := int(1 / rest) * digits + previous) < 2 ** (info.nmant + 1):
                rest, previous, digits = 1 / rest % 1, digits, following
            x.append(math.ldexp(digits, exponent))
    assert ulp_errors(name, np.array(x, dtype)).max() <= CASES[name].ulps


def softmax_arguments(dtype):
    info, count = np.finfo(dtype), SAMPLES[dtype]
    boundary = neighbours(math.log(info.tiny), dtype, count // 2)
    return -abs(np.concatenate([arguments("exp", dtype, count), boundary, edges(dtype)]))


@each_float
def test_flushed_exp_is_exp_without_subnormals(dtype):
    x = np.append(softmax_arguments(dtype), dtype(0))
    expected = apply(elementary.exp, x)
    expected = np.where(expected < np.finfo(dtype).tiny, 0, expected)
    assert_same_bits(apply(elementary.flushed_exp, x), expected)


@each_float
def test_flushed_exp_makes_no_subnormal_on_the_way(dtype, monkeypatch):
    x, tiny, evaluate = softmax_arguments(dtype), np.finfo(dtype).tiny, semantics.evaluate

    def checked(op, operands, result_dtype):
        result = evaluate(op, operands, result_dtype)
        assert not (result_dtype.is_float and ((result != 0) & (abs(result) < tiny)).any()), op
        return result

    monkeypatch.setattr(semantics, "evaluate", checked)
    apply(elementary.flushed_exp, x[x <= -tiny])


@pytest.mark.parametrize("dtype", [dtypes.f32, dtypes.f64], ids=str)
@pytest.mark.parametrize("name", [*CASES, "power", "flushed_exp"])
def test_functions_have_no_loop_and_work_on_vectors(name, dtype):
    k, vector = KernelBuilder(name), nodes.Type(dtype, 8)
    operands = [k.fresh(vector) for _ in range(2 if name == "power" else 1)]
    assert getattr(elementary, name)(k, *operands).type == vector
    branching = (nodes.If, nodes.Assign, nodes.Read) if name in ("sin", "cos", "tan") else ()
    for statement in nodes.walk(k.statements()):
        assert isinstance(statement, (nodes.Let, *branching))
        if isinstance(statement, nodes.Let) and statement.op in semantics.OPS:
            (type,) = {operand.type for operand in statement.operands}
            assert type.dtype in semantics.OPS[statement.op].accepts


@each_float
def test_a_huge_angle_changes_no_other_lane(dtype):
    x = np.random.default_rng(0).uniform(-3e4, 3e4, 500).astype(dtype)
    beside = apply(elementary.sin, np.append(x, dtype(1e30)))
    assert_same_bits(beside[:-1], apply(elementary.sin, x))
