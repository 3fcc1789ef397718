"""Tokenizers and chats with no weights behind them."""

import json
from functools import cache
from types import SimpleNamespace

import numpy as np

from support.chatbots import tokenizer_files
from trivet.llm.sampling import Sampler
from trivet.llm.text import tokenizer_of

PIECES = ["▁t", "he", "▁the", "ll", "▁a", "llo", "▁he", "▁", *"thelao"]
"""SentencePiece's, best first. They follow the control tokens and the bytes."""
CONTROLS = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]"]
SENTENCE_PIECE = [*CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]


def checkpoint(files=None, metadata=None, config=None, generation=None):
    texts = {name: x if isinstance(x, str) else json.dumps(x) for name, x in (files or {}).items()}
    return SimpleNamespace(
        name="'tiny'",
        config=config or {},
        generation=generation or {},
        metadata=metadata or {},
        text=texts.get,
        json=lambda name: json.loads(texts.get(name, "null")),
    )


def ggml(**fields):
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()}


def sentence_piece_metadata(**changes):
    fields = {
        "model": "llama",
        "tokens": SENTENCE_PIECE,
        "scores": [-float(n) for n in range(len(SENTENCE_PIECE))],
        "token_type": [2] + [3] * (len(CONTROLS) - 1) + [6] * 256 + [1] * len(PIECES),
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return ggml(**fields | changes)


@cache
def byte_level():
    return tokenizer_of(checkpoint(tokenizer_files()))


@cache
def sentence_piece():
    return tokenizer_of(checkpoint(metadata=sentence_piece_metadata()))


def babble(sampling, tokenizer, start=(), most=400):
    """The tokens that random logits give after `start`, until the grammar is done."""
    sampler, tokens = Sampler(sampling, tokenizer, tokenizer.size), list(start)
    rng = np.random.default_rng(sampling.seed)
    for token in start:
        sampler.accept(token)
    while not sampler.done:
        assert len(tokens) < most, tokenizer.decode(tokens)
        tokens.append(sampler.choose(rng.standard_normal(tokenizer.size, np.float32)).token)
        sampler.accept(tokens[-1])
    return tokens
