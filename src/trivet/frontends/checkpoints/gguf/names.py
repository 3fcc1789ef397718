"""Gives a GGUF's tensors transformers' names, and undoes what its converter did to them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from trivet.errors import UnsupportedError
from trivet.frontends.checkpoints.gguf.stored import Stored
from trivet.frontends.checkpoints.tensors import Tensor, damaged

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array

_NAME = re.compile(r"(?:blk\.(?P<layer>\d+)\.)?(?P<stem>\w+)\.(?P<suffix>weight|bias)")
_UNUSED = "v.", "mm.", "rope_freqs."
"""The parts of a model that see images, and what goes into the config."""
_LAYER = "model.layers.{layer}"
_LLAMA = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": f"{_LAYER}.input_layernorm",
    "attn_q": f"{_LAYER}.self_attn.q_proj",
    "attn_k": f"{_LAYER}.self_attn.k_proj",
    "attn_v": f"{_LAYER}.self_attn.v_proj",
    "attn_output": f"{_LAYER}.self_attn.o_proj",
    "ffn_norm": f"{_LAYER}.post_attention_layernorm",
    "ffn_gate": f"{_LAYER}.mlp.gate_proj",
    "ffn_up": f"{_LAYER}.mlp.up_proj",
    "ffn_down": f"{_LAYER}.mlp.down_proj",
}
_QWEN3 = _LLAMA | {f"attn_{x}_norm": f"{_LAYER}.self_attn.{x}_norm" for x in "qk"}
_EXPERTS = {
    f"ffn_{x}_exps": f"{_LAYER}.mlp.experts.{{expert}}.{x}_proj" for x in ("gate", "up", "down")
}
_GEMMA3 = _QWEN3 | {
    "post_attention_norm": f"{_LAYER}.post_attention_layernorm",
    "ffn_norm": f"{_LAYER}.pre_feedforward_layernorm",
    "post_ffw_norm": f"{_LAYER}.post_feedforward_layernorm",
}
_GPT2 = {
    "token_embd": "transformer.wte",
    "position_embd": "transformer.wpe",
    "output_norm": "transformer.ln_f",
    "output": "lm_head",
    "attn_norm": "transformer.h.{layer}.ln_1",
    "attn_qkv": "transformer.h.{layer}.attn.c_attn",
    "attn_output": "transformer.h.{layer}.attn.c_proj",
    "ffn_norm": "transformer.h.{layer}.ln_2",
    "ffn_up": "transformer.h.{layer}.mlp.c_fc",
    "ffn_down": "transformer.h.{layer}.mlp.c_proj",
}
_NAMES = {
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3 | _EXPERTS | {"ffn_gate_inp": f"{_LAYER}.mlp.gate"},
    "gemma3_text": _GEMMA3,
    "gpt2": _GPT2,
}
_PAIRED = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}


def renamed(
    name: str, config: Mapping[str, Any], stored: Mapping[str, Stored]
) -> dict[str, Tensor]:
    """A tensor with no such name is refused, since the model would be wrong without it."""
    names, tensors, unknown = _NAMES[config["model_type"]], {}, []
    for key, tensor in stored.items():
        if (parts := _NAME.fullmatch(key)) and (template := names.get(parts["stem"])):
            forms = _forms(f"tensor {key!r} of {name}", config, parts["stem"], tensor)
            for expert, form in enumerate(forms):
                stem = template.format(layer=parts["layer"], expert=expert)
                tensors[f"{stem}.{parts['suffix']}"] = form
        elif not key.startswith(_UNUSED):
            unknown.append(key)
    if unknown:
        raise UnsupportedError(
            f"{name} has tensors that are no part of {config['model_type']} as trivet knows it: "
            f"{', '.join(map(repr, unknown[:10]))}.\nFix: use the model's safetensors."
        )
    return tensors


def _forms(what: str, config: Mapping[str, Any], stem: str, tensor: Stored) -> Iterator[Tensor]:
    family, shape = config["model_type"], tensor.shape
    if stem in _EXPERTS:
        if len(shape) != 3 or shape[0] != config["num_experts"]:
            raise damaged(what, f"its shape, {list(shape)}, is not a matrix for each expert")
        yield from (Tensor(shape[1:], tensor.part(n).read) for n in range(shape[0]))
    elif family == "llama" and stem in _PAIRED:
        heads = config[_PAIRED[stem]]
        if shape[0] % (2 * heads) or (len(shape) == 1 and tensor.kind.startswith("Q")):
            raise damaged(what, f"its shape, {list(shape)}, is not pairs for {heads} heads")
        yield Tensor(shape, partial(tensor.read, heads))
    elif family == "gemma3_text" and stem.endswith("norm"):
        yield Tensor(shape, partial(_less_one, tensor))
    else:
        yield Tensor(shape, tensor.read, family == "gpt2" and stem.startswith(("attn", "ffn")))


def _less_one(tensor: Stored) -> Array:
    return tensor.floats() - 1
