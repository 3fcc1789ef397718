"""Holds a traced function to NumPy, its derivatives to finite differences, and vmap to a loop."""

import warnings

import numpy as np

import trivet
from trivet.frontends.trace import dispatch, trees

STEP = 1e-5


def leaves(nest):
    return [np.asarray(leaf) for leaf in trees.flatten(nest)[0]]


def sample(shape, dtype=np.float64, seed=0, low=-3, high=3):
    """Seeded elements. Unsigned ones start at 0."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    real, imaginary = random.uniform(max(low, 0) if dtype.kind == "u" else low, high, (2, *shape))
    kinds = {"b": real > (low + high) / 2, "c": real + 1j * imaginary}
    return np.asarray(kinds.get(dtype.kind, real)).astype(dtype)


def by_numpy(function, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))


def takes(function, *args):
    """Whether NumPy accepts the call."""
    try:
        by_numpy(function, *args)
    except (TypeError, OverflowError, ValueError):
        return False
    return True


def assert_same(found, expected, ulps=8, floor=1.0, label=""):
    """The same dtypes and shapes, and errors within `ulps` of each element or of `floor`."""
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), label
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b, err_msg=label)
            continue
        info = np.finfo(b.dtype)
        share = ulps * float(info.eps)
        least = share * floor + ulps * float(info.smallest_subnormal)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(a, b, rtol=share, atol=least, err_msg=label)


def check(function, *args, target="reference", **tolerance):
    """Against NumPy. The function may give any nest of arrays."""
    found = by_numpy(trivet.jit(function, target=target), *args)
    assert_same(found, by_numpy(function, *args), **tolerance)


def _paired(a, b):
    return sum((x * y).real.sum() for x, y in zip(a, b, strict=True))


def check_derivatives(function, *args, order=2, target="reference", tolerance=1e-6):
    """`jvp` against central differences, and `vjp` against `jvp`, for f64 and complex128."""
    tangents = tuple(sample(x.shape, x.dtype, 10 * order + n, -1, 1) for n, x in enumerate(args))

    def flat(*xs):
        return trees.flatten(function(*xs))[0]

    def pulled(*xs):
        return trivet.vjp(flat, *xs)[1](cotangents)

    def both(*xs):
        return trivet.jvp(flat, xs, tangents)[1], pulled(*xs)

    plain = trivet.jit(flat, target=target)
    after, before = (
        leaves(plain(*(np.asarray(x + h * d) for x, d in zip(args, tangents, strict=True))))
        for h in (STEP, -STEP)
    )
    cotangents = [sample(y.shape, y.dtype, 100 + n, -1, 1) for n, y in enumerate(after)]
    pushed, back = map(leaves, trivet.jit(both, target=target)(*args))
    for change, a, b in zip(pushed, after, before, strict=True):
        assert np.isfinite(change).all()
        np.testing.assert_allclose(change, (a - b) / (2 * STEP), rtol=tolerance, atol=tolerance)
    assert [(d.dtype, d.shape) for d in back] == [(x.dtype, x.shape) for x in args]
    np.testing.assert_allclose(
        _paired(back, tangents), _paired(cotangents, pushed), rtol=1e-9, atol=1e-9, equal_nan=False
    )
    if order > 1:
        check_derivatives(pulled, *args, order=order - 1, target=target, tolerance=tolerance)


def check_mapped(function, *args, target="reference", ulps=8):
    """`vmap` along the first axis of each argument, against a loop."""
    alone = trivet.jit(function, target=target)
    cases = [leaves(alone(*map(np.asarray, case))) for case in zip(*args, strict=True)]
    expected = [np.stack(results) for results in zip(*cases, strict=True)]
    assert_same(trivet.jit(trivet.vmap(function), target=target)(*args), expected, ulps)


def rows_of(*modules):
    """The NumPy functions that these modules implement. Each needs a case."""
    names = {module.__name__ for module in modules}
    return {row for row, made in dispatch.FUNCTIONS.items() if made.__module__ in names}
