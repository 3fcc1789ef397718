"""Works out sizes from the values of others, which need not settle any one symbol."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction

from trivet.view.sizes import ON_INTS, Size

_Monomial = tuple[int, ...]
"""The numbers of its factors, in order. A factor is a symbol or one of `// % min max`."""
_Polynomial = dict[_Monomial, Fraction]


class Equations:
    """From `n + m = 5` and `k = 3`, it follows that `k*n + k*m` is 15.

    Each equation is a rule that replaces its highest monomial by the lower ones.
    """

    def __init__(self, pairs: Sequence[tuple[int | Size, int]]) -> None:
        self._factors: dict[Size, int] = {}
        self._rules: dict[_Monomial, _Polynomial] = {}
        self._forms: dict[Size, _Polynomial] = {}
        # A later equation may settle a part of an earlier one, so each is looked at twice.
        self.are_possible = all(self._learn(size, value) for size, value in [*pairs, *pairs])

    def value(self, size: int | Size) -> int | None:
        """None if the equations do not settle it."""
        form = self._form(size)
        number = form.get((), Fraction(0))
        return int(number) if form.keys() <= {()} and number.denominator == 1 else None

    def _learn(self, size: int | Size, value: int) -> bool:
        zero = self._reduced([*self._form(size).items(), ((), Fraction(-value))])
        if zero.keys() <= {()}:
            return not zero
        scale = zero.pop(highest := max(zero, key=_order))
        self._rules[highest] = rest = {monomial: -c / scale for monomial, c in zero.items()}
        self._forms.clear()
        return rest.keys() != {()} or rest[()].denominator == 1

    def _form(self, size: int | Size) -> _Polynomial:
        if isinstance(size, int):
            return {(): Fraction(size)} if size else {}
        if size not in self._forms:
            self._forms[size] = self._reduced(self._terms(size))
        return self._forms[size]

    def _terms(self, size: Size) -> Iterable[tuple[_Monomial, Fraction]]:
        if size.op == "+":
            return [term for operand in size.operands for term in self._form(operand).items()]
        if size.op == "*":
            terms: list[tuple[_Monomial, Fraction]] = [((), Fraction(1))]
            for form in map(self._form, size.operands):
                terms = [(a + b, c * d) for a, c in terms for b, d in form.items()]
            return terms
        values = [n for n in map(self.value, size.operands) if n is not None]
        if values and len(values) == len(size.operands):
            return [((), Fraction(ON_INTS[size.op](values)))]
        return [((self._factors.setdefault(size, len(self._factors)),), Fraction(1))]

    def _reduced(self, terms: Iterable[tuple[_Monomial, Fraction]]) -> _Polynomial:
        waiting, sums = list(terms), defaultdict[_Monomial, Fraction](Fraction)
        while waiting:
            monomial, coefficient = waiting.pop()
            factors = Counter(monomial)
            fitting = [highest for highest in self._rules if Counter(highest) <= factors]
            if not fitting:
                sums[tuple(sorted(monomial))] += coefficient
                continue
            highest = min(fitting, key=_order)
            others = tuple((factors - Counter(highest)).elements())
            waiting += [
                (others + lower, coefficient * c) for lower, c in self._rules[highest].items()
            ]
        return {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}


def _order(monomial: _Monomial) -> tuple[int, _Monomial]:
    return len(monomial), monomial
