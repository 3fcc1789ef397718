"""Makes a tokenizer of the `tokenizers` library from a checkpoint's files, or a GGUF's metadata."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trivet.errors import UnsupportedError
from trivet.llm.extras import from_the_extra

with from_the_extra("a tokenizer"):
    import tokenizers
    from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

if TYPE_CHECKING:
    from trivet.frontends.checkpoints import Checkpoint

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class _Words:
    """How a byte-level tokenizer cuts text into words, and what else goes with that name."""

    pattern: str
    lone_digits: bool = False
    composed: bool = False
    taken_whole: bool = False
    """Whether a word that is in the vocabulary skips the merges."""
    begins: bool = False


_WORDS = {
    **dict.fromkeys(("gpt-2", "default"), _Words(_GPT2)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), _Words(_GPT2, lone_digits=True)),
    **dict.fromkeys(
        ("llama-bpe", "llama3", "llama-v3"), _Words(_LLAMA3, taken_whole=True, begins=True)
    ),
    **dict.fromkeys(("smaug-bpe", "dbrx"), _Words(_LLAMA3)),
    **dict.fromkeys(
        ("qwen2", "deepseek-r1-qwen"), _Words(_LLAMA3.replace("{1,3}", ""), composed=True)
    ),
    "tekken": _Words(_TEKKEN, taken_whole=True, begins=True),
}
"""By a GGUF's `tokenizer.ggml.pre`."""

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_ROLES = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "pad_token": "padding",
    "sep_token": "seperator",  # the format's own spelling
}
"""What transformers and GGUF call each token that has a role."""
_TURN_ENDS = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>"),
    *("<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<eos>"),
)
"""A GGUF names one end where its model has several, so llama.cpp knows these by their text too."""
_GPT2_END = "<|endoftext|>"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class Recipe:
    draft: tokenizers.Tokenizer
    roles: Mapping[str, str]
    """The text of `bos_token`, `eos_token` and so on."""
    ends: Sequence[str]


def recipe_of(checkpoint: Checkpoint) -> Recipe | None:
    if "tokenizer.ggml.tokens" not in (metadata := checkpoint.metadata):
        return _from_files(checkpoint)
    if metadata.get("tokenizer.ggml.model") in (None, "none", "no_vocab"):
        return None
    return _from_metadata(checkpoint.name, metadata)


def _from_files(checkpoint: Checkpoint) -> Recipe | None:
    settings = dict(checkpoint.json("tokenizer_config.json") or {})
    if "eos_token" not in settings:
        settings |= checkpoint.json("special_tokens_map.json") or {}
    added = settings.get("added_tokens_decoder") or {}
    if (text := checkpoint.text("tokenizer.json")) is not None:
        draft = tokenizers.Tokenizer.from_str(text)
    elif (merges := checkpoint.text("merges.txt")) and (ids := checkpoint.json("vocab.json")):
        kind = f"{settings.get('tokenizer_class') or checkpoint.config.get('model_type')}"
        lines = [line for line in merges.split("\n") if line and not line.startswith("#version")]
        words = _WORDS["qwen2" if kind.lower().startswith("qwen") else "gpt-2"]
        draft = _byte_level(ids, [line.rstrip("\r") for line in lines], words)
        later = checkpoint.json("added_tokens.json") or {}
        added = {str(n): {"content": text} for text, n in later.items()} | added
    else:
        return None
    own = _added_in(text or "")
    if "eos_token" not in settings and _GPT2_END in (ids if text is None else own):
        settings = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _GPT2_END) | settings
    named = {
        role: token.get("content") if isinstance(token, dict) else token
        for role, token in settings.items()
        if role.endswith("_token")
    }
    roles = {role: text for role, text in named.items() if isinstance(text, str) and text}
    entries = [added[n] for n in sorted(added, key=int)]
    if text is None:
        entries += [{"content": x, "special": True} for x in roles.values() if x in ids]
    draft.add_tokens([_added(entry) for entry in entries if entry["content"] not in own])
    ends = [roles["eos_token"]] if "eos_token" in roles else []
    return Recipe(draft, roles, ends)


def _added_in(text: str) -> set[str]:
    """A tokenizer.json's added tokens, without parsing its megabytes of vocabulary again."""
    found = re.search(r'"added_tokens"\s*:\s*(?=\[)', text)
    entries = json.JSONDecoder().raw_decode(text, found.end())[0] if found else []
    return {entry["content"] for entry in entries}


def _added(entry: Mapping[str, Any]) -> AddedToken:
    return AddedToken(entry["content"], **{flag: entry[flag] for flag in _FLAGS if flag in entry})


def _from_metadata(name: str, metadata: Mapping[str, Any]) -> Recipe:
    def field(key: str, default: Any = None) -> Any:
        return metadata.get(f"tokenizer.ggml.{key}", default)

    def token(role: str) -> str | None:
        n = field(f"{role}_token_id", -1)
        return str(texts[n]) if 0 <= n < len(texts) else None

    texts = field("tokens")
    kinds = dict(zip(texts, field("token_type") or [_NORMAL] * len(texts), strict=True))
    ids = {text: n for n, text in enumerate(texts)}
    roles = {role: text for role, key in _ROLES.items() if (text := token(key))}
    if (model := field("model")) == "gpt2":
        if (words := _WORDS.get(pre := field("pre", "default"))) is None:
            raise _unsupported(name, f"the pre-tokenizer {pre!r}", _WORDS)
        draft, begins = _byte_level(ids, field("merges", ()), words), words.begins
    elif model == "llama":
        scored = zip(texts, field("scores") or [0] * len(texts), strict=True)
        scores = {text: score for text, score in scored if kinds[text] == _NORMAL}
        unknown = next((text for text, kind in kinds.items() if kind == _UNKNOWN), None)
        draft, begins = _sentence_piece(ids, scores, unknown, field("add_space_prefix", True)), True
    else:
        raise _unsupported(name, f"a tokenizer of the kind {model!r}", ("gpt2", "llama"))
    ends = [text for text in map(token, ("eos", "eot", "eom")) if text]
    ends += [text for text in _TURN_ENDS if kinds.get(text, _NORMAL) != _NORMAL]
    kinds |= dict.fromkeys(ends, _CONTROL)
    added = [
        AddedToken(text, normalized=False, special=kind != _USER_DEFINED)
        for text, kind in kinds.items()
        if text and kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    ]
    draft.add_tokens(added)
    before, after = (
        [{"ids": [ids[text]]}]
        if field(f"add_{role}_token", usual) and (text := token(role))
        else []
        for role, usual in (("bos", begins), ("eos", False))
    )
    draft.post_processor = processors.TemplateProcessing([*before, {"seq": "A"}, *after])
    return Recipe(draft, roles, ends)


def _byte_level(ids: dict[str, int], merges: Iterable[str], words: _Words) -> tokenizers.Tokenizer:
    pairs = [(left, right) for left, right in (merge.split(" ") for merge in merges)]
    draft = tokenizers.Tokenizer(
        models.BPE(ids, pairs, ignore_merges=words.taken_whole, byte_level=True)
    )
    digits = [pre_tokenizers.Digits(individual_digits=True)] if words.lone_digits else []
    draft.pre_tokenizer = pre_tokenizers.Sequence(
        [*digits, pre_tokenizers.Split(tokenizers.Regex(words.pattern))]
    )
    draft.normalizer = normalizers.NFC() if words.composed else None
    draft.decoder = decoders.ByteLevel()
    return draft


def _sentence_piece(
    ids: dict[str, int], scores: Mapping[str, float], unknown: str | None, spaced: bool
) -> tokenizers.Tokenizer:
    """SentencePiece joins the two neighbours that make the piece with the best score."""
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    draft = tokenizers.Tokenizer(
        models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    draft.normalizer = normalizers.Sequence(
        [*([normalizers.Prepend("▁")] if spaced else []), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    draft.decoder = decoders.Sequence([*steps, decoders.Strip(" ", start=int(spaced))])
    return draft


def _unsupported(name: str, what: str, known: Iterable[str]) -> UnsupportedError:
    return UnsupportedError(
        f"{name} has {what}, and trivet knows {', '.join(known)}.\n"
        f"Fix: load the model from its safetensors, which come with a tokenizer.json."
    )
