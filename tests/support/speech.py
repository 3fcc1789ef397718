"""Tiny Whispers with random weights and windows of a second, a tiny Piper voice, and sounds."""

import json

import numpy as np

from support.chatbots import tokenizer_files
from support.checkpoints import random_tensors, write_checkpoint

RATE, TEXT, SPAN, WIDTH = 16_000, 272, 50, 32
NAMES = ["end", "startoftranscript", "en", "fr", "translate", "transcribe", "startofprev"]
IDS = {name: n for n, name in enumerate([*NAMES, "notimestamps"], TEXT)}
WHISPERS = {
    "multilingual": {"num_mel_bins": 80, "tie_word_embeddings": True},
    "english": {"num_mel_bins": 128, "tie_word_embeddings": False},
}
CASES = [
    ("multilingual", 0.7, {}),
    ("multilingual", 0.9, {"language": "en", "task": "translate", "prompt": "in the water"}),
    ("multilingual", 1.0, {"timestamps": True}),
    ("multilingual", 6.123, {}),
    ("english", 0.4, {}),
    ("english", 5.001, {"prompt": "on a wall"}),
]
"""A model, the seconds of `warble` that it hears, and options."""


def warble(seconds):
    """Tones that glide and swell, over a little noise."""
    time = np.arange(round(seconds * RATE)) / RATE
    tones = sum(np.sin(n * (2000 * time + 150 * np.sin(n * 1.7 * time))) for n in (1, 2, 5, 9))
    noise = np.random.default_rng(0).standard_normal(len(time))
    return (tones * np.sin(4 * time) ** 2 / 5 + noise / 3000).astype(np.float32)


def write_whisper(folder, kind, **changes):
    vocabulary, multilingual = TEXT + len(IDS) + SPAN + 1, kind == "multilingual"
    tokens = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), IDS["end"])
    tokens["decoder_start_token_id"] = IDS["startoftranscript"]
    config = {"model_type": "whisper", "vocab_size": vocabulary, "d_model": WIDTH}
    config |= {"max_source_positions": SPAN, "max_target_positions": 40} | tokens | WHISPERS[kind]
    for side in ("encoder", "decoder"):
        config |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
        config[f"{side}_layers"] = 2 if multilingual else 1
    generation = tokens | {
        "suppress_tokens": [*range(35), *range(130, 259), *(IDS[name] for name in NAMES[1:])],
        "begin_suppress_tokens": [35, IDS["end"]],
        "no_timestamps_token_id": IDS["notimestamps"],
        "prev_sot_token_id": IDS["startofprev"],
        "max_initial_timestamp_index": 5,
        "max_length": 40,
        "is_multilingual": multilingual,
    }
    if multilingual:
        generation["lang_to_id"] = {f"<|{name}|>": IDS[name] for name in ("en", "fr")}
        generation["task_to_id"] = {name: IDS[name] for name in ("translate", "transcribe")}
    tokenizer = tokenizer_files()["tokenizer.json"]
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": n, "content": f"<|{name}|>"} for name, n in IDS.items()]
    tensors = random_tensors(_shapes(config))
    tensors["model.decoder.embed_positions.weight"] *= 8  # or it says one token over and over
    tensors["model.decoder.layer_norm.weight"] *= 6  # or the timestamps together always win
    for name in tensors:
        if "encoder_attn.q" in name:  # or it attends to all alike
            tensors[name] *= 4
        if "conv" in name and "weight" in name:
            tensors[name] /= 4
    tensors = {
        name: x.astype("f2").astype("f4") if multilingual else x for name, x in tensors.items()
    }
    files = {"generation_config.json": generation, "tokenizer.json": tokenizer}
    return write_checkpoint(folder, config | changes, tensors, files=files)


def _shapes(config):
    table, square = (config["vocab_size"], WIDTH), (WIDTH, WIDTH)
    shapes = {
        "encoder.conv1": (WIDTH, config["num_mel_bins"], 3),
        "encoder.conv2": (*square, 3),
        "encoder.embed_positions": (SPAN, WIDTH),
        "decoder.embed_positions": (config["max_target_positions"], WIDTH),
        "decoder.embed_tokens": table,
    }
    for side, blocks in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        layer = {"fc1": (48, WIDTH), "fc2": (WIDTH, 48), "final_layer_norm": (WIDTH,)}
        for block in blocks:
            layer |= {f"{block}.{x}_proj": square for x in ("q", "k", "v", "out")}
            layer[f"{block}_layer_norm"] = (WIDTH,)
        for n in range(config[f"{side}_layers"]):
            shapes |= {f"{side}.layers.{n}.{name}": shape for name, shape in layer.items()}
        shapes[f"{side}.layer_norm"] = (WIDTH,)
    biased = [name for name in shapes if "embed" not in name and "k_proj" not in name]
    return (
        {f"model.{name}.weight": shape for name, shape in shapes.items()}
        | {f"model.{name}.bias": shapes[name][:1] for name in biased}
        | ({} if config["tie_word_embeddings"] else {"proj_out.weight": table})
    )


VOICE = """
<ir_version: 10, opset_import: ["": 20]>
voice (int64[1, n] input, int64[1] input_lengths, float[3] scales, int64[1] sid) => (float[m] y)
<int64[1] flat = {-1}, float[1] peak = {1000}> {
    ids = Reshape(input, flat)
    whole = Concat<axis = 0>(sid, input_lengths, ids)
    numbers = Cast<to = 1>(whole)
    noise = RandomUniformLike(peak)
    y = Concat<axis = 0>(peak, noise, scales, numbers)
}
"""
"""Its samples are 1000, a random number, and then all that it was given."""
SYMBOLS = "_^$ ,.?!;:abcdefghijklmnopqrstuvwxyz\u0259\u02c8\u028a\u025c\u02d0\u025b\u0301"


def write_voice(folder, **changes):
    """Gives its ONNX file. `changes` are to its config."""
    import onnx

    config = {
        "audio": {"sample_rate": 22050},
        "phoneme_type": "text",
        "phoneme_id_map": {symbol: [n] for n, symbol in enumerate(SYMBOLS)},
        "inference": {"noise_scale": 0.5, "length_scale": 1.5, "noise_w": 0.25},
        "num_speakers": 3,
        "speaker_id_map": {"ann": 0, "bob": 2},
    }
    onnx.save(onnx.parser.parse_model(VOICE), folder / "voice.onnx")
    (folder / "voice.onnx.json").write_text(json.dumps(config | changes))
    return folder / "voice.onnx"
