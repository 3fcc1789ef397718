"""Integer expressions over symbols, in canonical form: tensor sizes, kernel indices and bytes.

A `Dim` is an int or a polynomial whose factors are atoms: symbols, and the `// % min max` that
could not be simplified away. Equal forms are one object, so `==` proves equality, and `!=`
proves nothing. Division rounds down, and a divisor below 1 counts as 1, since divisors are sizes.
A symbolic divisor cancels as if it were not 0: `n*x // n` is `x`, whatever `n` turns out to be.
"""

from __future__ import annotations

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import Any, TypeAlias

from trivet.ir.interning import Interned
from trivet.runtime.compiling import remembered

Dim: TypeAlias = "int | Polynomial"
Monomial: TypeAlias = "tuple[Atom, ...]"
Term: TypeAlias = "tuple[Monomial, int]"

_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_PROOF_DEPTH = 6
_PROOF_DEGREE = 6
"""Expanding a product of more factors than this would take too many terms."""
_REACHES = (1 << 20, 36, 0)
"""Dims are sampled where each symbol is this far above its least value, or at its greatest."""


class Polynomial(metaclass=Interned):
    """A sum of terms, highest degree first. Built by arithmetic on symbols, never directly."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.symbols: frozenset[Symbol] = _NO_SYMBOLS
        for monomial, _ in terms:
            for atom in monomial:
                if not (more := atom.symbols) <= self.symbols:
                    self.symbols = self.symbols | more if self.symbols else more

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial, _ in self.terms for atom in monomial}

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return sum_bounds(self.terms, _atom_bounds)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other, 1)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, self, -1)

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divide(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divide(other, self)[1]

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known until the model runs")

    def __reduce__(self) -> tuple[Any, ...]:
        return Polynomial, (self.terms,)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            text += " - " if coefficient < 0 else " + "
            text += "*".join(factors + [atom.as_factor() for atom in monomial])
        return text[3:] if text[1] == "+" else "-" + text[3:]


class Atom(Polynomial):
    """A factor that arithmetic cannot open. As a polynomial, it is 1 times itself."""

    def __init__(self, order: tuple[int, str, int]) -> None:
        self.order = order

    @property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        return (((self,), 1),)

    def as_factor(self) -> str:
        return repr(self)


class Symbol(Atom):
    """A named integer between `low` and `high`, both included. `None` is no bound."""

    def __init__(self, name: str, low: int | None = 0, high: Dim | None = None) -> None:
        super().__init__((0, name, 0))
        self.name, self.low, self.high = name, low, high

    @staticmethod
    def identity(name: str, low: int | None = 0, high: Dim | None = None) -> tuple[object, ...]:
        return name, low, high

    @property
    def symbols(self) -> frozenset[Symbol]:  # type: ignore[override]
        return frozenset((self,))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else max(low, bounds(self.high)[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.low, self.high)

    def __repr__(self) -> str:
        return self.name


class Operation(Atom):
    """One of `// % min max` on two dims."""

    def __init__(self, name: str, left: Dim, right: Dim) -> None:
        super().__init__((1, name, hash((_digest(left), _digest(right)))))
        self.name, self.left, self.right = name, left, right
        self.symbols = symbols(left, right)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return operation_bounds(self.name, bounds(self.left), bounds(self.right))

    def as_factor(self) -> str:
        return repr(self) if self.name in ("min", "max") else f"({self})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self.name, self.left, self.right)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        if self.name in ("min", "max"):
            return f"{self.name}({self.left}, {self.right})"
        left, right = (
            str(x) if isinstance(x, int | Symbol) else f"({x})" for x in (self.left, self.right)
        )
        return f"{left} {self.name} {right}"


def terms(dim: Dim) -> tuple[Term, ...]:
    return (((), dim),) if isinstance(dim, int) else dim.terms


def constant_term(dim: Dim) -> int:
    monomial, coefficient = terms(dim)[-1]
    return 0 if monomial else coefficient


def symbols(*dims: Dim) -> frozenset[Symbol]:
    found = _NO_SYMBOLS
    for dim in dims:
        if not isinstance(dim, int):
            found = found | dim.symbols if found else dim.symbols
    return found


@remembered
def depth(dim: Dim) -> int:
    """How deeply its `// % min max` nest."""
    inner = [] if isinstance(dim, int) else [a for a in dim.atoms if isinstance(a, Operation)]
    return max((1 + max(depth(atom.left), depth(atom.right)) for atom in inner), default=0)


def in_order(found: Iterable[Symbol]) -> list[Symbol]:
    return sorted(found, key=_atom_order)


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and greatest value that `dim` could take."""
    return (dim, dim) if isinstance(dim, int) else dim.bounds


def sum_bounds(
    some: Iterable[Term], of_atom: Callable[[Atom], tuple[float, float]]
) -> tuple[float, float]:
    low: float = 0
    high: float = 0
    for monomial, coefficient in some:
        term: tuple[float, float] = coefficient, coefficient
        for atom in monomial:
            term = _times(term, of_atom(atom))
        low, high = low + term[0], high + term[1]
    return low, high


def operation_bounds(
    name: str, left: tuple[float, float], right: tuple[float, float]
) -> tuple[float, float]:
    (low, high), (least, most) = left, right
    if name in ("min", "max"):
        pick = min if name == "min" else max
        return pick(low, least), pick(high, most)
    least, most = max(least, 1), max(most, 1)
    if name == "%":
        return 0, most - 1
    ends = [_bound_quotient(a, b) for a in (low, high) for b in (least, most)]
    return min(ends), max(ends)


def total(dims: Iterable[Dim]) -> Dim:
    return _collect(term for dim in dims for term in terms(dim))


def from_terms(some: Iterable[Term]) -> Dim:
    """The sum of some of a dim's terms."""
    return _collect(some)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)


def floor_div(a: Dim, b: Dim) -> Dim:
    """Like `a // b`, and defined for a divisor of 0 too."""
    return _divide(a, b)[0]


def modulo(a: Dim, b: Dim) -> Dim:
    return _divide(a, b)[1]


def ceil_div(a: Dim, b: Dim) -> Dim:
    return _divide(a + b - 1, b)[0]


def round_up(a: Dim, multiple: int) -> Dim:
    return ceil_div(a, multiple) * multiple


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else Operation("min", *sorted((a, b), key=_digest))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(b, a):
        return a
    return b if at_most(a, b) else Operation("max", *sorted((a, b), key=_digest))


def is_nonzero(dim: Dim) -> Dim:
    """0 where `dim` is 0, and 1 elsewhere."""
    return minimum(maximum(dim, -dim), 1)


OPERATIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": floor_div,
    "%": modulo,
    "min": minimum,
    "max": maximum,
}


def map_atoms(dim: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    return total(c * product(map(replace, monomial)) for monomial, c in terms(dim))


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """`dim` with some of its symbols replaced."""
    if isinstance(dim, int) or values.keys().isdisjoint(dim.symbols):
        return dim
    changes = frozenset((s, values[s]) for s in dim.symbols if values.get(s, s) != s)
    return _substitute(dim, changes)


@remembered
def _substitute(dim: Dim, changes: frozenset[tuple[Symbol, Dim]]) -> Dim:
    if isinstance(dim, int) or not any(symbol in dim.symbols for symbol, _ in changes):
        return dim
    if isinstance(dim, Symbol):
        return dict(changes)[dim]
    if isinstance(dim, Operation):
        return OPERATIONS[dim.name](_substitute(dim.left, changes), _substitute(dim.right, changes))
    return map_atoms(dim, lambda atom: _substitute(atom, changes))


def evaluate(dim: Dim, values: Mapping[Symbol, int]) -> int:
    """The value of `dim`, given the value of each of its symbols."""
    return _evaluate(dim, values, {})


def _evaluate(dim: Dim, values: Mapping[Symbol, int], known: dict[Operation, int]) -> int:
    """Operations share their operands, so without `known` this could take exponential time."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        return values[dim]
    if isinstance(dim, Operation):
        if dim not in known:
            left, right = _evaluate(dim.left, values, known), _evaluate(dim.right, values, known)
            known[dim] = _ON_INTS[dim.name](left, right)
        return known[dim]
    result = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            term *= _evaluate(atom, values, known)
        result += term
    return result


def slope(dim: Dim, symbol: Symbol) -> Dim | None:
    """How much `dim` grows when `symbol` grows by 1, or None if that depends on `symbol`."""
    found = []
    for monomial, coefficient in terms(dim):
        involved = [atom for atom in monomial if symbol in atom.symbols]
        if involved == [symbol]:
            found.append((tuple(atom for atom in monomial if atom != symbol), coefficient))
        elif involved:
            return None
    return _collect(found)


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` for every value of the symbols. False means only that we found no proof."""
    (low, high), (least, most) = bounds(a), bounds(b)
    if high <= least or low > most:
        return high <= least
    return not _ever_exceeds(a, b) and _never_negative(b - a, _PROOF_DEPTH)


def within(dim: Dim, extent: Dim) -> bool:
    """Whether `0 <= dim < extent` can be proved."""
    return at_most(0, dim) and at_most(dim + 1, extent)


@remembered
def _never_negative(dim: Dim, steps: int) -> bool:
    low, high = bounds(dim)
    if low >= 0 or high < 0 or isinstance(dim, int):
        return low >= 0
    if steps == 0 or _ever_exceeds(0, dim):
        return False
    return any(_never_negative(smaller, steps - 1) for smaller in _lower_bounds(dim))


def _ever_exceeds(a: Dim, b: Dim) -> bool:
    """Most claims are false, and a counterexample is found sooner than a proof is given up."""
    return any(map(operator.gt, _samples(a), _samples(b)))


@remembered
def _samples(dim: Dim) -> tuple[int, ...]:
    """Its value at each of `_REACHES`, up to the first that leaves a symbol no value to take."""
    if isinstance(dim, int):
        return (dim,) * len(_REACHES)
    if isinstance(dim, Operation):
        return tuple(map(_ON_INTS[dim.name], _samples(dim.left), _samples(dim.right)))
    if isinstance(dim, Symbol):
        low = -_REACHES[0] if dim.low is None else dim.low
        highs = _samples(low + _REACHES[0] if dim.high is None else dim.high)
        values = map(min, highs, [low + reach for reach in _REACHES])
        return tuple(itertools.takewhile(lambda value: value >= low, values))
    sums: Iterable[int] = _samples(0)
    for monomial, coefficient in dim.terms:
        term: Iterable[int] = _samples(coefficient)
        for atom in monomial:
            term = map(operator.mul, term, _samples(atom))
        sums = tuple(map(operator.add, sums, term))
    return tuple(sums)


def _lower_bounds(dim: Polynomial) -> Iterator[Dim]:
    """Simpler expressions, any of which proves `dim >= 0` by being so itself."""
    signs_known = all(atom.bounds[0] >= 0 for atom in dim.atoms)
    raised = {a for a in dim.atoms if isinstance(a, Symbol) and a.low is not None and a.low > 0}
    if (
        signs_known and raised and len(dim.terms[0][0]) <= _PROOF_DEGREE
    ):  # counting each symbol from its least value shows b*s - s >= 0
        yield map_atoms(dim, lambda a: Symbol(f"{a}'") + int(a.bounds[0]) if a in raised else a)
    for monomial, coefficient in dim.terms:
        for position, atom in enumerate(monomial):
            others = monomial[:position] + monomial[position + 1 :]
            limits = _ceilings(atom) if coefficient < 0 else _floors(atom)
            if limits and all(other.bounds[0] >= 0 for other in others):
                factor = coefficient * product(others)
                yield from (dim + factor * (limit - atom) for limit in limits)
                return


def _ceilings(atom: Atom) -> list[Dim]:
    if isinstance(atom, Symbol):
        return [atom.high] if isinstance(atom.high, Polynomial) else []
    assert isinstance(atom, Operation)
    if atom.name == "%" and bounds(atom.right)[0] >= 1:
        return [atom.right - 1]
    return [atom.left, atom.right] if atom.name == "min" else []


def _floors(atom: Atom) -> list[Dim]:
    return [atom.left, atom.right] if isinstance(atom, Operation) and atom.name == "max" else []


@remembered
def _divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """`a // b` and `a % b`, with as little as possible left inside a division."""
    if isinstance(b, int) and (b <= 1 or isinstance(a, int)):
        return (a, 0) if b <= 1 or not isinstance(a, int) else divmod(a, b)
    quotient, rest = _long_division(a, b)
    if rest == 0 or within(rest, b):
        return quotient, rest
    if len(terms(b)) > 1:
        return Operation("//", a, b), Operation("%", a, b)
    for factor in _common_factors(rest, b):
        high, low = _long_division(rest, factor)
        if low == 0 or within(low, factor):  # (f*high + low) // (f*c) is high // c
            above, below = _divide(high, _long_division(b, factor)[0])
            return quotient + above, below * factor + low
    remainder = Operation("%", rest, b)
    (head, coefficient), *tail = terms(rest)
    inner = head[0] if len(head) == 1 and coefficient == 1 else None
    plain = isinstance(b, int) and not any(monomial for monomial, _ in tail)
    if plain and isinstance(inner, Operation) and inner.name == "//" and not symbols(inner.right):
        merged = inner.left + (rest - inner) * inner.right  # (x//c + d) // b is (x + c*d) // (c*b)
        return quotient + floor_div(merged, inner.right * b), remainder
    return quotient + Operation("//", rest, b), remainder


@remembered
def _add(a: Dim, b: Dim, scale: int) -> Dim:
    """`a + scale*b`."""
    if not isinstance(b, int):
        return _collect([*terms(a), *[(monomial, scale * c) for monomial, c in b.terms]])
    *head, (monomial, last) = terms(a)  # a constant term is always the last
    if monomial:
        return Polynomial((*terms(a), ((), scale * b)))
    last += scale * b
    return _canonical([*head, ((), last)] if last else head)


@remembered
def _multiply(a: Polynomial, b: Dim) -> Dim:
    if isinstance(b, int):
        return _canonical([(monomial, c * b) for monomial, c in a.terms if b])
    return _collect(
        (tuple(sorted(left + right, key=_atom_order)), c * d)
        for left, c in a.terms
        for right, d in b.terms
    )


def _long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Some `(q, r)` with `a == q*b + r`, in which `q` takes every term that `b` divides."""
    leading, scale = terms(b)[0]
    quotient: Dim = 0
    while True:
        for monomial, coefficient in terms(a):
            left = _without(monomial, leading)
            whole = coefficient // scale
            if left is not None and whole and (coefficient % scale == 0 or not monomial):
                part = _collect([(left, whole)])
                quotient, a = quotient + part, a - part * b
                break
        else:
            return quotient, a


def _common_factors(a: Dim, b: Dim) -> list[Dim]:
    ((divisor, scale),) = terms(b)
    found = {
        (tuple(atom for atom in dict.fromkeys(divisor) if atom in monomial), math.gcd(c, scale))
        for monomial, c in terms(a)
    }
    ranked = sorted(found, key=lambda term: (_monomial_order(term[0]), -term[1]))
    return [factor for term in ranked if (factor := _collect([term])) not in (1, b)]


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _collect(parts: Iterable[Term]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    return _canonical([(m, sums[m]) for m in sorted(sums, key=_monomial_order) if sums[m]])


def _canonical(kept: list[Term]) -> Dim:
    """The dim with these terms, which are distinct, nonzero and in order."""
    if len(kept) > 1:
        return Polynomial(tuple(kept))
    if not kept:
        return 0
    monomial, coefficient = kept[0]
    if not monomial:
        return coefficient
    return monomial[0] if len(monomial) == 1 and coefficient == 1 else Polynomial(tuple(kept))


@remembered
def _monomial_order(monomial: Monomial) -> tuple[int, list[tuple[int, str, int]]]:
    return -len(monomial), [atom.order for atom in monomial]


@remembered
def _digest(dim: Dim) -> int:
    """A hash that is the same in every process, so that canonical order is too."""
    return zlib.crc32(repr([([atom.order for atom in m], c) for m, c in terms(dim)]).encode())


def _times(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if a[0] >= 0 and b[0] >= 0 and a[1] and b[1]:
        return a[0] * b[0], a[1] * b[1]
    ends = [x * y if x and y else 0 for x in a for y in b]
    return min(ends), max(ends)


def _bound_quotient(a: float, b: float) -> float:
    if a in (math.inf, -math.inf):
        return a
    return -(a < 0) if b == math.inf else a // b


_atom_bounds = operator.attrgetter("bounds")
_atom_order = operator.attrgetter("order")
_ON_INTS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: a // max(b, 1),
    "%": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
}
