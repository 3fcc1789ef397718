"""Traced functions as StableHLO, run on jaxlib's CPU client."""

import numpy as np
import pytest
from jax.tree import leaves
from support import xla

import trivet
from benchmarks.programs import NUMPY, PROGRAMS

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 3)), RANDOM.standard_normal((3, 3))


def check(function, *arrays, free=False):
    specs = [trivet.TensorSpec(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays)]
    if free:
        specs[0] = trivet.TensorSpec("x0", arrays[0].dtype, ("n", *arrays[0].shape[1:]))
    program = trivet.trace(function, *specs)
    text = trivet.to_stablehlo(program)
    feeds = {spec.name: x for spec, x in zip(program.inputs, arrays, strict=True)}
    wanted = trivet.load(program, target="reference").run(feeds).values()
    got = xla.run(xla.refined(text, *arrays) if free else text, *arrays)
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, 1e-10, 1e-12, strict=True)


either_way = pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_real_programs_and_their_gradients_match(name):
    inputs, function = PROGRAMS[name].inputs(True, np.float64), PROGRAMS[name].on(NUMPY)
    both = trivet.jit(trivet.value_and_grad(function), target="reference")
    value, *gradients = xla.run(trivet.to_stablehlo(trivet.trace(both, *inputs)), *leaves(inputs))
    np.testing.assert_allclose(value, function(*inputs), 1e-10)
    for got, wanted in zip(gradients, leaves(both(*inputs)[1]), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-9, 1e-12, strict=True)


@either_way
def test_complex_inputs_and_outputs_are_complex(free):
    check(lambda z, w: (z * z * w[0], np.conj(z).sum(), z.real), X + 2j * X[::-1], W, free=free)


@either_way
def test_scans_and_their_gradients_match(free):
    def recurrent(xs, w, reverse=False):
        def turn(state, x):
            return np.tanh(state @ w + x), state * x

        last, ys = trivet.scan(turn, np.zeros(3), xs, reverse=reverse)
        return last.sum() + (ys * xs).sum()

    def both(xs, w):
        return recurrent(xs, w, True), trivet.value_and_grad(recurrent, (0, 1))(xs, w)

    check(both, X, W, free=free)


def test_an_empty_scan_gives_its_first_carry():
    check(lambda xs, w: trivet.scan(lambda c, x: (c + x, x), w, xs), X[:0], W)


@either_way
def test_branches_loops_and_positions_from_data_match(free):
    def function(x, row):
        y = trivet.cond(x.sum() > 0, lambda x: x * 2, lambda x: x[::-1], x)
        _, total = trivet.while_loop(
            lambda s: s[0] < row, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, np.zeros(3))
        )
        y[row] = total
        y[1::2, 0] += 1
        return y, trivet.grad(lambda x: (x[::-2] * x[row]).sum())(x)

    check(function, X, np.array(3), free=free)


def test_truncating_to_a_length_from_data_is_refused_at_the_users_line():
    program = trivet.trace(lambda x, k: x[:k].sum(), X, np.array(2))
    with pytest.raises(trivet.UnsupportedError, match=r"'slice'.*test_stablehlo_traced\.py"):
        trivet.to_stablehlo(program)


def test_an_extension_is_written_as_its_lowering_and_refused_by_name_without_one():
    cube = trivet.Extension("cube", lowering=lambda x: x * x * x)
    check(lambda x: (cube(x), np.fft.irfft(np.fft.rfft(x, axis=0), 5, axis=0)), X)
    program = trivet.trace(lambda w: np.linalg.solve(w, np.linalg.eigh(w)[1]), W)
    with pytest.raises(trivet.UnsupportedError, match=r"(?s)extension 'eigh'.*extension 'solve'"):
        trivet.to_stablehlo(program)
