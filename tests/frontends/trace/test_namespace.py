"""The array API's namespace has the standard's names, and makes arrays that can be assigned to."""

import numpy as np
import pytest
from support.tracing import check, sample

import trivet
from trivet.frontends.trace import dispatch
from trivet.frontends.trace.namespace import NAMESPACE

FUNCTIONS = """
    all any arange argmax argmin argsort asarray astype broadcast_arrays broadcast_to can_cast clip
    concat count_nonzero diff empty empty_like expand_dims eye flip full full_like imag linspace
    matrix_transpose max mean meshgrid min moveaxis nonzero ones ones_like permute_dims prod real
    repeat reshape result_type roll round searchsorted sort squeeze stack std sum take
    take_along_axis tensordot tile tril triu unique_all unique_counts unique_inverse unique_values
    var where zeros zeros_like
"""
"""Those of the 2024 standard that NumPy 2.0 has, but for ufuncs and questions about dtypes."""


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_standard_function_is_traced(name):
    assert getattr(NAMESPACE, name).__wrapped__ in dispatch.FUNCTIONS


def test_code_for_any_namespace_runs():
    def f(x):
        xp = x.__array_namespace__(api_version="2022.12")
        made = [xp.zeros(3, device=x.device), xp.arange(3.0), xp.asarray([1.0, 2, 3]), xp.eye(3)]
        for array in [*made, made[0]]:
            array[0] = x[1]
        assert xp.isdtype(x.dtype, "real floating")
        assert xp.__array_namespace_info__().default_device() == x.device
        limits = xp.finfo(x.dtype).eps * x, xp.astype(x, xp.int8) // xp.iinfo(xp.int8).max
        return made, limits, xp.pow(x, 2), xp.linalg.outer(x, x), xp.from_dlpack(x) * xp.pi

    check(f, sample((3,)))


def test_limits_can_be_asked_of_an_array():
    def f(x):
        return x + x.__array_namespace__().finfo(x).max

    assert trivet.jit(f, target="reference")(np.float16(0)) == 65504


def test_outside_a_traced_function_it_is_numpy():
    assert NAMESPACE.ones(2).tolist() == [1, 1]
    assert NAMESPACE.fft.fftfreq(2).tolist() == [0, -0.5]
    assert "zeros" in dir(NAMESPACE)
    assert not hasattr(NAMESPACE, "__path__")
