"""Records what transformers makes of tiny decoders: python tools/decoder_references.py

It needs PyTorch and pytest. Run it under transformers 4 and 5, which save checkpoints in their
own ways. The weights are not kept, since the tests draw the same ones from their shapes.
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.numpy import load_file

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.decoders import COLUMNS, ROWS, TOKENS, write_case  # noqa: E402

MAJOR = int(transformers.__version__.split(".")[0])
SIZES = {
    "vocab_size": 72,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
QWEN = SIZES | {"rope_theta": 1e6}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
EXPERTS = QWEN | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = SIZES | {"num_hidden_layers": 3, "head_dim": 32, "sliding_window": 9}
GEMMA |= {"sliding_window_pattern": 2, "query_pre_attn_scalar": 24}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0, "image_size": 14}
VISION |= {"num_attention_heads": 1, "patch_size": 7, "vision_use_head": False}
GPT2 = {"vocab_size": 72, "n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 64}
GPT2 |= {"bos_token_id": 1, "eos_token_id": 1}


def scaled(kind, **options):
    return {"rope_scaling": {"rope_type": kind, "factor": 4.0, **options}}


ORIGINAL = {"original_max_position_embeddings": 32}
BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
CASES = {
    "llama": ("llama", SIZES),
    "llama, biased": (
        "llama",
        SIZES | {"attention_bias": True, "mlp_bias": True, "head_dim": 10, "hidden_act": "gelu"},
    ),
    "llama 3, tied": (
        "llama",
        SIZES | {"tie_word_embeddings": True} | scaled("llama3", **ORIGINAL, **BANDS),
    ),
    "llama, linear": ("llama", SIZES | scaled("linear") | {"hidden_act": "relu"}),
    "llama, dynamic": ("llama", SIZES | scaled("dynamic") | {"hidden_act": "quick_gelu"}),
    "llama, yarn": (
        "llama",
        SIZES | scaled("yarn", **ORIGINAL, beta_fast=2.0, mscale=2.0, mscale_all_dim=0.5),
    ),
    "mistral": ("mistral", SIZES | {"sliding_window": 9}),
    "qwen2": ("qwen2", QWEN),
    "qwen2, sliding": ("qwen2", QWEN | SLIDING),
    "qwen3, yarn": ("qwen3", QWEN | {"head_dim": 32} | scaled("yarn", **ORIGINAL)),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    "qwen3_moe, partly dense": (
        "qwen3_moe",
        EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "gemma3_text": ("gemma3_text", GEMMA | {"final_logit_softcapping": 2.0}),
    "gemma3": ("gemma3", {"text_config": GEMMA | scaled("linear"), "vision_config": VISION}),
    "gpt2": ("gpt2", GPT2),
    "gpt2, scaled by layer": (
        "gpt2",
        GPT2 | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 40},
    ),
}
if MAJOR < 5:
    del CASES["qwen2, sliding"]  # 4.51 slides either every layer or none, against its own manual


def recorded(name, family, options, folder):
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(options))
    model = transformers.AutoModelForCausalLM.from_config(config)
    # By default, transformers 5 turns its own layout back into that of 4.
    layout = {"save_original_format": False} if MAJOR >= 5 else {}
    model.save_pretrained(folder / "saved", **layout)
    tensors = load_file(folder / "saved" / "model.safetensors")
    case = {
        "config": json.loads((folder / "saved" / "config.json").read_text()),
        "shapes": {name: tensors[name].shape for name in sorted(tensors)},
    }
    model, notes = type(model).from_pretrained(
        write_case(folder / "drawn", case), attn_implementation="eager", output_loading_info=True
    )
    assert not any(notes.values()), (name, notes)
    with torch.no_grad():
        logits = model(input_ids=torch.tensor(TOKENS)[None].long(), use_cache=False).logits[0]
    return case | {"logits": logits[ROWS][:, COLUMNS].double().numpy().round(5).tolist()}


def main():
    lines = []
    for name, (family, options) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            case = recorded(name, family, options, Path(folder))
        lines.append(f"{json.dumps(name)}: {json.dumps(case, separators=(',', ':'))}")
    text = ",\n".join(lines)
    (TESTS / "frontends" / "families" / f"transformers{MAJOR}.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    main()
