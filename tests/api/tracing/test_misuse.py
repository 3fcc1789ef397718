"""A misuse gets an error of ours, which quotes the user's line."""

import linecache
import re
from types import SimpleNamespace

import numpy as np
import pytest

import trivet
from trivet import cond, grad, jvp, scan, vjp, vmap, while_loop

X = np.array([1.0, 2, 3])
OPAQUE = trivet.Extension("opaque", np.exp)


def leaked(run):
    kept = []
    run(lambda x: kept.append(x) or x.sum())
    return kept[0]


def pullback_from_a_branch(x):
    kept = []
    cond(x[0] > 0, lambda: kept.append(vjp(np.sin, x)[1]), lambda: None)
    return kept[0](x)


TRACED = [
    (lambda x: x if x[0] > 0 else -x, "no value until"),
    (lambda x: grad(lambda y: float(y))(x[0]), "no value until"),
    (lambda x: leaked(lambda f: grad(f)(x)) + x, "outside the function"),
    (lambda x: leaked(lambda f: vmap(f)(x)), "outside the function"),
    (lambda x: leaked(lambda f: scan(lambda c, y: (c, f(y)), 0, x)) * 2, "outside the function"),
    (pullback_from_a_branch, "outside the function"),
    (lambda x: cond(x[0] > 0, lambda: x.fill(0), lambda: None), "from outside a branch"),
    (lambda x: setattr(x, "shape", (3, 1)), "shape is assigned"),
    (lambda x: SimpleNamespace(y=x), "inside a SimpleNamespace"),
    (lambda x: cond(x[0] > 0, lambda: x, lambda: (x, x)), "a tuple of 2, but must be an array"),
    (lambda x: cond(x[0] > 0, lambda: x, lambda: x[0]), "types and ranks"),
    (lambda x: cond(x[0] > 0, lambda: "a", lambda: "b"), "must be 'a'"),
    (lambda x: cond(x[0] > 0, x, -x), "given as the function"),
    (lambda x: while_loop(lambda y: y[0] < 9, lambda y: y[1:], x), "starts as"),
    (lambda x: while_loop(lambda y: y[0] < 9, lambda y: y * 1j, x), "starts as"),
    (lambda x: while_loop(lambda y: y[0] < 9, lambda y: None, x), "None, but must be an array"),
    (lambda x: scan(lambda c, y: ({"b": c["a"]}, y), {"a": 0}, x), "a dict of 'b'"),
    (lambda x: grad(lambda y: OPAQUE(y).sum())(x), "opaque has no derivative"),
    (lambda x: vmap(lambda y: x[x > y])(x), "size comes from data"),
]
ANYWHERE = [
    (lambda x: cond(x > 0, lambda: x, lambda: x), "must be one value"),
    (lambda x: while_loop(lambda y: y < 9, lambda y: y + 1, x), "must be one value"),
    (lambda x: while_loop(lambda y: None, lambda y: y + 1, x), "must be one value"),
    (lambda x: scan(lambda c, y: c + y, 0.0, x), "does not give a pair"),
    (lambda x: scan(lambda c, y: (c, y), 0.0, x[0]), "no first axis"),
    (lambda x: scan(lambda c, y: (c, y), 0.0, (x, x[1:])), "3"),
    (lambda x: scan(lambda c, y: (c, y), 0.0, length=-1), "-1"),
    (lambda x: scan(lambda c, y: (c, y), 0.0, length=2.5), "2.5"),
    (lambda x: grad(np.sin)(x), "needs one float"),
    (lambda x: grad(lambda y: None)(x), "needs one float"),
    (lambda x: grad(lambda y: y * 1.0)(3), "pass floats"),
    (lambda x: grad(lambda y: y * 1j)(x[0]), "holomorphic"),
    (lambda x: grad(np.sum, 1)(x), "argnums is 1"),
    (lambda x: grad(np.sum, (0, 0))(x), "list it once"),
    (lambda x: grad(np.sum, ())(x), "argnums"),
    (lambda x: grad(np.sum, has_aux=True)(x), "does not give a pair"),
    (lambda x: grad(lambda p: p.w.sum())(SimpleNamespace(w=x)), "inside a SimpleNamespace"),
    (lambda x: grad(lambda p: p.w * 2.0)(SimpleNamespace(w=1.0)), "no array or number"),
    (lambda x: grad(x), "given as the function"),
    (lambda x: jvp(np.sin, x, x), "not a tuple"),
    (lambda x: jvp(np.sin, (x,), (x, x)), "a tuple of 2"),
    (lambda x: jvp(np.sin, (x,), (x[1:],)), r"tangents\[0\]"),
    (lambda x: jvp(np.sin, (x,), (x * 1j,)), r"tangents\[0\]"),
    (lambda x: vjp(np.sin, x)[1](x[0]), "the cotangent"),
    (lambda x: vjp(np.sin, x, has_aux=True), "does not give a pair"),
    (lambda x: vmap(np.sin, 1)(x), "the axis 1"),
    (lambda x: vmap(np.sin, "a")(x), "the axis 'a'"),
    (lambda x: vmap(np.sin, 0, 2)(x), "the axis 2"),
    (lambda x: vmap(np.sin, 0, None)(x), "differs between the cases"),
    (lambda x: vmap(np.sin, None)(x), "no argument to map"),
    (lambda x: vmap(np.sin, (0, 0))(x), "in_axes is a tuple of 2"),
    (lambda x: vmap(np.add)(x, x[1:]), r"lengths \[3, 2\]"),
    (lambda x: vmap(np.add)(x, 1), "the axis 0"),
    (lambda x: vmap(np.sum)([1.0, 2.0]), "the axis 0"),
]
OUTSIDE = [
    (lambda x: leaked(lambda f: trivet.trace(f, x)) + 1, "outside the function"),
    (lambda x: trivet.jit(np.sin)(leaked(lambda f: trivet.trace(f, x))), "outside the function"),
    (lambda x: trivet.jit(np.add)(x, 2**70), "64 bits"),
    (lambda x: vjp(np.add, x, 2**70), "64 bits"),
    (lambda x: trivet.jit(lambda x, y: x)(x, {1}), "hashable"),
    (lambda x: trivet.jit(lambda x, y: x, static_argnums=1)(x, {1}), "hashable"),
    (lambda x: trivet.jit(np.sin)(np.array(["a"])), "cannot be traced"),
    (lambda x: trivet.jit(np.sin)(np.array([None])), "cannot be traced"),
    (lambda x: trivet.jit(np.sin, free_axes={0: "a"})(x), "free_axes"),
    (lambda x: trivet.jit(np.sin, free_axes={0: 1})(x), "free_axes"),
    (lambda x: trivet.jit(lambda y: y.fill(0))(np.broadcast_to(x, (2, 3))), "read-only"),
    (lambda x: trivet.jit(lambda y, z: y.fill(0))(x, x[1:]), "shares memory"),
    (lambda x: trivet.jit(lambda y: [*y], free_axes={0: 0})(x), "free"),
]


def assert_refused(call, message):
    with pytest.raises(trivet.Error, match=message) as caught:
        call(X.copy())
    file, number = re.match(r"at (.*?):(\d+), ", str(caught.value)).groups()
    assert file == __file__
    assert f"\n    {linecache.getline(file, int(number)).strip()}\nFix: " in str(caught.value)


@pytest.mark.parametrize(("misuse", "message"), TRACED + ANYWHERE)
def test_in_a_trace(misuse, message):
    assert_refused(trivet.jit(misuse, target="reference"), message)


@pytest.mark.parametrize(("misuse", "message"), OUTSIDE + ANYWHERE)
def test_outside_a_trace(misuse, message):
    assert_refused(misuse, message)
