"""Qwen2, Qwen3, and Qwen3's mixture of experts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from trivet.frontends.families.config import Config
from trivet.frontends.families.experts import Mixture
from trivet.frontends.families.layers import Weights
from trivet.frontends.families.llama import GLOBAL, LOCAL, Llama
from trivet.ir.graph import Value


class Qwen2(Llama):
    defaults: ClassVar[Mapping[str, Any]] = {
        **Llama.defaults,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
    }

    def biases(self, config: Config) -> tuple[bool, bool, bool]:
        return True, False, False

    def layer_kinds(self, config: Config) -> list[str]:
        listed = self.listed_kinds(config)
        if not _slides(config):
            if LOCAL in listed:
                raise config.invalid("layer_types", f"all {GLOBAL}, since no window is in use")
            return [GLOBAL] * self.layers
        first = config.count("max_window_layers", 28, low=0)
        return listed or [LOCAL if n >= first else GLOBAL for n in range(self.layers)]


class Qwen3(Qwen2):
    defaults: ClassVar[Mapping[str, Any]] = {**Qwen2.defaults, "head_dim": 128}
    norms_heads = True

    def biases(self, config: Config) -> tuple[bool, bool, bool]:
        return config.flag("attention_bias"), config.flag("attention_bias"), False


class Qwen3Experts(Qwen3):
    defaults: ClassVar[Mapping[str, Any]] = {
        **Qwen2.defaults,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
    }

    def read(self, config: Config) -> None:
        super().read(config)
        key = "num_local_experts" if config.has("num_local_experts") else "num_experts"
        experts, every = config.count(key, 128, low=0), config.count("decoder_sparse_step", 1)
        dense = config.items("mlp_only_layers", lambda x: type(x) is int, "numbers of layers")
        self.sparse = set(range(every - 1, self.layers if experts else 0, every)) - set(dense)
        self.mixture = Mixture(
            experts,
            config.count("num_experts_per_tok", 8, high=experts) if self.sparse else 0,
            config.count("moe_intermediate_size", 768),
            config.flag("norm_topk_prob"),
            self.activation,
        )

    def layer_kinds(self, config: Config) -> list[str]:
        return [LOCAL if _slides(config) else GLOBAL] * self.layers

    def mlp(self, n: int, weights: Weights, x: Value) -> Value:
        return self.mixture(weights, x) if n in self.sparse else super().mlp(n, weights, x)


def _slides(config: Config) -> bool:
    return config.flag("use_sliding_window") and config.has("sliding_window")
