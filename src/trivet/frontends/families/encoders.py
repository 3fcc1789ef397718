"""BERT and its kin, which read a whole text at once. Their ports are those of an ONNX export."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from trivet import ops
from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import MOST_LAYERS
from trivet.frontends.families.layers import (
    ACTIVATIONS,
    Activation,
    Ports,
    Weights,
    activation,
    like,
    linear,
    split_heads,
)
from trivet.ir.dtypes import f32, i32, i64
from trivet.ir.graph import Module, Value
from trivet.ir.sizes import Sizes

_BY_HEAD = (0, 2, 1, 3)


class Bert:
    """A front end for texts that are padded on the right, which changes no bit of the rest.

    It gives each token's `last_hidden_state`, or if it `scores`, each text's `logits`.
    """

    prefix: ClassVar = "bert"
    keys: ClassVar = "hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"
    activation_key: ClassVar = "hidden_act"
    stack: ClassVar = "encoder.layer"
    attention: ClassVar = "attention.self.query", "attention.self.key", "attention.self.value"
    mixer: ClassVar = "attention.output.dense", "attention.output.LayerNorm"
    feed_forward: ClassVar = "intermediate.dense", "output.dense", "output.LayerNorm"
    segmented: ClassVar = True
    """Whether tokens have types."""

    def __init__(self, checkpoint: Checkpoint, config: Config, scores: bool) -> None:
        config.expect(is_decoder=False, position_embedding_type="absolute", pruned_heads={})
        self.checkpoint, self.config, self.scores = checkpoint, config, scores
        self.width, self.inner, self.heads = map(config.count, self.keys[:3])
        if self.width % self.heads:
            raise config.invalid(self.keys[2], f"a divisor of {self.keys[0]}")
        self.layers = config.count(self.keys[3], high=MOST_LAYERS)
        self.vocabulary = config.count("vocab_size")
        self.positions = Bert.context(config)
        self.types = config.count("type_vocab_size", 2) if self.segmented else 0
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.activation = activation(config, self.activation_key, "gelu")
        self.labels = len(config.section("id2label").values) or config.count("num_labels", 2)

    @property
    def role(self) -> str:
        """All that decides the graph, besides the checkpoint."""
        return "encoder that scores" if self.scores else "encoder"

    @classmethod
    def context(cls, config: Config) -> int:
        """The most tokens that a text can have."""
        return config.count("max_position_embeddings", 512)

    def __call__(self, sizes: Sizes) -> Module:
        whole = Weights(self.checkpoint)
        weights = whole.holding("embeddings.word_embeddings.weight", "", self.prefix)
        with Ports(sizes) as ports:
            ids, mask = (
                ports.named(name, i32, "texts", "tokens")
                for name in ("input_ids", "attention_mask")
            )
            x = self._embedded(ports, weights / "embeddings", ids)
            with ports.at("attention_mask"):
                bias = self.bias(weights, mask)
            for n in range(self.layers):
                x = self._layer(weights / self.stack / n, x, bias)
            if not self.scores:
                return ports.module({"last_hidden_state": x})
            hidden, squash, last = self.classifier(whole, weights)
            first = ops.reshape(ops.narrow(x, 1, 0, 1), (x.shape[0], self.width))
            logits = linear(
                last, squash(linear(hidden, first, self.width, True)), self.labels, True
            )
            return ports.module({"logits": logits})

    def places(self, ids: Value) -> Value:
        """Each token's row in the table of positions."""
        return like(ids, ops.iota(ids.shape[1]))

    def bias(self, weights: Weights, mask: Value) -> Value:
        """What is added to the scores `[texts, heads, queries, keys]` of every layer."""
        texts, tokens = mask.shape
        hidden = ops.select(ops.equal(mask, 0), ops.full(mask.shape, -np.inf, f32), 0)
        return ops.broadcast(hidden, (texts, self.heads, tokens, tokens), (0, 3))

    def classifier(self, whole: Weights, weights: Weights) -> tuple[Weights, Activation, Weights]:
        return weights / "pooler.dense", ops.tanh, whole / "classifier"

    def _embedded(self, ports: Ports, weights: Weights, ids: Value) -> Value:
        def rows(table: str, count: int, numbers: Value) -> Value:
            with (weights / table).at():
                return ops.look_up((weights / table).matrix(count, self.width), numbers)

        x = rows("word_embeddings", self.vocabulary, ids)
        with weights.at():
            if self.types:
                types = ports.named("token_type_ids", i32, "texts", "tokens")
                x += rows("token_type_embeddings", self.types, ops.minimum(types, self.types - 1))
            x += rows("position_embeddings", self.positions, self.places(ids))
        return self._norm(weights / "LayerNorm", x)

    def _layer(self, weights: Weights, x: Value, bias: Value) -> Value:
        depth = self.width // self.heads
        with weights.at():
            projected = (linear(weights / part, x, self.width, True) for part in self.attention)
            q, k, v = (ops.transpose(split_heads(y, depth), _BY_HEAD) for y in projected)
            mixed = ops.transpose(ops.attention(q, k, v, bias, scale=depth**-0.5), _BY_HEAD)
            mixer, norm = (weights / part for part in self.mixer)
            x = self._norm(norm, linear(mixer, ops.reshape(mixed, x.shape), self.width, True) + x)
            up, down, norm = (weights / part for part in self.feed_forward)
            inner = self.activation(linear(up, x, self.inner, True))
            return self._norm(norm, linear(down, inner, self.width, True) + x)

    def _norm(self, weights: Weights, x: Value) -> Value:
        """The first checkpoints have TensorFlow's names."""
        names = ("gamma", "beta") if "gamma" in weights else ("weight", "bias")
        with weights.at():
            scale, bias = (like(x, weights.constant(name, self.width)) for name in names)
            return ops.normalize(x, epsilon=self.epsilon) * scale + bias


class DistilBert(Bert):
    prefix = "distilbert"
    keys = "dim", "hidden_dim", "n_heads", "n_layers"
    activation_key = "activation"
    stack = "transformer.layer"
    attention = "attention.q_lin", "attention.k_lin", "attention.v_lin"
    mixer = "attention.out_lin", "sa_layer_norm"
    feed_forward = "ffn.lin1", "ffn.lin2", "output_layer_norm"
    segmented = False

    def classifier(self, whole: Weights, weights: Weights) -> tuple[Weights, Activation, Weights]:
        return whole / "pre_classifier", ACTIVATIONS["relu"], whole / "classifier"


class Roberta(Bert):
    """Positions start after the number of the padding token, and that token takes up none."""

    prefix = "roberta"

    @classmethod
    def context(cls, config: Config) -> int:
        positions = super().context(config)
        return positions - config.count("pad_token_id", 1, low=0, high=positions - 2) - 1

    def places(self, ids: Value) -> Value:
        padding = self.config.count("pad_token_id", 1, low=0)
        counted = ops.convert(ops.not_equal(ids, padding), i64)
        return ops.cumulate(counted, ops.SUM, 1) * counted + padding

    def classifier(self, whole: Weights, weights: Weights) -> tuple[Weights, Activation, Weights]:
        return whole / "classifier.dense", ops.tanh, whole / "classifier.out_proj"


class MPNet(Roberta):
    """Its heads also have a bias for each bucket of distances from query to key."""

    prefix = "mpnet"
    attention = "attention.attn.q", "attention.attn.k", "attention.attn.v"
    mixer = "attention.attn.o", "attention.LayerNorm"
    segmented = False

    def bias(self, weights: Weights, mask: Value) -> Value:
        masked, tokens = super().bias(weights, mask), mask.shape[1]
        count = self.config.count("relative_attention_num_buckets", 2 * _BUCKETS, 2 * _BUCKETS)
        table = (weights / "encoder.relative_attention_bias").constant("weight", count, self.heads)
        buckets = np.array([_bucket(n) for n in range(-_FAR, _FAR + 1)])
        by_distance = ops.take(ops.transpose(table, (1, 0)), ops.constant(buckets), 1)
        query, key = (ops.broadcast(ops.iota(tokens), (tokens, tokens), [n]) for n in (0, 1))
        distances = ops.clamp(key - query, -_FAR, _FAR)
        return masked + like(masked, ops.take(by_distance, distances + _FAR, 1))


_BUCKETS, _FAR = 16, 128
"""On each side, and a distance from which all are in the last."""


def _bucket(distance: int) -> int:
    """One for each distance below 8, and from there two for each doubling."""
    near = abs(distance) if abs(distance) < 8 else (distance * distance).bit_length() + 1
    return min(near, _BUCKETS - 1) + _BUCKETS * (distance > 0)


ENCODERS: dict[str, type[Bert]] = {
    "bert": Bert,
    "camembert": Roberta,
    "distilbert": DistilBert,
    "mpnet": MPNet,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}
"""By a config's `model_type`."""


def encoder(checkpoint: Checkpoint, scores: bool = False) -> Bert:
    """Only the config is read until it is called."""
    config = Config(checkpoint.name, checkpoint.config)
    return config.choice("model_type", ENCODERS, "families of encoders")(checkpoint, config, scores)
