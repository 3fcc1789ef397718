"""Llama and Mistral, of which most other decoders are variations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import MOST_DEPTH, MOST_LAYERS, Decoder, Step
from trivet.frontends.families.layers import (
    Weights,
    activation,
    linear,
    linears,
    onto,
    rms_norm,
    split_heads,
)
from trivet.frontends.families.rope import Rope, rope_of
from trivet.ir.graph import Value

LOCAL, GLOBAL = "sliding_attention", "full_attention"
"""The kinds of layer."""


class Llama(Decoder):
    defaults: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
    }
    norms_heads: ClassVar[bool] = False
    """Whether each head's queries and keys are normalized."""

    def read(self, config: Config) -> None:
        self.vocabulary, self.tied = config.count("vocab_size"), config.flag("tie_word_embeddings")
        self.layers = config.count("num_hidden_layers", high=MOST_LAYERS)
        self.width, self.inner = config.count("hidden_size"), config.count("intermediate_size")
        self.queries = config.count("num_attention_heads")
        self.heads = config.count("num_key_value_heads", self.queries)
        if self.queries % self.heads:
            raise config.invalid("num_key_value_heads", f"a divisor of the {self.queries} heads")
        self.depth = config.count("head_dim", self.width // self.queries, high=MOST_DEPTH)
        self.scale = 1 / math.sqrt(self.depth)
        self.epsilon = config.number("rms_norm_eps", 1e-6, zero=True)
        self.activation = activation(config, "hidden_act", "silu")
        self.qkv_bias, self.output_bias, self.mlp_bias = self.biases(config)
        self.kinds = self.layer_kinds(config)
        self.windows = {GLOBAL: 0, LOCAL: LOCAL in self.kinds and config.count("sliding_window")}
        self.ropes = {kind: self.rope(config, kind) for kind in dict.fromkeys(self.kinds)}
        self.context = max(rope.context for rope in self.ropes.values())

    def biases(self, config: Config) -> tuple[bool, bool, bool]:
        """Which layers have one: those that go into attention, the one after, and the MLP's."""
        return config.flag("attention_bias"), config.flag("attention_bias"), config.flag("mlp_bias")

    def layer_kinds(self, config: Config) -> list[str]:
        return [GLOBAL] * self.layers

    def listed_kinds(self, config: Config) -> list[str]:
        """Those that the config spells out, if it does."""
        if not config.has("layer_types"):
            return []
        kinds = config.items("layer_types", lambda x: isinstance(x, str), "names", self.layers)
        if not set(kinds) <= {LOCAL, GLOBAL}:
            raise config.unsupported("layer_types", f"it knows {LOCAL} and {GLOBAL}")
        return kinds

    def rope(self, config: Config, kind: str) -> Rope:
        key = "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
        options = config.section(key)
        options.expect(**{LOCAL: None, GLOBAL: None})
        return rope_of(config, options, config.number("rope_theta", 10000), self.depth)

    def logits(self, step: Step, weights: Weights) -> Value:
        model = weights.holding("embed_tokens.weight", "model", "")
        x, table = self.embedded(model / "embed_tokens", step, self.width)
        return self.scores(weights / "lm_head", self.body(step, model, x), table)

    def body(self, step: Step, model: Weights, x: Value) -> Value:
        for n in range(self.layers):
            with (layer := model / "layers" / n).at():
                x = self.layer(step, n, layer, x)
        return self.norm(model / "norm", x)

    def layer(self, step: Step, n: int, weights: Weights, x: Value) -> Value:
        y = self.norm(weights / "input_layernorm", x)
        x = onto(step.needed(n, x), self.attention(step, n, weights / "self_attn", y))
        y = self.norm(weights / "post_attention_layernorm", x)
        return onto(x, self.mlp(n, weights / "mlp", y))

    def norm(self, weights: Weights, x: Value) -> Value:
        return rms_norm(weights, x, self.epsilon)

    def attention(self, step: Step, n: int, weights: Weights, x: Value) -> Value:
        kind, keys = self.kinds[n], self.heads * self.depth
        parts = {"q_proj": self.queries * self.depth, "k_proj": keys, "v_proj": keys}
        with weights.at():
            q, k, v = (
                split_heads(y, self.depth) for y in linears(weights, x, parts, self.qkv_bias)
            )
            if self.norms_heads:
                q, k = self.norm(weights / "q_norm", q), self.norm(weights / "k_norm", k)
            q, k = (self.ropes[kind].turned(y, step.positions) for y in (q, k))
            mixed = step.attend(n, q, k, v, self.scale, self.windows[kind])
        return linear(weights / "o_proj", mixed, self.width, self.output_bias)

    def mlp(self, n: int, weights: Weights, x: Value) -> Value:
        with weights.at():
            gate = self.activation(linear(weights / "gate_proj", x, self.inner, self.mlp_bias))
            gated = linear(weights / "up_proj", x, self.inner, self.mlp_bias) * gate
        return linear(weights / "down_proj", gated, self.width, self.mlp_bias)


class Mistral(Llama):
    defaults: ClassVar[Mapping[str, Any]] = {
        **Llama.defaults,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }

    def biases(self, config: Config) -> tuple[bool, bool, bool]:
        return False, False, False

    def layer_kinds(self, config: Config) -> list[str]:
        usual = LOCAL if config.has("sliding_window") else GLOBAL
        return self.listed_kinds(config) or [usual] * self.layers
