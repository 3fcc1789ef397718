"""Gemma 3, in which most layers see only the last tokens, and norms wrap each part of a layer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from trivet import ops
from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import Step
from trivet.frontends.families.layers import Weights, activation, onto, rms_norm
from trivet.frontends.families.llama import GLOBAL, LOCAL, Llama
from trivet.frontends.families.rope import Rope, rope_of
from trivet.ir.graph import Value

_THETAS = {GLOBAL: ("rope_theta", 1e6), LOCAL: ("rope_local_base_freq", 1e4)}


class Gemma3(Llama):
    defaults: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "tie_word_embeddings": True,
    }
    norms_heads = True

    def read(self, config: Config) -> None:
        config.expect(attn_logit_softcapping=None, use_bidirectional_attention=False)
        super().read(config)
        self.activation = activation(config, "hidden_activation", "gelu_pytorch_tanh")
        self.scale = 1 / math.sqrt(config.number("query_pre_attn_scalar", 256))
        self.cap = config.number("final_logit_softcapping", 0, zero=True)

    def biases(self, config: Config) -> tuple[bool, bool, bool]:
        return config.flag("attention_bias"), config.flag("attention_bias"), False

    def layer_kinds(self, config: Config) -> list[str]:
        every = config.count("sliding_window_pattern", 6)
        usual = [LOCAL if (n + 1) % every else GLOBAL for n in range(self.layers)]
        return self.listed_kinds(config) or usual

    def rope(self, config: Config, kind: str) -> Rope:
        kinds = config.section("rope_parameters")
        if not set(kinds.values) <= set(_THETAS):
            raise config.invalid("rope_parameters", f"in sections {LOCAL} and {GLOBAL}")
        options = kinds.section(kind)
        if kind == GLOBAL and config.has("rope_scaling"):
            options = config.section("rope_scaling").over(options.values)
        return rope_of(config, options, config.number(*_THETAS[kind]), self.depth)

    def logits(self, step: Step, weights: Weights) -> Value:
        places = "model", "language_model.model", "model.language_model", "language_model", ""
        model = weights.holding("embed_tokens.weight", *places)
        x, table = self.embedded(model / "embed_tokens", step, self.width)
        with (model / "embed_tokens").at():
            x *= math.sqrt(self.width)
        x = self.body(step, model, x)
        with (head := weights.holding("weight", "lm_head", "language_model.lm_head")).at():
            scores = self.scores(head, x, table)
            return ops.tanh(scores / self.cap) * self.cap if self.cap else scores

    def layer(self, step: Step, n: int, weights: Weights, x: Value) -> Value:
        y = self.norm(weights / "input_layernorm", x)
        y = self.attention(step, n, weights / "self_attn", y)
        x = onto(step.needed(n, x), self.norm(weights / "post_attention_layernorm", y))
        y = self.mlp(n, weights / "mlp", self.norm(weights / "pre_feedforward_layernorm", x))
        return onto(x, self.norm(weights / "post_feedforward_layernorm", y))

    def norm(self, weights: Weights, x: Value) -> Value:
        return rms_norm(weights, x, self.epsilon, shifted=True)


class MultimodalGemma3(Gemma3):
    """The part that reads and writes text."""

    def read(self, config: Config) -> None:
        text = config.section("text_config").over(self.defaults)
        super().read(text)
        self.tied = self.tied and config.flag("tie_word_embeddings", True)
