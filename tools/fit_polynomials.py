"""Derives the tables of the elementary functions, and writes them as a Python module.

    python tools/fit_polynomials.py > src/trivet/kir/elementary/tables.py

Each fit's largest error before any rounding of its arithmetic goes to stderr.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import mpmath as mp

PRECISION = {"f32": 24, "f64": 53}
SMALLEST_EXPONENT = {"f32": -126, "f64": -1022}
GRID_POINTS = 400
ERF_SQUARINGS = 3
ERF_LIMIT = {"f32": 4.0, "f64": 6.0}
ERFC_PIVOT = 3
ERFC_LIMIT = {"f32": 11.0, "f64": 28.0}
INVERSE_TAU_BITS = 1216

Real = mp.mpf


@dataclass(frozen=True)
class Problem:
    """Minimize the largest `weight * |polynomial - target|` between `low` and `high`."""

    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real
    terms: int


def exp_problem(dtype: str) -> Problem:
    """exp(r) = 1 + r + r^2 P(r), for |r| <= ln(2) / 2."""
    reach = mp.ln2 / 2 * 1.001
    return Problem(
        target=lambda r: (mp.expm1(r) - r) / r**2,
        weight=lambda r: abs(r**2 / mp.expm1(r)),
        low=-reach,
        high=reach,
        terms={"f32": 5, "f64": 11}[dtype],
    )


def atanh_problem(dtype: str) -> Problem:
    """2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), for |s| <= 3 - 2 sqrt(2)."""
    return Problem(
        target=lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        weight=lambda z: z**2 / 2,
        low=Real(0),
        high=(3 - 2 * mp.sqrt(2)) ** 2,
        terms={"f32": 3, "f64": 7}[dtype],
    )


def erf_problem(dtype: str) -> Problem:
    """erfc(x) = (1 - (x + x P(x)) / n)^n, for n = 2^ERF_SQUARINGS and 0 <= x <= ERF_LIMIT."""
    n = Real(2**ERF_SQUARINGS)
    # The floor keeps the fit tight at the limit, where the result must round to exactly 1.
    floor = Real(2) ** (2 - PRECISION[dtype])
    return Problem(
        target=lambda x: n * (1 - mp.erfc(x) ** (1 / n)) / x - 1,
        weight=lambda x: x * (mp.erfc(x) + floor) ** (1 - 1 / n) / mp.erf(x),
        low=Real(0),
        high=Real(ERF_LIMIT[dtype]),
        terms={"f32": 8, "f64": 25}[dtype],
    )


def erfc_problem(dtype: str) -> Problem:
    """erfc(x) = exp(-x^2) (1 + t P(t)) / (1 + 2 x), for t = x / (x + ERFC_PIVOT) and x >= 0."""

    def scaled(t: Real) -> Real:
        x = ERFC_PIVOT * t / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    limit = Real(ERFC_LIMIT[dtype])
    return Problem(
        target=lambda t: (scaled(t) - 1) / t,
        weight=lambda t: t / scaled(t),
        low=Real(0),
        high=limit / (limit + ERFC_PIVOT),
        terms={"f32": 9, "f64": 21}[dtype],
    )


def sin_problem(dtype: str) -> Problem:
    """sin(r) = r + r^3 P(r^2), for |r| <= 1."""
    return _odd_problem(mp.sin, terms={"f32": 4, "f64": 7}[dtype])


def cos_problem(dtype: str) -> Problem:
    """cos(r) = 1 + r^2 P(r^2), for |r| <= 1."""
    return Problem(
        target=lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        weight=lambda z: z / mp.cos(mp.sqrt(z)),
        low=Real(0),
        high=Real(1),
        terms={"f32": 4, "f64": 7}[dtype],
    )


def atan_problem(dtype: str) -> Problem:
    """atan(r) = r + r^3 P(r^2), for |r| <= 1."""
    return _odd_problem(mp.atan, terms={"f32": 8, "f64": 20}[dtype])


def _odd_problem(function: Callable[[Real], Real], terms: int) -> Problem:
    return Problem(
        target=lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        weight=lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        low=Real(0),
        high=Real(1),
        terms=terms,
    )


PROBLEMS = {
    "EXP": exp_problem,
    "ATANH": atanh_problem,
    "ERF": erf_problem,
    "ERFC": erfc_problem,
    "SIN": sin_problem,
    "COS": cos_problem,
    "ATAN": atan_problem,
}
CONSTANTS = {
    "LN2": lambda: mp.ln2,
    "HALF_PI": lambda: mp.pi / 2,
    "TWO_THIRDS": lambda: Real(2) / 3,
}


def fit(problem: Problem, dtype: str) -> tuple[list[float], Real]:
    """The coefficients, lowest first, and their weighted error.

    Each is rounded in turn and the higher ones are fitted again, so that they absorb its rounding.
    """
    middle, radius = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
    grid = [middle - radius * mp.cospi(Real(i + 0.5) / GRID_POINTS) for i in range(GRID_POINTS)]
    targets = [problem.target(x) for x in grid]
    weights = [problem.weight(x) for x in grid]
    coefficients = []
    for terms in range(problem.terms, 0, -1):
        lowest = nearest(remez(grid, targets, weights, terms)[0], dtype)
        coefficients.append(lowest)
        targets = [(target - lowest) / x for x, target in zip(grid, targets, strict=True)]
        weights = [weight * abs(x) for x, weight in zip(grid, weights, strict=True)]
    return coefficients, max(abs(t * w) for t, w in zip(targets, weights, strict=True))


def remez(
    grid: Sequence[Real], targets: Sequence[Real], weights: Sequence[Real], terms: int
) -> list[Real]:
    """The polynomial with the least weighted error on the grid, by Remez's exchange."""
    reference = [(2 * i + 1) * len(grid) // (2 * terms + 2) for i in range(terms + 1)]
    for _ in range(50):
        rows = [
            [grid[i] ** power for power in range(terms)] + [(-1) ** place / weights[i]]
            for place, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [targets[i] for i in reference])
        errors = [
            weight * (horner(coefficients, x) - target)
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        if max(map(abs, errors)) <= abs(level) * 1.001:
            return coefficients
        reference = alternating_peaks(errors, terms + 1)
    raise ArithmeticError(f"the fit of {terms} terms does not converge")


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    """Where `count` peaks of alternating sign lie, the largest among them."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        sizes = [abs(errors[i]) for i in peaks]
        least = sizes.index(min(sizes))
        if 0 < least < len(peaks) - 1 and len(peaks) > count + 1:
            # An inner peak leaves with its smaller neighbour, so that the rest still alternate.
            first = least - 1 if sizes[least - 1] < sizes[least + 1] else least
            del peaks[first : first + 2]
        else:
            del peaks[0 if sizes[0] < sizes[-1] else -1]
    return peaks


def horner(coefficients: Sequence[Real], x: Real) -> Real:
    total = Real(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def nearest(value: Real, dtype: str) -> float:
    with mp.workprec(PRECISION[dtype]):
        return float(+value)


def module_lines() -> Iterator[str]:
    yield '"""The constants of the elementary functions, written by `tools/fit_polynomials.py`.\n'
    yield "Each is exact in its type. A polynomial P lists its lowest coefficient first."
    yield '"""\n'
    yield "from trivet.ir.dtypes import f32, f64\n"
    yield "# A high part, and the low part that it leaves."
    for name, constant in CONSTANTS.items():
        yield f"{name} = {{"
        for dtype in PRECISION:
            high = nearest(constant(), dtype)
            yield f"    {dtype}: {(high, nearest(constant() - high, dtype))},"
        yield "}"
    yield "# What those two leave."
    yield "HALF_PI_REST = {"
    for dtype in PRECISION:
        rest = mp.pi / 2 - nearest(mp.pi / 2, dtype)
        yield f"    {dtype}: {nearest(rest - nearest(rest, dtype), dtype)!r},"
    yield "}"

    yield "\n# The least float whose exponential is normal."
    yield "LOG_SMALLEST_NORMAL = {"
    for dtype, precision in PRECISION.items():
        least = mp.fmul(SMALLEST_EXPONENT[dtype], +mp.ln2, prec=precision, rounding="c")
        yield f"    {dtype}: {float(least)!r},"
    yield "}"

    yield f"\nERF_SQUARINGS = {ERF_SQUARINGS}"
    yield f"ERF_LIMIT = {{f32: {ERF_LIMIT['f32']}, f64: {ERF_LIMIT['f64']}}}"
    yield f"ERFC_PIVOT = {ERFC_PIVOT}"
    yield f"ERFC_LIMIT = {{f32: {ERFC_LIMIT['f32']}, f64: {ERFC_LIMIT['f64']}}}"
    for name, problem in PROBLEMS.items():
        yield f"\n# {problem.__doc__}"
        yield f"{name} = {{"
        for dtype, precision in PRECISION.items():
            coefficients, error = fit(problem(dtype), dtype)
            units = float(error * 2**precision)
            print(f"{name} {dtype}: {units:.2g} / 2^{precision}", file=sys.stderr)
            yield f"    {dtype}: ("
            yield from (f"        {coefficient!r}," for coefficient in coefficients)
            yield "    ),"
        yield "}"

    with mp.workprec(INVERSE_TAU_BITS + 64):
        digits = f"{int(2**INVERSE_TAU_BITS / (2 * mp.pi)):0{INVERSE_TAU_BITS // 4}x}"
    yield "\n# 1 / (2 pi), in fixed point with this many bits."
    yield f"INVERSE_TAU_BITS = {INVERSE_TAU_BITS}"
    yield "INVERSE_TAU = int("
    lines = (f'    "{digits[start : start + 76]}"' for start in range(0, len(digits), 76))
    yield "\n".join(lines) + ",\n    16,\n)"


if __name__ == "__main__":
    mp.mp.prec = 300
    print("\n".join(module_lines()))
