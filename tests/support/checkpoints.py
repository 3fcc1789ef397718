"""Writes tiny checkpoints, with the formats' own libraries."""

import json

import numpy as np
from safetensors.numpy import save_file

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 272,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}


def random_tensors(shapes, seed=0):
    """Of sizes that keep activations near 1: a norm's weights are near 1, and biases are small."""
    rng = np.random.default_rng(seed)

    def drawn(name, shape):
        values = rng.standard_normal(shape, np.float32)
        if len(shape) > 1:
            return values * shape[-1] ** -0.5
        return values / 8 + np.float32(not name.endswith("bias"))

    return {name: drawn(name, shape) for name, shape in shapes.items()}


def llama_shapes(config):
    width, inner, heads = (
        config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    depth = config.get("head_dim", width // heads)
    keys = config["num_key_value_heads"] * depth
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * depth, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, heads * depth),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    for n in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def write_checkpoint(folder, config, tensors, *, dtype=None, shards=1, files=None):
    """Gives the folder. `files` has other files by name, as text or as what becomes JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    files, homes = {"config.json": config, **(files or {})}, {}
    for n in range(shards):
        stem = f"model-{n + 1:05}-of-{shards:05}" if shards > 1 else "model"
        part = {name: np.array(tensors[name], dtype, order="C") for name in [*tensors][n::shards]}
        save_file(part, folder / f"{stem}.safetensors", {"format": "pt"})
        homes |= dict.fromkeys(part, f"{stem}.safetensors")
    if shards > 1:
        files["model.safetensors.index.json"] = {"weight_map": homes}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def write_llama(folder, *, seed=0, dtype=None, shards=1, files=None, **changes):
    """With random weights, and `changes` to its config."""
    config = LLAMA | changes
    tensors = random_tensors(llama_shapes(config), seed)
    return write_checkpoint(folder, config, tensors, dtype=dtype, shards=shards, files=files)
