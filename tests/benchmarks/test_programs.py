"""JAX agrees on the values, gradients and Hessian-vector products of the benchmark's programs."""

import jax
import numpy as np
import pytest

import trivet
from benchmarks.programs import NUMPY, PROGRAMS, jax_library


def derivatives(engine, function):
    def all_three(parameters, direction, data):
        both = engine.value_and_grad(lambda at: function(at, data))
        (value, gradient), (_, curvature) = engine.jvp(both, (parameters,), (direction,))
        return value, gradient, curvature

    return engine.jit(all_three)


@pytest.mark.parametrize("name", PROGRAMS)
def test_jax_agrees(name):
    program = PROGRAMS[name]
    parameters, data = program.inputs(small=True, dtype=np.float64)
    direction = jax.tree.map(lambda x: np.cos(7 * x), parameters)
    wanted = derivatives(jax, program.on(jax_library()))(parameters, direction, data)
    found = derivatives(trivet, program.on(NUMPY))(parameters, direction, data)
    np.testing.assert_allclose(found[0], program.on(NUMPY)(parameters, data), rtol=1e-12)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
