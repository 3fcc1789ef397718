"""The transforms compose in any order, through branches and loops, as JAX's do."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from support import sweep
from support.oracles import assert_same_bits
from support.tracing import assert_same, check_derivatives, leaves, sample

import trivet


@dataclass(frozen=True)
class Library:
    """Programs are written once, for trivet and for JAX."""

    np: object
    transforms: object
    control: object


OURS = Library(np, trivet, trivet)


@pytest.fixture(scope="module")
def jaxs():
    import jax

    with jax.enable_x64():
        yield Library(jax.numpy, jax, jax.lax)


def reference(function, **options):
    return trivet.jit(function, target="reference", **options)


# Each wrapper takes a function from a vector to a like one, and gives another.


def by_grad(lib, f):
    return lib.transforms.grad(lambda x: lib.np.sin(f(x)).real.sum())


def by_jvp(lib, f):
    return lambda x: sum(lib.transforms.jvp(f, (x,), (lib.np.cos(x),)))


def by_vjp(lib, f):
    return lambda x: lib.transforms.vjp(f, x)[1](x * x)[0]


def by_vmap(lib, f):
    return lambda x: lib.transforms.vmap(f, 1, 1)(lib.np.stack([x, 0.5 - x[::-1]], 1)).mean(1)


def by_jit(lib, f):
    return lib.transforms.jit(f)


def in_cond(lib, f):
    return lambda x: lib.control.cond(x[0].real > 0.1, lambda y: f(y) * x, lambda y: x - y * y, x)


def in_scan(lib, f):
    def scanned(x):
        def turn(carry, element):
            state, count = carry
            return (lib.np.sin(f(state) * element + x), count + 1), state[0] * count

        (last, _), made = lib.control.scan(turn, (x, 1), x, reverse=True)
        return (last + made) / 3

    return scanned


def in_while(lib, f):
    """JAX has no reverse mode for a while, so it gets the same turns by branches."""

    def looped(x):
        turns = (x.real > 0).sum()
        if lib is OURS:
            return trivet.while_loop(
                lambda s: s[0] < turns, lambda s: (s[0] + 1, np.cos(f(s[1])) * x), (0, x)
            )[1]

        def turn(y, n):
            return lib.control.cond(n < turns, lambda: lib.np.cos(f(y)) * x, lambda: y), None

        return lib.control.scan(turn, x, lib.np.arange(3))[0]

    return looped


def in_closure(lib, f):
    """The inner derivative must not see the outer one's change."""
    return lambda x: x * lib.transforms.grad(lambda y: (f(x * y) + x * y).real.sum())(x)


TRANSFORMS = [by_grad, by_jvp, by_vjp, by_vmap, by_jit]
WRAPPERS = [*TRANSFORMS, in_cond, in_scan, in_while, in_closure]


def composed(lib, wrappers):
    def function(x):
        return lib.np.tanh(x * x[::-1] / 2) + x[0] / 3

    for wrapper in wrappers:
        function = wrapper(lib, function)
    return function


def drawn(seed):
    random = np.random.default_rng(seed)
    wrappers = [*random.choice(WRAPPERS, 3), random.choice(TRANSFORMS[:4])]
    return wrappers, sample((3,), complex if seed % 3 == 2 else float, seed, -0.7, 0.7)


@pytest.mark.parametrize("seed", sweep.seeds(3))
def test_a_random_composition_agrees_with_jax(seed, jaxs):
    wrappers, x = drawn(seed)
    by_jax = jaxs.transforms.jit(composed(jaxs, wrappers))
    while not (abs(expected := np.asarray(by_jax(x))) < 1e4).all() and abs(x).max() > 0.01:
        x /= 2  # a complex sine soon overflows
    found = trivet.jit(composed(OURS, wrappers), target="cpu" if seed % 2 else "reference")(x)
    np.testing.assert_allclose(found, expected, 1e-8, 1e-10, equal_nan=False, err_msg=str(wrappers))


@pytest.mark.parametrize(
    "wrappers",
    list(itertools.product(WRAPPERS, WRAPPERS[5:8])),
    ids=lambda pair: f"{pair[0].__name__} {pair[1].__name__}",
)
def test_each_pair_has_the_derivative_of_its_values(wrappers):
    check_derivatives(composed(OURS, wrappers), np.array([0.4, -0.3, 0.6]), order=1)


@pytest.mark.parametrize("control", [in_cond, in_scan, in_while])
def test_third_derivatives_pass_through(control):
    check_derivatives(composed(OURS, [control]), np.array([0.4, -0.3, 0.6]), order=3)


def test_mapped_gradients_through_loops_have_the_bits_of_each_alone():
    function = trivet.jit(composed(OURS, [in_cond, in_while, by_grad]))
    cases = sample((5, 3), low=-0.7, high=0.7)
    assert_same_bits(trivet.vmap(function)(cases), np.stack(list(map(function, cases))))


@pytest.mark.parametrize("control", [in_cond, in_scan, in_while])
def test_a_free_axis_serves_every_size_through(control):
    function = composed(OURS, [control, by_vmap, by_grad])
    free = reference(function, free_axes={0: 0})
    for size in (4, 1, 2):
        x = sample((size,), seed=size, low=-0.7, high=0.7)
        assert_same(free(x), reference(function)(x), 100)


def test_complex_gradients_follow_the_stated_convention():
    z = np.complex128(1 + 2j)
    assert trivet.grad(reference(lambda z: 3 * z.real + 5 * z.imag))(z) == 3 - 5j
    assert trivet.grad(reference(lambda z: z * z * z), holomorphic=True)(z) == 3 * z * z
    assert trivet.vjp(reference(lambda z: z * (2 + 1j)), z)[1](1j) == (1j * (2 + 1j),)
    assert trivet.vjp(reference(lambda x: x * (2 + 1j)), 1.0)[1](1j) == (-1,)


def test_hvp_takes_nests():
    def energy(p):
        return (p["a"] ** 3).sum() * p["b"]

    x, v = {"a": np.array([1.0, 2]), "b": 2.0}, {"b": 1.0, "a": np.array([0.0, 1])}
    assert_same(trivet.hvp(reference(energy), x, v), {"a": np.array([3.0, 36]), "b": 12.0})


def test_a_pullback_can_be_mapped_into_a_jacobian():
    matrix, x = sample((2, 3)), sample((3,))

    def jacobian(x):
        return trivet.vmap(trivet.vjp(lambda x: np.exp(matrix @ x), x)[1])(np.eye(2))[0]

    expected = np.exp(matrix @ x)[:, None] * matrix
    assert_same([jacobian(x), reference(jacobian)(x)], [expected] * 2, 100)


def test_what_is_beside_the_result_is_differentiated_only_from_outside():
    def inner(x):
        gradient, aux = trivet.grad(lambda y: (y * y, {"cube": y**3, "name": "a"}), has_aux=True)(x)
        assert aux["name"] == "a"
        return gradient + aux["cube"]

    assert trivet.value_and_grad(reference(inner))(2.0) == (12, 14)


def test_an_op_with_no_derivative_is_no_obstacle_off_the_path():
    opaque = trivet.Extension("opaque", np.exp)

    def loss(x):
        return x * trivet.stop_gradient(opaque(x)) + np.where(opaque(x) > 0, x, 0), opaque(x)

    assert leaves(trivet.grad(reference(loss), has_aux=True)(np.float64(0))) == [2, 1]
