"""Tiny encoders with random weights, as sentence-transformers saves them."""

import json
import string

from safetensors.numpy import save_file

from support.checkpoints import random_tensors, write_checkpoint

WIDTH, INNER, HEADS, LAYERS, POSITIONS = 16, 32, 2, 2, 160
SPECIALS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
PIECES = [*SPECIALS, *string.ascii_lowercase, *(f"##{x}" for x in string.ascii_lowercase), ":"]
TEXTS = [
    "a cat",
    "",
    "The Dog sat on [PAD] it",
    "größe 日本",
    string.ascii_lowercase[:20] + " x" * 200,
]
QUERY = "where is the cat"
TORCH = "torch.nn.modules"

_BERT = "attention.self.query attention.self.key attention.self.value attention.output.dense"
_FED = "intermediate.dense output.dense output.LayerNorm"
_LAYERS = {
    "bert": f"encoder.layer {_BERT} attention.output.LayerNorm {_FED}",
    "mpnet": f"encoder.layer {' '.join(f'attention.attn.{x}' for x in 'qkvo')} "
    f"attention.LayerNorm {_FED}",
    "distilbert": f"transformer.layer {' '.join(f'attention.{x}_lin' for x in [*'qkv', 'out'])} "
    f"sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
_CLASSES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "mpnet": "MPNet",
    "xlm-roberta": "XLMRoberta",
}
_CLASSIFIERS = {
    "bert": ("bert.pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
}


def tokenizer_files(typed=True):
    """It asks for padding and truncation, as published ones do, which nobody is to follow."""

    def piece(kind, name, type=0):
        return {kind: {"id": name, "type_id": type}}

    single = [
        piece("SpecialToken", "[CLS]"),
        piece("Sequence", "A"),
        piece("SpecialToken", "[SEP]"),
    ]
    second = [piece("Sequence", "B", 1), piece("SpecialToken", "[SEP]", 1)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specials = {x: {"id": x, "ids": [n], "tokens": [x]} for n, x in enumerate(SPECIALS)}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {x: n for n, x in enumerate(PIECES)}}
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 9,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "padding": padding | {"pad_id": 1, "pad_type_id": 0, "pad_token": "[PAD]"},
        "added_tokens": [
            {"id": n, "content": x, "special": True} | flags for n, x in enumerate(SPECIALS)
        ],
        "normalizer": None,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": single + second,
            "special_tokens": specials,
        },
        "decoder": None,
        "model": model,
    }
    config = {f"{x[1:-1].lower()}_token": x for x in SPECIALS}
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 150}
    config["model_input_names"] = ["input_ids", "attention_mask", *["token_type_ids"] * typed]
    return {"tokenizer.json": tokenizer, "tokenizer_config.json": config}


def encoder_shapes(family, labels=0):
    stack, *parts = _LAYERS.get(family, _LAYERS["bert"]).split()
    square, norm = (WIDTH, WIDTH), (WIDTH,)
    sizes = [square] * 4 + [norm, (INNER, WIDTH), (WIDTH, INNER), norm]
    biased = {"embeddings.LayerNorm": norm}
    for n in range(LAYERS):
        biased |= {f"{stack}.{n}.{part}": size for part, size in zip(parts, sizes, strict=True)}
    tables = {"embeddings.word_embeddings": (len(PIECES), WIDTH)}
    tables["embeddings.position_embeddings"] = POSITIONS, WIDTH
    if family == "mpnet":
        tables["encoder.relative_attention_bias"] = 32, HEADS
    elif family != "distilbert":
        tables["embeddings.token_type_embeddings"] = 1 + (family == "bert"), WIDTH
    if labels:
        prefix = family.removeprefix("xlm-")
        biased, tables = ({f"{prefix}.{x}": n for x, n in y.items()} for y in (biased, tables))
        hidden, last = _CLASSIFIERS.get(family, ("classifier.dense", "classifier.out_proj"))
        biased |= {hidden: square, last: (labels, WIDTH)}
    shapes = {f"{name}.weight": shape for name, shape in (tables | biased).items()}
    return shapes | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


def write_encoder(folder, family="bert", *, labels=0, modules=None, files=None, **changes):
    """`modules` has the kind and config of each after the encoder. `changes` are to its config."""
    keys = "hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"
    keys = ("dim", "hidden_dim", "n_heads", "n_layers") if family == "distilbert" else keys
    config = dict(zip(keys, (WIDTH, INNER, HEADS, LAYERS), strict=True))
    config |= {"model_type": family, "vocab_size": len(PIECES), "pad_token_id": 1}
    config |= {"max_position_embeddings": POSITIONS, "type_vocab_size": 1 + (family == "bert")}
    if labels:
        config["architectures"] = [f"{_CLASSES[family]}ForSequenceClassification"]
        config["id2label"] = {str(n): f"label {n}" for n in range(labels)}
    tensors = random_tensors(encoder_shapes(family, labels))
    files = tokenizer_files(family == "bert") | (files or {})
    write_checkpoint(folder, config | changes, tensors, files=files)
    if modules is not None:
        write_modules(folder, modules)
    return folder


def write_modules(folder, modules):
    listed = [("Transformer", "")]
    for n, (kind, config) in enumerate(modules, 1):
        listed.append((kind, (home := folder / f"{n}_{kind}").name))
        shapes = {}
        if kind == "Dense":
            shape = config["out_features"], config["in_features"]
            shapes = {"linear.weight": shape} | (
                {"linear.bias": shape[:1]} if config["bias"] else {}
            )
            shapes |= {"residual.weight": shape} if config.get("use_residual") else {}
        elif kind == "LayerNorm":
            shapes = dict.fromkeys(("norm.weight", "norm.bias"), (config["dimension"],))
        if config:
            home.mkdir()
            (home / "config.json").write_text(json.dumps(config))
        if shapes:
            save_file(random_tensors(shapes, n), home / "model.safetensors", {"format": "pt"})
    entries = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(listed)
    ]
    (folder / "modules.json").write_text(json.dumps(entries))


def pooling(**config):
    return "Pooling", {"word_embedding_dimension": WIDTH, **config}


def dense(inputs, outputs, activation, **config):
    sizes = {"in_features": inputs, "out_features": outputs, "bias": True}
    return "Dense", sizes | {"activation_function": f"{TORCH}.{activation}", **config}


NORMALIZE = "Normalize", {}
MEAN = [pooling(pooling_mode_mean_tokens=True), NORMALIZE]
_OLD = "lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "max_tokens", "cls_token"
_NEW = ["mean", "lasttoken", "weightedmean", "cls", "max"]
_PROMPTS = {"prompts": {"ask": "query: ", "other": "x"}, "default_prompt_name": "ask"}
CASES = {
    **{family: {"family": family} for family in _CLASSES},
    **{f"{family} that scores": {"family": family, "labels": 1} for family in _CLASSES},
    "three labels": {"labels": 3},
    "raw scores": {"labels": 1, "sbert_ce_default_activation_function": f"{TORCH}.linear.Identity"},
    "squashed scores": {
        "labels": 1,
        "sentence_transformers": {"activation_fn": f"{TORCH}.activation.Tanh"},
    },
    "normalized": {"modules": MEAN},
    "short and in lower case": {
        "modules": MEAN,
        "files": {"sentence_bert_config.json": {"max_seq_length": 12, "do_lower_case": True}},
    },
    "old poolings": {"modules": [pooling(**{f"pooling_mode_{x}": True for x in _OLD})]},
    "a prompt, cut short": {
        "modules": MEAN,
        "files": {"config_sentence_transformers.json": _PROMPTS | {"truncate_dim": 5}},
    },
    "a prompt that is not pooled": {
        "modules": [pooling(pooling_mode=_NEW, include_prompt=False)],
        "files": {"config_sentence_transformers.json": _PROMPTS},
    },
    "layers": {
        "modules": [
            pooling(pooling_mode="cls"),
            dense(WIDTH, 20, "activation.Tanh"),
            NORMALIZE,
            dense(20, 7, "linear.Identity", bias=False, use_residual=True),
            ("LayerNorm", {"dimension": 7}),
            NORMALIZE,
        ]
    },
}
"""Arguments of `write_encoder`. tools/encoder_references.py records what each should give."""
