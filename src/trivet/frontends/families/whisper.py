"""Whisper, as three graphs: a spectrogram, an encoder of one window of it, and a decoder's step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from trivet import ops
from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families import layers, mels
from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import MOST_LAYERS
from trivet.frontends.families.layers import Ports, Weights, like, linear, linears, split_heads
from trivet.ir.dims import Dim
from trivet.ir.dtypes import boolean, f32, i32
from trivet.ir.graph import Module, Value
from trivet.ir.sizes import Sizes
from trivet.ops.matrices import Matrix
from trivet.ops.paged import PAGE, cache_types, remember

BLOCK = 250
"""The frames that the spectrogram's graph gives in one call."""
STRIDE = 2
"""The frames in one position of the encoder, which is also the step of the timestamps."""
_KINDS = "keys", "values"

Caches = tuple[Value, Value]
Place = tuple[Value, Value, Value]


@dataclass(frozen=True)
class Part:
    """A front end. Its role spells out all that decides its graph, besides the checkpoint."""

    role: str
    build: Callable[[Ports], Module]

    def __call__(self, sizes: Sizes) -> Module:
        with Ports(sizes) as ports:
            return self.build(ports)


@dataclass(frozen=True)
class _Stack:
    layers: int
    heads: int
    depth: int
    inner: int

    @classmethod
    def read(cls, config: Config, side: str, width: int) -> _Stack:
        heads = config.count(f"{side}_attention_heads", 6)
        if width % heads:
            raise config.invalid(f"{side}_attention_heads", f"a divisor of the width, {width}")
        count = config.count(f"{side}_layers", 4, high=MOST_LAYERS)
        return cls(count, heads, width // heads, config.count(f"{side}_ffn_dim", 1536))


class Whisper:
    """It reads only the config, until a part is called."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, config = checkpoint, Config(checkpoint.name, checkpoint.config)
        config.choice("model_type", {"whisper": None}, "families that transcribe")
        self.bands = config.count("num_mel_bins", 80, high=mels.FRAME)
        self.vocabulary = config.count("vocab_size", 51865)
        self.context = config.count("max_target_positions", 448, low=16)
        self._span = config.count("max_source_positions", 1500)
        self.frames = STRIDE * self._span
        """In a window."""
        self._width = config.count("d_model", 384)
        self._encoder = _Stack.read(config, "encoder", self._width)
        self._decoder = _Stack.read(config, "decoder", self._width)
        self._activation = layers.activation(config, "activation_function", "gelu")
        self._tied = config.flag("tie_word_embeddings", True)
        self.first_time = 1 + Config(checkpoint.name, checkpoint.generation).count(
            "no_timestamps_token_id", self.vocabulary - self._span - 2, high=self.vocabulary - 2
        )
        """The token of the first timestamp. All that come after it are timestamps too."""

    @property
    def parts(self) -> dict[str, Part]:
        return {
            "spectrogram": Part("whisper's spectrogram", self._spectrogram),
            "encoder": Part("whisper's encoder", self._encode),
            "decoder": Part(f"whisper's decoder, with times from {self.first_time}", self._decode),
        }

    def _spectrogram(self, ports: Ports) -> Module:
        samples = ports.named("samples", f32, (BLOCK - 1) * mels.HOP + mels.FRAME)
        return ports.module({"mels": mels.log_mels(samples, self.bands)})

    def _encode(self, ports: Ports) -> Module:
        """It gives the keys and values that each layer of the decoder attends to, in pages."""
        model, stack = self._model(Weights), self._encoder
        x, weights = ports.named("mels", f32, self.frames, self.bands), model / "encoder"
        x = self._convolved(weights / "conv2", self._convolved(weights / "conv1", x, 1), STRIDE)
        x += (weights / "embed_positions").constant("weight", self._span, self._width)
        for n in range(stack.layers):
            with (layer := weights / "layers" / n).at():
                y = _normed(layer / "self_attn_layer_norm", x)
                own = self._projected(layer / "self_attn", y, "qkv", stack)
                mixed = ops.attention(*map(_swapped, own), scale=1 / math.sqrt(stack.depth))
                x = self._fed(layer, _merged(layer / "self_attn", _swapped(mixed), x), stack)
        x, outputs = _normed(weights / "layer_norm", x), {}
        for n in range(self._decoder.layers):
            with (cross := model / "decoder" / "layers" / n / "encoder_attn").at():
                keys, values = map(_paged, self._projected(cross, x, "kv", self._decoder))
                outputs[f"heard.keys.{n}"] = ops.transpose(keys, [0, 2, 3, 1])
                outputs[f"heard.values.{n}"] = ops.transpose(values, [0, 2, 1, 3])
        return ports.module(outputs)

    def _decode(self, ports: Ports) -> Module:
        """The logits after the last of some tokens, of which only the `allowed` are finite."""
        stack, weights = self._decoder, self._model(_Halved) / "decoder"
        tokens, positions = (ports.named(name, i32, "tokens") for name in ("tokens", "positions"))
        allowed = ports.named("allowed", boolean, self.vocabulary)
        heard = self._caches(ports, "heard.", self._span)
        said = self._caches(ports, "", self.context)
        table = (weights / "embed_tokens").matrix(self.vocabulary, self._width)
        places = (weights / "embed_positions").constant("weight", self.context, self._width)
        x = ops.look_up(table, tokens) + ops.take(places, positions, 0)
        so_far = _place(positions, self.context)
        everywhere = _place(ops.full(positions.shape, self._span - 1, i32), self._span)
        for n in range(stack.layers):
            with (layer := weights / "layers" / n).at():
                y = _normed(layer / "self_attn_layer_norm", x)
                q, k, v = self._projected(layer / "self_attn", y, "qkv", stack)
                said[n] = remember(said[n], k, v, so_far)
                x = _merged(layer / "self_attn", _attended(q, said[n], so_far), x)
                y = _normed(layer / "encoder_attn_layer_norm", x)
                (q,) = self._projected(layer / "encoder_attn", y, "q", stack)
                x = _merged(layer / "encoder_attn", _attended(q, heard[n], everywhere), x)
                x = self._fed(layer, x, stack)
        last = _normed(weights / "layer_norm", ops.narrow(x, 0, x.shape[0] - 1, 1))
        with (head := _Halved(self._checkpoint, "proj_out")).at():
            table = table if self._tied else head.matrix(self.vocabulary, self._width)
            logits = ops.reshape(ops.project(last, table), allowed.shape)
            logits = ops.select(allowed, logits, -math.inf)
            outputs = {"logits": logits, "pauses": self._pauses(logits)}
        states = {f"{x}.{n}": pair[i] for n, pair in enumerate(said) for i, x in enumerate(_KINDS)}
        return ports.module(outputs, states)

    def _pauses(self, logits: Value) -> Value:
        """Whether the timestamps together are likelier than any other one token."""
        others, times = layers.split(logits, self.first_time, self.vocabulary - self.first_time)
        best = ops.reduce(others, ops.MAX, [0])
        return ops.less(1, ops.reduce(ops.exp(times - like(times, best)), ops.SUM, [0]))

    def _model(self, kind: type[Weights]) -> Weights:
        return kind(self._checkpoint).holding("encoder.conv1.weight", "model", "")

    def _caches(self, ports: Ports, prefix: str, length: int) -> list[Caches]:
        stack = self._decoder
        keys, values = cache_types(-(-length // PAGE), stack.heads, stack.depth, f32)
        return [
            (
                ports.named(f"{prefix}keys.{n}", f32, *keys.shape),
                ports.named(f"{prefix}values.{n}", f32, *values.shape),
            )
            for n in range(stack.layers)
        ]

    def _convolved(self, weights: Weights, x: Value, stride: int) -> Value:
        with weights.at():
            taps = ops.transpose(weights.constant("weight", self._width, x.shape[1], 3), [2, 1, 0])
            padded = ops.pad(ops.reshape(x, (1, *x.shape)), [0, 1, 0], [0, 1, 0])
            y = ops.conv(padded, taps, [stride], [1])
            y = ops.gelu(y + like(y, weights.constant("bias", self._width)))
            return ops.reshape(y, y.shape[1:])

    def _projected(self, weights: Weights, x: Value, letters: str, stack: _Stack) -> list[Value]:
        """Queries, keys or values, as `[rows, heads, depth]`. Keys have no bias."""
        parts = {f"{letter}_proj": self._width for letter in letters}
        results = []
        for part, y in zip(parts, linears(weights, x, parts, bias=False), strict=True):
            if part != "k_proj":
                y += like(y, (weights / part).constant("bias", self._width))
            results.append(split_heads(y, stack.depth))
        return results

    def _fed(self, layer: Weights, x: Value, stack: _Stack) -> Value:
        y = linear(layer / "fc1", _normed(layer / "final_layer_norm", x), stack.inner, bias=True)
        return linear(layer / "fc2", self._activation(y), self._width, bias=True) + x


class _Halved(Weights):
    """Whisper was trained in f16 and is mostly published in f32. A step reads half as much of the
    same numbers, where they all fit."""

    def matrix(self, outputs: Dim, inputs: Dim, transposed: bool = False) -> Matrix:
        matrix = super().matrix(outputs, inputs, transposed)
        if matrix.bits or (wide := matrix.planes[0]).dtype != np.float32:
            return matrix
        with np.errstate(over="ignore"):
            half = wide.astype(np.float16)
        return replace(matrix, planes=(half,)) if np.array_equal(half, wide) else matrix


def _normed(weights: Weights, x: Value) -> Value:
    return layers.layer_norm(weights, x, 1e-5)


def _swapped(x: Value) -> Value:
    return ops.transpose(x, [1, 0, 2])


def _merged(weights: Weights, heads: Value, x: Value) -> Value:
    return linear(weights / "out_proj", ops.reshape(heads, x.shape), x.shape[1], bias=True) + x


def _paged(x: Value) -> Value:
    """`[rows, ...]` as `[pages, PAGE, ...]`."""
    whole = ops.pad(x, [0, 0, 0], [-x.shape[0] % PAGE, 0, 0])
    return ops.reshape(whole, (whole.shape[0] // PAGE, PAGE, *x.shape[1:]))


def _place(positions: Value, length: int) -> Place:
    """Of the tokens of one sequence, whose pages are in order."""
    table = np.arange(-(-length // PAGE), dtype=np.int32)[None]
    return positions, ops.full(positions.shape, 0, i32), ops.constant(table)


def _attended(q: Value, caches: Caches, place: Place) -> Value:
    tokens, heads, depth = q.shape
    assert isinstance(depth, int)
    alone = ops.reshape(q, (tokens, heads, 1, depth))
    return ops.paged_attention(alone, caches, place, scale=1 / math.sqrt(depth))
