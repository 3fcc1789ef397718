"""GPT-2, which learns its positions, and stores its weights as `[inputs, outputs]`."""

from __future__ import annotations

import math

from trivet import ops
from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import MOST_LAYERS, Decoder, Step
from trivet.frontends.families.layers import (
    Weights,
    activation,
    layer_norm,
    linear,
    onto,
    split,
    split_heads,
)
from trivet.ir.graph import Value


class GPT2(Decoder):
    def read(self, config: Config) -> None:
        def count(key: str, alias: str, default: int, high: int = 2**30) -> int:
            return config.count(alias if config.has(alias) else key, default, high=high)

        self.vocabulary = config.count("vocab_size", 50257)
        self.tied = config.flag("tie_word_embeddings", True)
        self.layers = count("n_layer", "num_hidden_layers", 12, MOST_LAYERS)
        self.context = count("n_positions", "max_position_embeddings", 1024)
        self.width = count("n_embd", "hidden_size", 768)
        self.heads = count("n_head", "num_attention_heads", 12)
        self.depth, spare = divmod(self.width, self.heads)
        if spare:
            raise config.invalid("n_head", f"a divisor of the width, {self.width}")
        self.inner = config.count("n_inner", 4 * self.width)
        self.epsilon = config.number("layer_norm_epsilon", 1e-5, zero=True)
        self.activation = activation(config, "activation_function", "gelu_new")
        self.scale = 1 / math.sqrt(self.depth) if config.flag("scale_attn_weights", True) else 1.0
        self.scales_by_layer = config.flag("scale_attn_by_inverse_layer_idx")

    def logits(self, step: Step, weights: Weights) -> Value:
        model = weights.holding("wte.weight", "transformer", "")
        x, table = self.embedded(model / "wte", step, self.width)
        with (places := model / "wpe").at():
            x += ops.take(places.constant("weight", self.context, self.width), step.positions, 0)
        for n in range(self.layers):
            with (layer := model / "h" / n).at():
                y = layer_norm(layer / "ln_1", x, self.epsilon)
                x = onto(step.needed(n, x), self.attention(step, n, layer / "attn", y))
                x = onto(x, self.mlp(layer / "mlp", layer_norm(layer / "ln_2", x, self.epsilon)))
        return self.scores(weights / "lm_head", layer_norm(model / "ln_f", x, self.epsilon), table)

    def attention(self, step: Step, n: int, weights: Weights, x: Value) -> Value:
        with weights.at():
            parts = split(_conv1d(weights / "c_attn", x, 3 * self.width), *[self.width] * 3)
            q, k, v = (split_heads(part, self.depth) for part in parts)
            scale = self.scale / (n + 1) if self.scales_by_layer else self.scale
            return _conv1d(weights / "c_proj", step.attend(n, q, k, v, scale), self.width)

    def mlp(self, weights: Weights, x: Value) -> Value:
        with weights.at():
            inner = self.activation(_conv1d(weights / "c_fc", x, self.inner))
            return _conv1d(weights / "c_proj", inner, self.width)


def _conv1d(weights: Weights, x: Value, outputs: int) -> Value:
    return linear(weights, x, outputs, bias=True, transposed=True)
