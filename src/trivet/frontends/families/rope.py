"""Rotary positions. Frequencies are worked out in decimal, so they are the same on any machine."""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from trivet import ops
from trivet.frontends.families.config import Config, is_positive
from trivet.frontends.families.layers import along, like
from trivet.ir.builder import current
from trivet.ir.dtypes import f32
from trivet.ir.graph import Value

_TURN = Decimal("6.283185307179586476925286766559005768394")
_EXACT = decimal.Context(prec=40, rounding=decimal.ROUND_HALF_EVEN, traps=[])
_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[Decimal, ...]
    """In radians for each position. The nth turns element n of each half of a head."""
    context: int
    """The positions that it is meant for."""
    gain: float = 1.0

    def turned(self, x: Value, positions: Value) -> Value:
        """Of `[tokens, heads, depth]`."""
        cos, sin = current().remembered((self, positions), lambda: self._waves(positions))
        halves = ops.reshape(x, (*x.shape[:2], 2, len(self.frequencies)))
        cos, sin = (ops.broadcast(wave, halves.shape, [0, 2, 3]) for wave in (cos, sin))
        return ops.reshape(halves * cos + ops.flip(halves, [2]) * sin, x.shape)

    def _waves(self, positions: Value) -> tuple[Value, Value]:
        """`[tokens, 2, depth / 2]`. The first half turns backwards, which signs its sines."""
        with current().at("rotary_emb"):
            forwards = np.array([float(x) for x in self.frequencies], np.float32)
            speeds = ops.constant(np.stack([-forwards, forwards]))
            grid = ops.full((*positions.shape, *speeds.shape), 0, f32)
            angles = along(grid, ops.convert(positions, f32)) * like(grid, speeds)
            return ops.cos(angles) * self.gain, ops.sin(angles) * self.gain


def rope_of(config: Config, options: Config, theta: float, depth: int) -> Rope:
    """`options` is the section that scales it, and `theta` is for when that has none."""
    if depth % 2:
        raise config.invalid("head_dim", "even, for rotary positions")
    config.expect(partial_rotary_factor=1, rope_interleaved=False)
    options.expect(partial_rotary_factor=1, alpha=None)
    key = "rope_type" if options.has("rope_type") else "type"
    scaled = options.choice(key, _SCALINGS, "kinds of rotary positions", "default")
    theta, context = options.number("rope_theta", theta), config.count("max_position_embeddings")
    if theta <= 1:
        raise (options if options.has("rope_theta") else config).invalid("rope_theta", "above 1")
    with decimal.localcontext(_EXACT):
        ratio = Decimal(theta) ** (Decimal(-2) / depth)
        plain = Rope(tuple(ratio**n for n in range(depth // 2)), context)
        if config.has("rope_factors"):  # how a GGUF file holds Llama 3's scaling
            factors = config.items("rope_factors", is_positive, "positive numbers", depth // 2)
            pairs = zip(plain.frequencies, factors, strict=True)
            plain = replace(plain, frequencies=tuple(x / Decimal(factor) for x, factor in pairs))
        holder = config if config.has(_ORIGINAL) else options
        return scaled(plain, options, holder.count(_ORIGINAL, context), -ratio.ln())


def _slowed(rope: Rope, factor: float, share: Callable[[int, Decimal], Decimal]) -> Rope:
    """Each frequency, by its number and value, has a share that is divided by `factor`."""
    shares = (share(n, x).max(0).min(1) for n, x in enumerate(rope.frequencies))
    pairs = zip(rope.frequencies, shares, strict=True)
    return replace(rope, frequencies=tuple(x * (1 - s + s / Decimal(factor)) for x, s in pairs))


def _plain(rope: Rope, options: Config, original: int, decay: Decimal) -> Rope:
    return rope


def _linear(rope: Rope, options: Config, original: int, decay: Decimal) -> Rope:
    return _slowed(rope, options.number("factor"), lambda n, x: Decimal(1))


def _llama3(rope: Rope, options: Config, original: int, decay: Decimal) -> Rope:
    low, high = (Decimal(options.number(f"{end}_freq_factor")) for end in ("low", "high"))
    if high < low:
        raise options.invalid("high_freq_factor", "at least low_freq_factor")
    factor = options.number("factor")
    return _slowed(rope, factor, lambda n, x: (high - original * x / _TURN) / (high - low))


def _yarn(rope: Rope, options: Config, original: int, decay: Decimal) -> Rope:
    factor = options.number("factor", rope.context / original)

    def pair_with(turns: float) -> Decimal:
        """Which pair turns so often in the original context."""
        return (original / (Decimal(turns) * _TURN)).ln() / decay

    def gain(weight: float) -> Decimal:
        return Decimal(weight) * Decimal(max(factor, 1)).ln() / 10 + 1

    first = pair_with(options.number("beta_fast", 0, zero=True) or 32)
    last = pair_with(options.number("beta_slow", 0, zero=True) or 1)
    if options.flag("truncate", True):
        first, last = Decimal(math.floor(first)), Decimal(math.ceil(last))
    first, last = max(first, Decimal(0)), min(last, Decimal(2 * len(rope.frequencies) - 1))
    above, below = (options.number(key, 0, zero=True) for key in ("mscale", "mscale_all_dim"))
    usual = gain(above) / gain(below) if above and below else gain(1)
    return replace(
        _slowed(rope, factor, lambda n, x: (n - first) / (last - first or Decimal("0.001"))),
        context=max(rope.context, int(min(original * factor, 2**30))),
        gain=options.number("attention_factor", float(usual)),
    )


_SCALINGS: dict[str, Callable[[Rope, Config, int, Decimal], Rope]] = {
    "default": _plain,
    "dynamic": _plain,  # it differs only past the context
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
}
"""Of plain positions, their options, the context of their training, and the `decay`, which is the
logarithm of the ratio of one frequency to the next."""
