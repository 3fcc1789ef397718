"""Arithmetic on dims agrees with arithmetic on ints, and what it proves is true."""

import itertools
import math
import operator
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trivet.ir import dims, indices
from trivet.ir.dims import Symbol
from trivet.runtime.compiling import compiling

A, B, C = Symbol("a", 1), Symbol("b", 0, 5), Symbol("c", -3, 3)
INDEX = Symbol("i", 0, A - 1)
POINTS = [
    {A: a, B: b, C: c, INDEX: i}
    for a, b, c in itertools.product((1, 2, 7), (0, 1, 5), (-3, 0, 2))
    for i in {0, a - 1}
]
OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul)),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.floor_div, lambda a, b: a // max(b, 1)),
    (dims.modulo, lambda a, b: a % max(b, 1)),
]


def leaf(dim):
    return dim, [dims.evaluate(dim, point) for point in POINTS]


def combined(operation, left, right):
    """A dim, and its true value at each point. That is unknown after a division by less than 1."""
    on_dims, on_ints = operation
    divides = on_dims in (dims.floor_div, dims.modulo) and not isinstance(right[0], int)
    values = [
        None if a is None or b is None or (divides and b < 1) else on_ints(a, b)
        for a, b in zip(left[1], right[1], strict=True)
    ]
    return on_dims(left[0], right[0]), values


expressions = st.recursive(
    (st.sampled_from([A, B, C, INDEX]) | st.integers(-4, 12)).map(leaf),
    lambda inner: st.builds(combined, st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)


@given(expressions)
def test_simplifying_keeps_the_value_and_bounds_hold_it(expression):
    dim, values = expression
    low, high = dims.bounds(dim)
    for point, value in zip(POINTS, values, strict=True):
        assert low <= dims.evaluate(dim, point) <= high
        assert dims.substitute(dim, point) == dims.evaluate(dim, point)
        assert value in (None, dims.evaluate(dim, point))


@given(expressions, expressions)
def test_what_at_most_proves_is_true(a, b):
    if dims.at_most(a[0], b[0]):
        assert all(dims.evaluate(b[0] - a[0], point) >= 0 for point in POINTS)


@given(expressions, expressions, expressions)
def test_equal_polynomials_have_one_form(a, b, c):
    a, b, c = a[0], b[0], c[0]
    assert {a * (b + c), c * a + b * a} == {(c + b) * a}
    assert a + b - a == b


@given(expressions)
def test_a_pickled_dim_comes_back_as_the_same_one(expression):
    assert pickle.loads(pickle.dumps(expression[0])) == expression[0]


def test_symbols_are_one_only_if_their_names_and_bounds_are():
    assert Symbol("b", high=5) is B
    assert len({B, Symbol("b"), Symbol("b", 1, 5), Symbol("c", 0, 5)}) == 4


def test_dims_that_nothing_uses_are_freed_however_deeply_they_nest():
    with compiling():
        dim = Symbol("unused")
        innermost = weakref.ref(dim)
        for n in range(2, 9):
            dim = (dim * A + 1) % n
        del dim
    assert innermost() is None


def test_a_shared_operand_is_visited_once():
    dim, value = A, 1000
    for _ in range(40):
        dim, value = dims.maximum(dim // 3, dim % 777), max(value // 3, value % 777)
    assert dims.evaluate(dim, {A: 1000}) == dims.substitute(dim, {A: 1000}) == value


def test_a_range_that_may_be_empty_gives_no_counterexample():
    size = Symbol("size")
    assert dims.within(Symbol("place", 0, size - 1), size)


def test_the_facts_that_kernels_need_are_proved():
    assert dims.within(INDEX * 6 + B, A * 6)
    assert ((INDEX * 6 + B) // 6, (INDEX * 6 + B) % 6) == (INDEX, B)
    assert A // 2 // 3 == A // 6
    assert dims.slope(INDEX * A + B, INDEX) == A
    assert dims.slope(INDEX // 2, INDEX) is None
    with pytest.raises(TypeError, match="not known until"):
        bool(A)


@st.composite
def shapes_of_one_count(draw):
    factors = draw(st.lists(st.sampled_from([1, 2, 3, 4, A, A + 1]), max_size=4))

    def shape(order):
        cuts = sorted(draw(st.lists(st.integers(0, len(order)), max_size=3)))
        return tuple(dims.product(order[i:j]) for i, j in itertools.pairwise([0, *cuts, None]))

    return shape(factors), shape(draw(st.just(factors) | st.permutations(factors)))


@given(shapes_of_one_count(), st.integers(1, 3))
def test_index_arithmetic_agrees_with_numpy(shapes, a):
    before, after = shapes
    axes = indices.coordinates(before)
    moved = indices.reshaped(axes, before, after)
    flat = indices.flatten(moved, after)
    back = indices.unflatten(flat, before)
    old, new = ([dims.evaluate(size, {A: a}) for size in shape] for shape in shapes)
    for position in range(0, math.prod(old), 1 + math.prod(old) // 30):
        index = tuple(map(int, np.unravel_index(position, old)))
        point = {A: a, **dict(zip(axes, index, strict=True))}
        assert dims.evaluate(flat, point) == position
        assert tuple(dims.evaluate(i, point) for i in moved) == np.unravel_index(position, new)
        assert tuple(dims.evaluate(i, point) for i in back) == index
