"""The arena is tight, and values that are alive together never overlap, whatever the sizes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.plan import steps
from trivet.plan.arena import ALIGNMENT, Arena, lay_out
from trivet.plan.schedule import Schedule

A, B = Symbol("a", 1), Symbol("b", 1)
SIZES = [1, 700, 4 * A, 64 * A, 256 * B, 4 * A * B, 4 * A * A, 64 * (A - 9), 128 * (B // 2)]


def laid_out(values, a, b):
    """For values given as (size, first step, last step): each one's bytes, and the arena's."""
    storages = [steps.Storage(steps.Home.SCRATCH, size) for size, _, _ in values]
    sequence = [
        steps.HostCall(
            None, tuple(x for x, value in zip(storages, values, strict=True) if n in value[1:]), ()
        )
        for n in range(max(last for _, _, last in values) + 1)
    ]
    arena, known = lay_out(Schedule(sequence, (), ()), frozenset({A, B})), {A: a, B: b}
    for level, sizes in arena.levels.items():
        known[level] = max(dims.evaluate(size, known) for size in sizes)
    starts = [dims.evaluate(arena.places[x].offset, known) for x in storages]
    ends = [at + dims.evaluate(x.size, known) for at, x in zip(starts, storages, strict=True)]
    return list(map(range, starts, ends)), dims.evaluate(arena.segments[0], known)


@given(
    st.lists(
        st.tuples(st.sampled_from(SIZES), st.integers(0, 9), st.integers(0, 4)),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 300),
    st.integers(1, 300),
)
def test_values_alive_together_never_overlap(drawn, a, b):
    values = [(size, first, first + length) for size, first, length in drawn]
    places, size = laid_out(values, a, b)
    assert all(x.start % ALIGNMENT == 0 and x.start >= 0 and x.stop <= size for x in places)
    for (x, one), (y, other) in itertools.combinations(zip(places, values, strict=True), 2):
        if one[1] <= other[2] and other[1] <= one[2]:
            assert max(x.start, y.start) >= min(x.stop, y.stop)


def test_small_values_share_the_bytes_of_a_large_one():
    values = [(256 * A, 0, 1), (64 * A, 1, 3), (128 * A, 2, 3), (128 * A, 2, 3)]
    assert laid_out(values, 1000, 1)[1] == 320 * 1000


def test_the_formula_spells_each_nested_part_once():
    size = n = dims.Symbol("n", 1)
    for step in range(12):
        size = dims.minimum(size // (n + step), size % 7 + n)
    formula = Arena({}, {}, (size,)).formula
    total, *definitions = formula.rstrip().removesuffix(")").replace(" (where ", "; ").split("; ")
    values = {"n": 1000}
    exec("\n".join(reversed(definitions)), values)
    assert len(formula) < 2000 and eval(total, values) == dims.evaluate(size, {n: 1000})
