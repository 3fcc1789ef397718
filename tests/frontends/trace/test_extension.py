"""A user's op runs, differentiates and maps by its own rules, and its faults are clear errors."""

import numpy as np
import pytest
from support.tracing import assert_same, check, check_derivatives, check_mapped, sample

import trivet

cube = trivet.Extension(
    "cube", lambda x: x**3, derivative=lambda xs, _, ds: 3 * xs[0] * xs[0] * ds[0]
)
running = trivet.Extension(
    "running",
    lambda x, scale: scale * np.cumsum(x),
    derivative=lambda _, __, ds, scale: running(*ds, scale=scale),
    transpose=lambda _, d, __, scale: running(d[::-1], scale=scale)[::-1],
)
polar = trivet.Extension(
    "polar",
    lambda z, by: {"size": abs(z), "turned": z * by},
    types=lambda z, by: {"turned": z, "size": z.real},
    derivative=lambda xs, y, ds: {
        "size": (xs[0].conj() * ds[0]).real / y["size"],
        "turned": ds[0] * xs[1] + xs[0] * ds[1],
    },
)
softplus = trivet.Extension("softplus", lowering=lambda x: np.log1p(np.exp(x)))
straight = trivet.Extension("straight", lowering=np.round, derivative=lambda _, __, ds: ds[0])
bounded = trivet.Extension(
    "bounded",
    lowering=lambda x: x,
    derivative=lambda _, __, ds: bounded(*ds),
    transpose=lambda _, d, __: d / np.maximum(np.linalg.norm(d), 1),
)


def reference(function):
    return trivet.jit(function, target="reference")


def everything(x, z):
    parts = polar(z, x)
    return cube(z), softplus(x), running(z * x, scale=1 + 2j), parts["size"], parts["turned"]


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_traced_calls_give_what_plain_ones_do(target):
    check(everything, sample((4,), "f4"), sample((4,), "c8", 1), target=target)


def test_rules_give_derivatives_of_any_order():
    check_derivatives(everything, sample((3,)), sample((3,), "c16", 1))


def test_vmap_composes_with_the_rules():
    x, z = sample((2, 3)), sample((2, 3), "c16", 1)
    check_mapped(everything, x, z)
    check_derivatives(trivet.vmap(everything), x, z, order=1)


def test_a_rule_wins_over_the_lowering_even_under_vmap():
    x = np.array([[[3.0, 4.0], [0.3, 0.4]]])

    def loss(y):
        return (trivet.vmap(trivet.vmap(lambda row: bounded(straight(row))))(y) * x).sum()

    assert_same(reference(trivet.grad(loss))(x), np.array([[[0.6, 0.8], [0.3, 0.4]]]))


@pytest.mark.parametrize(("batches", "shapes"), [(True, [(2, 3)]), (False, [(3,), (3,)])])
def test_vmap_loops_unless_batches_are_taken(batches, shapes):
    seen = []
    op = trivet.Extension("op", lambda x, y: seen.append(y) or x + y, batches=batches)
    x, y = sample((2, 3)), sample((3,))
    assert_same(trivet.vmap(op, (0, None))(x, y), x + y)
    assert [kept.shape for kept in seen] == shapes
    assert all(kept.flags.owndata for kept in seen)


def test_types_may_use_free_axes():
    doubled = trivet.Extension(
        "doubled",
        lambda x: (np.tile(x, 2), np.int32(len(x))),
        types=lambda x: (np.empty_like(x, shape=2 * x.shape[0]), np.empty((), np.int32)),
    )
    compiled = trivet.jit(lambda x: doubled(x), free_axes={"x": 0})
    for n in (2, 5):
        assert_same(compiled(x := sample((n,))), doubled(x))
    assert compiled.compilations == 1


def test_namesakes_and_equal_options_are_told_apart():
    for factor in (2.0, 3.0):
        op = trivet.Extension("scaled", lambda x, factor=factor: x * factor)
        assert_same(trivet.vmap(op)(np.ones(2)), np.full(2, factor))
    op = trivet.Extension("signed", lambda x, like: np.copysign(x, like))
    assert reference(lambda x: [op(x, like=0.0), op(x, like=-0.0)])(np.float32(1)) == [1, -1]


def test_a_python_number_takes_the_dtype_that_it_meets():
    for role in ("evaluate", "lowering"):
        op = trivet.Extension("times", **{role: np.multiply})
        check(lambda x, op=op: op(x, 0.5), sample((3,), "f4"))


def test_a_program_shows_it_with_its_options_and_lowering():
    program = trivet.trace(lambda x: running(softplus(x), scale=2.0), np.ones(3))
    first, second = (step.attributes for step in program.instructions if step.op == "extension")
    assert (first["name"], first["lowering"].instructions[0].op) == ("softplus", "exponential")
    assert dict(second) == {"name": "running", "options": (("scale", 2.0),), "lowering": None}
    assert trivet.load(program).explain().outside_same_bits == ("running",)


def test_a_lowering_keeps_the_promise():
    program = trivet.trace(softplus, np.ones(3))
    first, second = (trivet.load(program, target="reference") for _ in range(2))
    assert first.fingerprint == second.fingerprint
    assert "promise" not in str(first.explain())


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        (lambda x: x[:1], r"float64 of shape \(1,\), but its types say float64 of shape \(3,\)"),
        (lambda x: x.astype("f4"), "is float32"),
        (lambda x: (x, x), "gives 2 arrays, but its types have 1"),
        (lambda x: None, "gives 0 arrays"),
        (lambda x: x.missing, "raised AttributeError"),
    ],
)
def test_a_faulty_function_is_named_with_its_line(evaluate, message, target):
    compiled = trivet.jit(trivet.Extension("faulty", evaluate), target=target)
    with pytest.raises(trivet.InputError, match=rf"test_extension.py:\d+.*'faulty'.*{message}"):
        compiled(np.ones(3))


def gradient_of(**rules):
    op = trivet.Extension("op", np.sin, **rules)
    return trivet.grad(lambda x: op(x).sum())


def closed_over(x):
    return trivet.Extension("op", lowering=lambda y: y * x, derivative=lambda *_: None)(x).sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (gradient_of(), "op has no derivative"),
        (gradient_of(derivative=lambda _, __, ds: ds[0][:1]), "derivative of extension 'op'"),
        (gradient_of(derivative=lambda _, __, ds: (*ds, *ds)), "gives 2 arrays, not 1"),
        (gradient_of(derivative=lambda _, __, ds: cube(*ds)), "cube has no transpose"),
        (gradient_of(types=lambda x: ((3,), float)), "has no shape"),
        (gradient_of(types=lambda x: x > 0, lowering=np.sin), "must give <traced bool"),
        (gradient_of(lowering=lambda x: x[x > 0]), "size depends on data"),
        (trivet.grad(closed_over), "pass it as an operand"),
        (lambda x: running(x, scale=[1]), "cannot be hashed"),
        (lambda x: trivet.Extension("op"), "no definition"),
        (lambda x: trivet.Extension(np.sin), "pass a string"),
    ],
)
def test_faulty_rules_are_refused(function, message):
    with pytest.raises(trivet.Error, match=message):
        reference(function)(np.ones(3))
