"""Translates a GGUF's metadata into transformers' configs, with llama.cpp's defaults."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from trivet.errors import Error, UnsupportedError
from trivet.frontends.checkpoints.gguf.stored import Stored
from trivet.frontends.checkpoints.tensors import damaged

Config = dict[str, Any]
_SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
_YARN = {
    "original_context_length": "original_max_position_embeddings",
    "yarn_attn_factor": "attention_factor",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
}
_GEMMA_27B_LAYERS = 62


@dataclass(frozen=True)
class _Model:
    name: str
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Stored]

    def key(self, key: str) -> str:
        return f"{self.metadata['general.architecture']}.{key}"

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata.get(self.key(key), default)

    def number(self, key: str, default: float | None = None) -> float:
        if (found := self.get(key, default)) is None:
            raise damaged(self.name, f"its metadata lacks {self.key(key)}")
        if isinstance(found, list):
            raise self.unsupported(f"a {self.key(key)} for each layer")
        if type(found) not in (int, float) or not 0 <= found < math.inf:
            raise damaged(self.name, f"its {self.key(key)} is {found!r}")
        return cast(float, found)

    def count(self, key: str, default: int | None = None) -> int:
        found = self.number(key, default)
        if not isinstance(found, int) or not found:
            raise damaged(self.name, f"its {self.key(key)} is {found!r}")
        return found

    def unsupported(self, what: str) -> Error:
        return UnsupportedError(f"{self.name} has {what}.\nFix: use another model.")


def check_architecture(name: str, metadata: Mapping[str, Any]) -> None:
    if (architecture := metadata.get("general.architecture")) is None:
        raise damaged(name, "its metadata lacks general.architecture")
    if str(architecture) not in _ARCHITECTURES:
        raise UnsupportedError(
            f"{name} is of the family {architecture!r}, which trivet cannot read from a GGUF.\n"
            f"Fix: use one of {', '.join(_ARCHITECTURES)}, or the model's safetensors."
        )


def config_of(name: str, metadata: Mapping[str, Any], tensors: Mapping[str, Stored]) -> Config:
    if (embeddings := tensors.get("token_embd.weight")) is None:
        raise damaged(name, "it has no tensor 'token_embd.weight'")
    config = _ARCHITECTURES[metadata["general.architecture"]](_Model(name, metadata, tensors))
    tied = "output.weight" not in tensors
    return (
        config
        | _tokens(metadata)
        | {"vocab_size": embeddings.shape[0], "tie_word_embeddings": tied}
    )


def generation_of(metadata: Mapping[str, Any]) -> Config:
    given = {name: metadata.get(f"general.sampling.{key}") for key, name in _SAMPLING.items()}
    return _tokens(metadata) | {name: x for name, x in given.items() if type(x) in (int, float)}


def _tokens(metadata: Mapping[str, Any]) -> Config:
    def ids(*roles: str) -> list[int]:
        found = (metadata.get(f"tokenizer.ggml.{role}_token_id") for role in roles)
        return [*dict.fromkeys(x for x in found if type(x) is int)]

    found = {"bos_token_id": ids("bos"), "eos_token_id": ids("eos", "eot", "eom")}
    return {key: x if len(x) > 1 else x[0] for key, x in found.items() if x}


def _rotary_decoder(model: _Model, theta: float = 10000.0) -> Config:
    width, heads = model.count("embedding_length"), model.count("attention.head_count")
    depth = model.count("attention.key_length", width // heads)
    for key in "attention.value_length", "rope.dimension_count":
        if model.count(key, depth) != depth:
            raise model.unsupported(f"a {model.key(key)} other than its heads' depth of {depth}")
    config = {
        "hidden_size": width,
        "intermediate_size": model.number("feed_forward_length", 0),
        "num_hidden_layers": model.count("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": model.count("attention.head_count_kv", heads),
        "head_dim": depth,
        "max_position_embeddings": model.count("context_length"),
        "rms_norm_eps": model.number("attention.layer_norm_rms_epsilon"),
        "rope_theta": model.number("rope.freq_base", theta),
        "rope_scaling": _rope_scaling(model),
        "attention_bias": "blk.0.attn_q.bias" in model.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in model.tensors,
    }
    if (factors := model.tensors.get("rope_freqs.weight")) is not None:
        if factors.shape != (depth // 2,):
            raise damaged(model.name, f"its rope_freqs has shape {list(factors.shape)}")
        config["rope_factors"] = factors.floats().tolist()  # each divides a frequency
    return config


def _rope_scaling(model: _Model) -> Config | None:
    kind = model.get("rope.scaling.type", "linear")
    factor = model.number("rope.scaling.factor", model.number("rope.scale_linear", 0))
    if model.number("rope.scaling.attn_factor", 1) != 1:
        raise model.unsupported(f"a {model.key('rope.scaling.attn_factor')}")
    if kind == "none" or (kind in ("linear", "yarn") and factor in (0, 1)):
        return None
    given = {name: model.number(f"rope.scaling.{key}", 0) for key, name in _YARN.items()}
    return {"rope_type": kind, "factor": factor} | {name: x for name, x in given.items() if x}


def _gated(family: str) -> Callable[[_Model], Config]:
    def config(model: _Model) -> Config:
        if family != "qwen3_moe" and model.number("expert_count", 0):
            raise model.unsupported("a mixture of experts, which trivet runs only for qwen3moe")
        return {"model_type": family, "hidden_act": "silu"} | _rotary_decoder(model)

    return config


def _qwen3_moe(model: _Model) -> Config:
    config, used = _gated("qwen3_moe")(model), model.count("expert_used_count")
    inner = model.count("expert_feed_forward_length", config["intermediate_size"] // used)
    return config | {
        "intermediate_size": config["intermediate_size"] or inner * used,
        "moe_intermediate_size": inner,
        "num_experts": model.count("expert_count"),
        "num_experts_per_tok": used,
        "norm_topk_prob": model.get("expert_weights_norm", True),
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
    }


def _gemma3(model: _Model) -> Config:
    config = _rotary_decoder(model, theta=1e6)
    layers, window = config["num_hidden_layers"], model.number("attention.sliding_window", 0)
    if layers > len(model.tensors):
        raise damaged(model.name, f"it claims {layers:,} layers")
    if not isinstance(slides := model.get("attention.sliding_window_pattern"), list):
        period = model.count("attention.sliding_window_pattern", 6)
        slides = [(n + 1) % period for n in range(layers)]
    # The converter leaves the queries' scale out. llama.cpp tells the one size that differs so.
    usual = config["hidden_size"] // config["num_attention_heads"]
    scalar = usual if layers == _GEMMA_27B_LAYERS else config["head_dim"]
    scale = model.number("attention.scale", 0)
    return config | {
        "model_type": "gemma3_text",
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 1 / (scale * scale) if scale else scalar,
        "sliding_window": window or config["max_position_embeddings"],
        "layer_types": ["sliding_attention" if window and x else "full_attention" for x in slides],
        "rope_local_base_freq": model.number("rope.freq_base_swa", 10000.0),
        "final_logit_softcapping": model.number("final_logit_softcapping", 0) or None,
    }


def _gpt2(model: _Model) -> Config:
    return {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "n_embd": model.count("embedding_length"),
        "n_inner": model.count("feed_forward_length"),
        "n_layer": model.count("block_count"),
        "n_head": model.count("attention.head_count"),
        "n_positions": model.count("context_length"),
        "layer_norm_epsilon": model.number("attention.layer_norm_epsilon"),
    }


_ARCHITECTURES: dict[str, Callable[[_Model], Config]] = {
    "llama": _gated("llama"),
    "qwen2": _gated("qwen2"),
    "qwen3": _gated("qwen3"),
    "qwen3moe": _qwen3_moe,
    "gemma3": _gemma3,
    "gpt2": _gpt2,
}
