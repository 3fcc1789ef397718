"""np.linalg gives NumPy's results and has derivatives, and the plan says that LAPACK runs it."""

import json

import numpy as np
import pytest
from numpy import linalg as la
from support.tracing import assert_same, check, check_derivatives, check_mapped, sample

import trivet

SQUARE, TALL, WIDE = (2, 3, 3), (2, 5, 3), (2, 2, 4)


def adjoint(a):
    return a.mT.conj()


def definite(a):
    """In either triangle, though the two differ."""
    return a + 9 * np.eye(a.shape[-1], dtype=a.dtype)


def eigenspaces(a, side):
    values, vectors = la.eigh(a, side)
    return values, vectors[..., :1] @ adjoint(vectors[..., :1])


def singular_spaces(a, **options):
    """All of the factors that does not depend on a choice of phases or of a basis."""
    u, s, vh = la.svd(a, **options)
    count = s.shape[-1]
    more_u, more_v = u[..., count:], vh[..., count:, :]
    return s, u[..., :1] @ vh[..., :1, :], more_u @ adjoint(more_u), adjoint(more_v) @ more_v


def completed(a):
    q, r = la.qr(a, "complete")
    return q[..., :3], q[..., 3:] @ adjoint(q[..., 3:]), r


SMOOTH = {
    "solve": (la.solve, SQUARE, (2, 3, 2)),
    "solve for a vector": (la.solve, SQUARE, (3,)),
    "solve with one matrix": (la.solve, (3, 3), (2, 3, 4)),
    "solve broadcasts": (la.solve, (2, 1, 3, 3), (2, 3, 1)),
    "inv": (la.inv, SQUARE),
    "det": (la.det, SQUARE),
    "slogdet": (la.slogdet, SQUARE),
    "cholesky": (lambda a: la.cholesky(definite(a)), SQUARE),
    "upper cholesky": (lambda a: la.cholesky(definite(a), upper=True), SQUARE),
    "qr": (la.qr, SQUARE),
    "tall qr": (la.qr, TALL),
    "wide qr": (la.qr, WIDE),
    "complete qr": (completed, TALL),
    "r": (lambda a: la.qr(a, "r"), TALL),
    "eigh": (lambda a: eigenspaces(a, "L"), SQUARE),
    "upper eigh": (lambda a: eigenspaces(a, "U"), SQUARE),
    "eigvalsh": (la.eigvalsh, SQUARE),
    "svd": (singular_spaces, SQUARE),
    "tall svd": (singular_spaces, TALL),
    "wide svd": (singular_spaces, WIDE),
    "thin svd": (lambda a: singular_spaces(a, full_matrices=False), TALL),
    "svdvals": (la.svdvals, WIDE),
    "tall pinv": (la.pinv, TALL),
    "wide pinv": (la.pinv, WIDE),
    "lstsq": (lambda a, b: la.lstsq(a, b)[:2], (5, 3), (5,)),
    "matrix_power": (lambda a: [la.matrix_power(a / 3, n) for n in (-1, 0, 5)], SQUARE),
    "norms": (lambda a: [la.norm(a, p, (2, 1)) for p in (None, "nuc", -2, 1, np.inf)], TALL),
    "vector norms": (lambda a: [la.norm(a, p, 1, True) for p in (2, 1, 3, -np.inf)], WIDE),
    "cond": (lambda a: [la.cond(a), la.cond(a, 1)], SQUARE),
}
OTHERS = {
    "factors": (lambda a: (la.svd(a), la.eigh(a[:, :3]), la.qr(a, "complete")), TALL),
    "lstsq": (lambda a, b: (la.lstsq(a, b), la.lstsq(a.T, b[:3], 0.5)), (5, 3), (5, 2)),
    "ranks": (lambda a: [la.matrix_rank(x) for x in (a, a[..., [0, 0, 1]], a[0, 0])], TALL),
    "hermitian": (lambda a: la.pinv(a, 0.3, hermitian=True), SQUARE),
    "norms": (lambda a: (la.norm(a), la.vector_norm(a, ord=0), la.matrix_norm(a, ord=2)), TALL),
    "empty": (lambda a: (la.inv(a), la.det(a), la.cholesky(a), la.eigh(a)), (2, 0, 0)),
}


def operands(shapes, dtype):
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["f4", "c16", "i4"])
def test_results_are_numpys(dtype):
    for function, *shapes in (*SMOOTH.values(), *OTHERS.values()):
        check(function, *operands(shapes, dtype), ulps=500)


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_match_finite_differences(name):
    function, *shapes = SMOOTH[name]
    order = 2 if name in ("solve", "det", "cholesky", "qr", "eigh", "svdvals") else 1
    check_derivatives(function, *operands(shapes, "f8"), order=order, tolerance=1e-5)
    check_derivatives(function, *operands(shapes, "c16"), order=1, tolerance=1e-5)


def test_real_vectors_themselves_have_derivatives():
    check_derivatives(lambda a: (la.eigh(a), la.svd(a)), sample((3, 3)), tolerance=1e-5)


def test_a_singular_matrix_has_a_determinant_with_a_gradient():
    gradient = trivet.jit(trivet.grad(la.det), target="reference")
    np.testing.assert_allclose(gradient(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


def test_repeated_values_have_gradients_of_their_own():
    def total(a):
        return la.eigh(a).eigenvalues.sum() + la.svd(a).S.sum()

    assert_same(trivet.jit(trivet.grad(total), target="reference")(np.eye(3)), 2 * np.eye(3))


def test_vmap_makes_one_call():
    def function(a, b):
        return la.solve(a, b), la.qr(a), la.det(a)

    given = operands([SQUARE, (2, 3)], "c16")
    check_mapped(function, *given)
    assert "scan" not in str(trivet.trace(trivet.vmap(function), *given))


def test_gradients_agree_with_jax():
    jax = pytest.importorskip("jax")

    def loss(a, xp=np):
        square = adjoint(a) @ a
        (q, r), (u, s, vh) = xp.linalg.qr(a), xp.linalg.svd(a, full_matrices=False)
        values, vectors = xp.linalg.eigh(square)
        solved = xp.linalg.solve(xp.linalg.cholesky(square), r)
        parts = q, u[:, :1] @ vh[:1] * s, abs(vectors) * values, solved
        return sum((part**3).real.sum() for part in parts)

    a = sample((4, 3), "c16")
    with jax.enable_x64():
        expected = jax.jit(jax.grad(lambda a: loss(a, jax.numpy)))(a)
    np.testing.assert_allclose(trivet.jit(trivet.grad(loss), target="reference")(a), expected)


def test_machine_code_calls_lapack_for_any_size():
    def function(a):
        u, s, _ = la.svd(a)
        return la.solve(a.T @ a, s) @ la.qr(a).R, abs(u[0, 0])

    compiled = trivet.jit(function, free_axes={"a": (0, 1)})
    for shape in [(5, 3), (7, 2), (3, 3)]:
        assert_same(compiled(a := sample(shape)), function(a), ulps=500)
    assert compiled.compilations == 1


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (lambda a: la.solve(a, a), (2, 2), r"test_linalg.py:\d+.*'solve' failed: Singular"),
        (lambda a: la.cholesky(-a), (2, 2), "'cholesky' failed: Matrix is not positive definite"),
        (la.inv, (2, 3), "square"),
        (la.svd, (2,), "two axes"),
    ],
)
def test_a_bad_matrix_gives_an_error_of_both_kinds(function, shape, message):
    with pytest.raises(la.LinAlgError, match=message) as caught:
        trivet.jit(function)(np.ones(shape))
    assert isinstance(caught.value, trivet.InputError)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_the_plan_and_the_fingerprint_promise_nothing(target):
    program = trivet.trace(lambda a: la.solve(a, la.cholesky(a)), np.eye(2))
    first, second = (trivet.load(program, target=target) for _ in range(2))
    plan = first.explain()
    assert "outside the same-bits promise: cholesky, solve" in str(plan)
    assert json.loads(json.dumps(plan.to_dict()))["outside_same_bits"] == ["cholesky", "solve"]
    assert first.fingerprint != second.fingerprint
