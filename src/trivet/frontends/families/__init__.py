"""Families of models. Each builds a graph from a checkpoint's config and its tensors."""

from __future__ import annotations

from trivet.frontends.checkpoints import Checkpoint
from trivet.frontends.families.config import Config
from trivet.frontends.families.decoding import Decoder
from trivet.frontends.families.gemma import Gemma3, MultimodalGemma3
from trivet.frontends.families.gpt2 import GPT2
from trivet.frontends.families.llama import Llama, Mistral
from trivet.frontends.families.qwen import Qwen2, Qwen3, Qwen3Experts
from trivet.ir import dtypes
from trivet.ir.dtypes import DType

__all__ = ["DECODERS", "Decoder", "decoder"]

DECODERS: dict[str, type[Decoder]] = {
    "gemma3": MultimodalGemma3,
    "gemma3_text": Gemma3,
    "gpt2": GPT2,
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Experts,
}
"""By a config's `model_type`."""


def decoder(checkpoint: Checkpoint, cache_dtype: DType = dtypes.f32) -> Decoder:
    """The front end of a model that generates text. Only the config is read until it is called."""
    config = Config(checkpoint.name, checkpoint.config)
    family = config.choice("model_type", DECODERS, "families of language models")
    return family(checkpoint, config, cache_dtype)
