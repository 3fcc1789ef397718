"""Converts a tiny checkpoint to GGUF as llama.cpp does, with the gguf package's names."""

import re

import gguf
import numpy as np

KINDS = gguf.GGMLQuantizationType
_ARCHITECTURES = {"qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
_KEYS = {
    "context_length": ("max_position_embeddings", "n_positions"),
    "embedding_length": ("hidden_size", "n_embd"),
    "feed_forward_length": ("intermediate_size", "n_inner"),
    "block_count": ("num_hidden_layers", "n_layer"),
    "attention.head_count": ("num_attention_heads", "n_head"),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.key_length": ("head_dim",),
    "attention.value_length": ("head_dim",),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps",),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon",),
    "rope.freq_base": ("rope_theta",),
    "expert_count": ("num_experts",),
    "expert_used_count": ("num_experts_per_tok",),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "vocab_size": ("vocab_size",),
}
_GEMMA_KEYS = {
    "attention.sliding_window": ("sliding_window",),
    "attention.sliding_window_pattern": ("sliding_window_pattern",),
    "final_logit_softcapping": ("final_logit_softcapping",),
}
_SCALING = {
    "rope_type": "type",
    "factor": "factor",
    "original_max_position_embeddings": "original_context_length",
}
_TYPES = {int: "UINT32", float: "FLOAT32", str: "STRING", bool: "BOOL", list: "ARRAY"}


def converted(config, tensors):
    """The architecture, the metadata and the f32 tensors of its GGUF."""
    architecture = _ARCHITECTURES.get(config["model_type"], config["model_type"])
    keys = _KEYS | (_GEMMA_KEYS if architecture == "gemma3" else {})
    own = {key: config[x] for key, names in keys.items() for x in names if config.get(x)}
    own.setdefault("feed_forward_length", 4 * own["embedding_length"])
    own |= {f"rope.scaling.{_SCALING[x]}": n for x, n in (config.get("rope_scaling") or {}).items()}
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, found = gguf.get_tensor_name_map(number, own["block_count"]), {}
    for name, tensor in tensors.items():
        if ".experts." in name:
            each = (
                re.sub(r"experts\.\d+", f"experts.{n}", name) for n in range(own["expert_count"])
            )
            name, tensor = (
                re.sub(r"experts\.\d+", "experts", name),
                np.stack([tensors[x] for x in each]),
            )
        elif architecture == "llama" and re.search("[qk]_proj", name):
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            halves = tensor.reshape(heads, 2, -1, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        elif architecture == "gemma3" and name.endswith("norm.weight"):
            tensor = tensor + 1
        elif architecture == "gpt2" and ".c_" in name:
            tensor = tensor.T
        found[names.get_name(name, (".weight", ".bias"))] = np.ascontiguousarray(tensor)
    return architecture, {f"{architecture}.{key}": x for key, x in own.items()}, found


def write_gguf(path, architecture, metadata, tensors, kind="F32", **options):
    """Matrices become of that `kind`. A tensor may be a kind and its blocks' bytes instead."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType[_TYPES[type(value)]])
    for name, tensor in tensors.items():
        if not isinstance(tensor, tuple):
            own = kind if tensor.ndim > 1 else "F32"
            tensor = own, gguf.quantize(tensor, KINDS[own])
        writer.add_tensor(name, tensor[1], raw_dtype=KINDS[tensor[0]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
