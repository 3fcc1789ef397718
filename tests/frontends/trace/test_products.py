"""einsum and the other products give NumPy's results, and their derivatives are right."""

import numpy as np
import pytest
from support.tracing import assert_same, check, check_derivatives, sample

import trivet

EQUATIONS = [
    ("ij,jk->ik", (3, 4), (4, 5)),
    ("ij,jk->ki", (3, 4), (4, 5)),
    ("ba,aC", (3, 4), (4, 5)),
    ("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
    ("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
    ("abc,cbd->da", (2, 3, 4), (4, 3, 5)),
    ("bi,bi->b", (3, 4), (3, 4)),
    ("ij,ji", (3, 4), (4, 3)),
    ("i,j", (3,), (4,)),
    (",i", (), (4,)),
    ("ii", (3, 3)),
    ("iji->ji", (3, 2, 3)),
    ("iii,ij->j", (3, 3, 3), (3, 2)),
    ("ijk->kj", (2, 3, 4)),
    ("ij,kl->il", (2, 3), (4, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...,...i->...", (3, 2), (4, 1, 3)),
    ("ij,jk", (3, 1), (4, 5)),
    ("ij,jk", (3, 0), (0, 5)),
    ("ij,jk", (0, 3), (3, 5)),
    ("ij,jk,kl->il", (2, 9), (9, 3), (3, 4)),
    ("i,i,i->", (4,), (4,), (4,)),
    ("ab,bc,cd,de,ef,fa", *[(3, 3)] * 6),
    ("ia, ib, ic -> abc", (4, 2), (4, 3), (4, 2)),
]
PRODUCTS = [
    *((np.matmul, a, b) for a in [(4,), (3, 4), (2, 1, 3, 4)] for b in [(4,), (4, 2), (3, 4, 2)]),
    *((np.dot, a, b) for a in [(), (4,), (2, 3, 4)] for b in [(), (4,), (3, 4, 2)]),
    (np.vdot, (2, 3), (3, 2)),
    (np.inner, (2, 3), (4, 3)),
    (np.outer, (2, 3), (4,)),
    (np.vecdot, (2, 1, 3), (4, 3)),
    (lambda a, b: np.vecdot(a, b, axis=0), (3, 2), (3, 1)),
    (np.tensordot, (2, 3, 4), (3, 4, 5)),
    (lambda a, b: np.tensordot(a, b, ([0, -1], [2, 0])), (2, 3, 4), (4, 3, 2)),
    (lambda a, b: np.tensordot(a, b, (0, 1)), (2, 3), (4, 2)),
    (lambda a, b: np.linalg.multi_dot([a, b, b, a]), (3,), (3, 3)),
    (lambda a, b: np.einsum(a, [7, ..., 2], b, [2, 1]), (3, 2, 4), (4, 5)),
    (lambda a, b: np.einsum(a, [0, 1], b, [1, 2], [2]), (3, 4), (4, 5)),
    (np.kron, (2, 3), (2, 3, 2)),
    (np.kron, (2, 3), (4,)),
    *(
        (lambda a, b, f=f, mode=mode: f(a, b, mode), a, b)
        for f in (np.convolve, np.correlate)
        for mode in ("valid", "same", "full")
        for a, b in [((7,), (4,)), ((2,), (5,)), ((4,), (4,))]
    ),
    *((getattr(np, n), (2, 3, 3), (3,)) for n in ["matvec"] if hasattr(np, n)),
    *((getattr(np, n), (3,), (2, 3, 3)) for n in ["vecmat"] if hasattr(np, n)),
]
CASES = [(lambda *xs, s=s: np.einsum(s, *xs), *shapes) for s, *shapes in EQUATIONS] + PRODUCTS


def arrays(shapes, kinds):
    """Small whole numbers, so that every order of summing gives the same result."""
    rng, made = np.random.default_rng(0), []
    for n, shape in enumerate(shapes):
        dtype = np.dtype(kinds[n % len(kinds)])
        real, imaginary = rng.integers(-2 if dtype.kind != "b" else 0, 2, (2, *shape))
        made.append(np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype))
    return made


@pytest.mark.parametrize("kinds", ["D", "dF", "Ff", "?", "b", "Bl", "e"])
def test_products_give_numpys_results(kinds):
    for n, (function, *shapes) in enumerate(CASES):
        given = arrays(shapes, kinds)
        found = trivet.jit(function, target="reference")(*given)
        np.testing.assert_array_equal(found, function(*given), f"case {n}", strict=True)


def test_products_have_derivatives():
    for function, *shapes in CASES[::3]:
        given = [sample(shape, "Dd"[n % 2], n, -1, 1) for n, shape in enumerate(shapes)]
        check_derivatives(function, *given, order=1)


@pytest.mark.parametrize("dtype", ["c16", "i2", "?"])
def test_machine_code_agrees(dtype):
    def several(a, b):
        chain = np.einsum("bij,kj,kl->lib", a, b, b)
        return chain, np.vdot(a, a), np.convolve(b[0], a[0, :3, 0])

    check(several, *arrays([(2, 5, 19), (7, 19)], [dtype]), target="cpu", ulps=0)


def test_cross_products():
    check(lambda a, b: np.cross(a, b, axisa=0), sample((3, 4)), sample((2, 1, 3), "c16"), ulps=64)


def test_a_chain_is_ordered_and_each_complex_pair_is_one_product():
    given = [np.ones(shape, complex) for shape in [(50, 60), (60, 70), (70,)]]
    program = trivet.trace(lambda *xs: trivet.einsum("ij,jk,k", *xs), *given)
    products = [step for step in program.instructions if step.op == "dot_general"]
    sizes = [np.prod(program.slots[step.output_slots[0]].shape) for step in products]
    assert sizes == [4 * 60, 4 * 50]


def test_rows_have_the_same_bits_in_any_batch():
    def function(x, w):
        return np.einsum("bij,kji->kb", x, w)

    x, w = sample((40, 3, 5), "c8"), sample((6, 5, 3), "c8", 1)
    free = trivet.jit(function, free_axes={"x": 0})
    assert_same(free(x, w)[:, :2], trivet.jit(function)(x[:2], w), ulps=0)
    assert_same(free(x[:7], w), function(x[:7], w), ulps=64)
    assert free.compilations == 1


def test_free_axes_may_be_repeated_and_summed():
    def function(a, v):
        return np.einsum("ii,i", a, v), np.kron(a, v), np.convolve(v, v[:2], "same")

    free = trivet.jit(function, free_axes={"a": (0, 1), "v": 0}, target="reference")
    for n in (2, 5):
        assert_same(free(*(given := arrays([(n, n), (n,)], "d"))), function(*given))


def test_einsum_takes_plain_arrays_and_lists():
    a = sample((3, 3))
    assert_same(trivet.einsum("ij,j,->i", a.T, [1, 2, 3], 2), 2 * a.T @ [1, 2, 3])
    assert_same(trivet.einsum(a, [0, 0]), np.trace(a))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: np.einsum("ij,jk", a, a), "label 'j' is 2 long in operand 1, and 3 long"),
        (lambda a: np.einsum("ii", a[:1]), "repeated label"),
        (lambda a: np.einsum("i", a), "has 1 labels"),
        (lambda a: np.einsum("ij,jk", a), "for 2 operands, not 1"),
        (lambda a: np.einsum("ij->ik", a), "'k' of einsum's output is in no operand"),
        (lambda a: np.einsum("ij->ii", a), "is repeated"),
        (lambda a: np.einsum("i..j", a), "no letter"),
        (lambda a: np.einsum("...j->j", a), "has no '...'"),
        (lambda a: a @ a[:1], r"axis 1 of shape \(2, 3\) does not match axis 0 of shape \(1, 3\)"),
        (lambda a: a @ 2, "needs at least"),
        (lambda a: np.tensordot(a, a, ([0, 1], [0])), "2 axes to pair with 1"),
    ],
)
def test_wrong_products_are_refused_at_their_line(function, message):
    with pytest.raises(trivet.InputError, match=rf"test_products.py:\d+, .*{message}"):
        trivet.jit(function)(np.ones((2, 3)))
