"""Ten programs of the kind that scientists write, each for NumPy and for JAX alike.

A program takes the library, the parameters that it is differentiated by, and its data, and gives
one number. Its inputs come in two sizes: small for tests, and full for timing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import trivet


class Library(NamedTuple):
    np: Any
    scan: Callable[..., Any]


NUMPY = Library(np, trivet.scan)


def jax_library() -> Library:
    import jax

    jax.config.update("jax_enable_x64", True)
    return Library(jax.numpy, jax.lax.scan)


class Draw:
    """Seeded inputs of one size and one precision."""

    def __init__(self, small: bool, dtype: Any) -> None:
        self.random, self._small, self.dtype = np.random.default_rng(0), small, dtype

    def size(self, small: int, full: int) -> int:
        return small if self._small else full

    def normal(self, *shape: int, scale: float = 1.0) -> Any:
        return (scale * self.random.standard_normal(shape)).astype(self.dtype)

    def weights(self, rows: int, columns: int) -> Any:
        return self.normal(rows, columns, scale=rows**-0.5)


class Program(NamedTuple):
    function: Callable[[Library, Any, Any], Any]
    draw: Callable[[Draw], tuple[Any, Any]]
    dtype: Any
    """That in which it is timed."""

    def on(self, library: Library) -> Callable[[Any, Any], Any]:
        return partial(self.function, library)

    def inputs(self, small: bool = False, dtype: Any = None) -> tuple[Any, Any]:
        return self.draw(Draw(small, dtype or self.dtype))


def _log_sum_exp(np: Any, x: Any) -> Any:
    top = x.max(axis=-1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(axis=-1, keepdims=True))


def mlp(library: Library, layers: Any, data: Any) -> Any:
    """A classifier's cross-entropy, whose gradient is one training step."""
    np, (x, labels) = library.np, data
    for weights, bias in layers[:-1]:
        x = np.tanh(x @ weights + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    return -np.take_along_axis(logits - _log_sum_exp(np, logits), labels[:, None], 1).mean()


def _mlp_inputs(d: Draw) -> tuple[Any, Any]:
    widths, rows = [d.size(6, 784), d.size(5, 512), d.size(4, 256), 10], d.size(3, 256)
    layers = [(d.weights(m, n), d.normal(n)) for m, n in zip(widths, widths[1:], strict=False)]  # noqa: RUF007
    return layers, (d.normal(rows, widths[0]), d.random.integers(0, 10, rows))


def attention(library: Library, weights: Any, x: Any) -> Any:
    """Causal self-attention with four heads, and its projections."""
    np, (batch, length, width) = library.np, x.shape
    q, k, v = ((x @ weights[name]).reshape(batch, length, 4, -1) for name in "qkv")
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / (width // 4) ** 0.5
    scores = np.where(np.tri(length, dtype=bool), scores, -1e9)
    chances = np.exp(scores - scores.max(axis=-1, keepdims=True))
    chances = chances / chances.sum(axis=-1, keepdims=True)
    mixed = np.einsum("bhqk,bkhd->bqhd", chances, v).reshape(x.shape)
    return ((mixed @ weights["o"]) ** 2).mean()


def _attention_inputs(d: Draw) -> tuple[Any, Any]:
    width = d.size(8, 256)
    weights = {name: d.weights(width, width) for name in "koqv"}
    return weights, d.normal(d.size(2, 4), d.size(3, 256), width)


def nbody(library: Library, positions: Any, masses: Any) -> Any:
    """The softened gravitational energy of all pairs of bodies."""
    np = library.np
    apart = positions[:, None, :] - positions[None, :, :]
    distances = np.sqrt((apart**2).sum(axis=-1) + 0.01)
    return -np.triu(masses[:, None] * masses[None, :] / distances, 1).sum()


def _nbody_inputs(d: Draw) -> tuple[Any, Any]:
    count = d.size(5, 1024)
    return d.normal(count, 3), abs(d.normal(count))


def mps(library: Library, sites: Any, operator: Any) -> Any:
    """The expectation of a matrix product operator in a matrix product state."""
    np = library.np
    energy = np.ones((1, len(operator), 1), operator.dtype)
    norm = np.ones((1, 1), operator.dtype)
    for site in sites:
        energy = np.einsum("awb,asc,wvst,btd->cvd", energy, site, operator, site, optimize=True)
        norm = np.einsum("ab,asc,bsd->cd", norm, site, site, optimize=True)
    return energy.sum() / norm.sum()


def _mps_inputs(d: Draw) -> tuple[Any, Any]:
    bonds = [1, *[d.size(3, 64)] * d.size(2, 11), 1]
    shapes = zip(bonds, bonds[1:], strict=False)  # noqa: RUF007
    return [d.normal(m, 2, n, scale=m**-0.5) for m, n in shapes], d.normal(5, 5, 2, 2, scale=0.4)


def logistic(library: Library, weights: Any, data: Any) -> Any:
    """The penalized likelihood of a logistic regression."""
    np, (x, signs) = library.np, data
    return np.logaddexp(0, -signs * (x @ weights)).mean() + 0.01 * (weights**2).sum()


def _logistic_inputs(d: Draw) -> tuple[Any, Any]:
    rows, width = d.size(7, 20000), d.size(3, 100)
    return d.normal(width, scale=0.1), (d.normal(rows, width), np.sign(d.normal(rows)))


def mixture(library: Library, model: Any, x: Any) -> Any:
    """The likelihood of a mixture of Gaussians with diagonal covariances."""
    np = library.np
    scaled = (x[:, None, :] - model["means"]) * np.exp(-model["spreads"])
    densities = -0.5 * (scaled**2).sum(axis=-1) - model["spreads"].sum(axis=-1)
    shares = model["shares"] - _log_sum_exp(np, model["shares"])
    return -_log_sum_exp(np, densities + shares).mean()


def _mixture_inputs(d: Draw) -> tuple[Any, Any]:
    parts, width = d.size(3, 24), d.size(2, 16)
    model = {"means": d.normal(parts, width), "shares": d.normal(parts)}
    return model | {"spreads": d.normal(parts, width, scale=0.2)}, d.normal(d.size(5, 4000), width)


def reaction(library: Library, start: Any, observed: Any) -> Any:
    """How far 32 steps of a reaction-diffusion equation end from what was observed."""
    np = library.np

    def step(u: Any, _: Any) -> tuple[Any, None]:
        edged = np.pad(u, 1)
        around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
        return u + 0.2 * (around - 4 * u) + 0.05 * u * (1 - u * u), None

    return ((library.scan(step, start, None, length=32)[0] - observed) ** 2).sum()


def _reaction_inputs(d: Draw) -> tuple[Any, Any]:
    side = d.size(4, 256)
    return d.normal(side, side, scale=0.5), d.normal(side, side)


def gru(library: Library, weights: Any, xs: Any) -> Any:
    """A gated recurrent network that predicts its next input."""
    np = library.np

    def step(h: Any, x: Any) -> tuple[Any, Any]:
        gates = 1 / (1 + np.exp(-(x @ weights["gate_x"] + h @ weights["gate_h"])))
        reset, keep = np.split(gates, 2, axis=1)
        h = keep * h + (1 - keep) * np.tanh(x @ weights["x"] + (reset * h) @ weights["h"])
        return h, h

    _, states = library.scan(step, np.zeros((xs.shape[1], len(weights["h"])), xs.dtype), xs)
    return ((states[:-1] @ weights["out"] - xs[1:]) ** 2).mean()


def _gru_inputs(d: Draw) -> tuple[Any, Any]:
    m, n = d.size(2, 32), d.size(3, 128)
    shapes = {"gate_h": (n, 2 * n), "gate_x": (m, 2 * n), "h": (n, n), "out": (n, m), "x": (m, n)}
    weights = {name: d.weights(*shape) for name, shape in shapes.items()}
    return weights, d.normal(d.size(4, 64), d.size(2, 32), m)


def springs(library: Library, points: Any, mesh: Any) -> Any:
    """The elastic energy of a network of springs, under gravity."""
    np, (first, second, rest) = library.np, mesh
    lengths = np.sqrt(((points[first] - points[second]) ** 2).sum(axis=1))
    return 0.5 * ((lengths - rest) ** 2).sum() + 9.8 * points[:, 2].sum()


def _springs_inputs(d: Draw) -> tuple[Any, Any]:
    count, links = d.size(5, 30000), d.size(8, 120000)
    first = np.sort(d.random.integers(0, count, links))
    second = (first + d.random.integers(1, min(count, 200), links)) % count
    return d.normal(count, 3), (first, second, abs(d.normal(links)))


def phases(library: Library, image: Any, data: Any) -> Any:
    """The misfit of a complex image to the intensities of its masked Fourier transforms."""
    np, (masks, seen) = library.np, data
    spectra = np.fft.fft2(np.exp(1j * masks) * image, norm="ortho")
    return ((spectra.real**2 + spectra.imag**2 - seen) ** 2).mean()


def _phases_inputs(d: Draw) -> tuple[Any, Any]:
    side = d.size(4, 128)
    image = d.normal(side, side) + 1j * d.normal(side, side)
    return image, (d.normal(4, side, side), abs(d.normal(4, side, side)))


PROGRAMS = {
    "mlp": Program(mlp, _mlp_inputs, np.float32),
    "attention": Program(attention, _attention_inputs, np.float32),
    "nbody": Program(nbody, _nbody_inputs, np.float64),
    "mps": Program(mps, _mps_inputs, np.float64),
    "logistic": Program(logistic, _logistic_inputs, np.float64),
    "mixture": Program(mixture, _mixture_inputs, np.float64),
    "reaction": Program(reaction, _reaction_inputs, np.float64),
    "gru": Program(gru, _gru_inputs, np.float32),
    "springs": Program(springs, _springs_inputs, np.float64),
    "phases": Program(phases, _phases_inputs, np.float32),
}
