"""np.fft gives NumPy's results at any length, in machine code, and has derivatives."""

from functools import partial

import numpy as np
import pytest
from numpy import fft
from support.tracing import assert_same, by_numpy, check_derivatives, leaves, sample

import trivet

OF_COMPLEX = [
    fft.fft,
    partial(fft.fft, n=3, axis=0, norm="forward"),
    partial(fft.ifft, n=9, norm="ortho"),
    fft.irfft,
    partial(fft.irfft, n=7, axis=1),
    partial(fft.hfft, n=12),
    fft.fft2,
    partial(fft.ifft2, s=(2, -1), axes=(2, 0)),
    fft.ifftn,
    partial(fft.irfftn, s=(4, 5), axes=(0, 1), norm="ortho"),
    fft.irfft2,
    fft.fftshift,
    partial(fft.ifftshift, axes=-1),
]
OF_REAL = [
    fft.rfft,
    partial(fft.rfft, n=8, norm="forward"),
    partial(fft.ihfft, axis=1),
    fft.rfft2,
    partial(fft.rfftn, s=(3, 4), axes=(2, 0)),
]


def assert_close(found, expected, ulps=6):
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        eps = np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
        assert np.linalg.norm(a - b) <= ulps * eps * np.linalg.norm(b)


def transforms(x):
    return [f(x) for f in OF_COMPLEX + (OF_REAL if x.dtype.kind != "c" else [])]


def there_and_back(x):
    half = fft.rfft(x)
    return half, fft.irfft(half + 1j, x.shape[-1]), fft.ifft(x * (1 + 2j))


@pytest.mark.parametrize("dtype", ["f4", "c16", "i2"])
def test_every_form_gives_numpys_result(dtype):
    x = sample((2, 4, 5), dtype)
    assert_close(trivet.jit(transforms, target="reference")(x), by_numpy(transforms, x))


def test_every_kind_of_length_is_right_to_a_few_ulp():
    compiled = trivet.jit(there_and_back, target="reference")
    for n in (1, 2, 33, 260, 261, 37 * 41, 1009, 2 * 521, 6000):
        assert_close(compiled(x := sample((2, n))), there_and_back(x))


def test_a_free_length_compiles_once():
    def filtered(x):
        return fft.fftshift(fft.fft(x) * x.__array_namespace__().fft.fftfreq(x.shape[0], 0.5))

    compiled = trivet.jit(filtered, free_axes={"x": 0})
    for n in (2, 7, 256, 1001):
        assert_close(compiled(x := sample((n,), "c16")), filtered(x))
    assert compiled.compilations == 1


def test_real_transforms_of_a_free_length_have_gradients():
    def energy(x):
        return (fft.irfft(fft.rfft(x) ** 2, x.shape[0]) * x).sum()

    free = trivet.jit(trivet.grad(energy), free_axes={"x": 0}, target="reference")
    for n in (6, 9):
        x = sample((n,))
        assert_close(free(x), trivet.jit(trivet.grad(energy), target="reference")(x), ulps=20)


def test_derivatives_match_finite_differences():
    x, z = sample((2, 3, 4)), sample((2, 3, 4), "c16")
    check_derivatives(lambda x, z: ([f(x) for f in OF_REAL], transforms(z)), x, z, order=1)
    check_derivatives(lambda x: there_and_back(x * x), sample((5,)))


def test_vmap_has_the_same_bits_and_no_host_step():
    x, alone = sample((3, 320), "f4"), trivet.jit(there_and_back)
    mapped = trivet.jit(trivet.vmap(there_and_back))
    assert_same([y[1] for y in mapped(x)], alone(x[1]), ulps=0)
    assert_close(mapped(x), there_and_back(x))
    assert all(step.native for step in mapped.explain(x).steps)


def test_a_program_shows_the_transform():
    program = trivet.trace(fft.rfft, np.ones(8))
    (step,) = (step for step in program.instructions if step.op == "extension")
    assert step.attributes["name"] == "rfft"
    assert "dot_general" in trivet.to_stablehlo(program)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (partial(fft.fft, n=0), "length of a transform"),
        (partial(fft.fft, norm="none"), "norm is 'none'"),
        (lambda x: fft.rfft(x * 1j), "real signals"),
        (partial(fft.fftn, s=(2, 2), axes=(0,)), "axes"),
    ],
)
def test_wrong_arguments_are_refused(function, message):
    with pytest.raises(trivet.InputError, match=message):
        trivet.jit(function)(np.ones(4))
