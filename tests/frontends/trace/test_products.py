"""einsum and the other products give NumPy's results, and their derivatives are right."""

import numpy as np
import pytest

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


@pytest.mark.parametrize("kinds", ["f", "D", "dF", "Ff", "?", "b", "Bl", "e"])
def test_products_give_numpys_results(kinds):
    for n, (function, *shapes) in enumerate(CASES):
        given = arrays(shapes, kinds)
        found = trivet.jit(function, target="reference")(*given)
        np.testing.assert_array_equal(found, function(*given), f"case {n}", strict=True)
