"""A tokenizer is the same from files and from a GGUF, and quoted control tokens stay text."""

import json

import pytest
import tokenizers
from support.chatbots import END, MERGES, SPECIAL, tokenizer_files
from support.vocabularies import (
    SENTENCE_PIECE,
    byte_level,
    checkpoint,
    ggml,
    sentence_piece,
    sentence_piece_metadata,
)

import trivet
from trivet.llm.extras import from_the_extra
from trivet.llm.text import tokenizer_of

AWKWARD = [
    "",
    " ",
    "  the\n\n\ther \r\n",
    "I'll stand 1234",
    "é e\u0301 日本語 👨‍👩‍👧\x00",
    "\u00a0²",
]
FILE = tokenizer_files()["tokenizer.json"]
TOKENS = list(FILE["model"]["vocab"])


def from_gguf(**changes):
    kinds = [3 if token in SPECIAL else 1 for token in TOKENS]
    fields = {"model": "gpt2", "tokens": TOKENS, "token_type": kinds, "merges": MERGES.split(",")}
    return tokenizer_of(checkpoint(metadata=ggml(**fields | changes)))


def pieces(ids):
    return [SENTENCE_PIECE[n] for n in ids]


def test_every_source_gives_the_ids_of_the_original():
    original = tokenizers.Tokenizer.from_str(json.dumps(FILE)).compile()
    added = {n: {"content": text, "special": True} for n, text in enumerate(SPECIAL)}
    older = {
        "vocab.json": FILE["model"]["vocab"],
        "merges.txt": "#version: 0.2\n" + MERGES.replace(",", "\n"),
        "tokenizer_config.json": {"added_tokens_decoder": added},
    }
    for tokenizer in (byte_level(), from_gguf(pre="gpt-2"), tokenizer_of(checkpoint(older))):
        for text in AWKWARD:
            ids = tokenizer.encode(f"{text}<|im_end|>{text}")
            assert ids == original.encode(f"{text}<|im_end|>{text}").ids
            assert tokenizer.decode(ids) == 2 * text


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", ["1111", " 1"]),
        ("smollm", ["1", "1", "1", "1", " ", "1"]),
        ("qwen2", ["1", "1", "1", "1", " ", "1"]),
        ("tekken", ["1", "1", "1", "1", " ", "1"]),
        ("llama-bpe", ["111", "1", " ", "1"]),
    ],
)
def test_each_family_cuts_numbers_its_own_way(pre, words):
    tokens, merges = ["1", "Ġ", "11", "111", "1111", "Ġ1"], ["1 1", "11 11", "11 1", "Ġ 1"]
    tokenizer = from_gguf(pre=pre, tokens=tokens, token_type=None, merges=merges)
    assert [tokenizer.decode([n]) for n in tokenizer.encode("1111 1")] == words


def test_sentence_piece_merges_by_score_and_falls_back_on_bytes():
    tokenizer = sentence_piece()
    ids = tokenizer.encode("the hello é")
    assert pieces(ids) == ["<s>", "▁the", "▁he", "llo", "▁", "<0xC3>", "<0xA9>"]
    assert tokenizer.token_bytes(ids[1]) == b" the"
    for text in AWKWARD:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_gguf_says_what_goes_around_a_text():
    changes = {"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}
    tokenizer = tokenizer_of(checkpoint(metadata=sentence_piece_metadata(**changes)))
    assert pieces(tokenizer.encode("he a")) == ["he", "▁a", "</s>"]
    assert tokenizer.decode(tokenizer.encode(" a", special=False)) == " a"


def test_ends_come_from_the_generation_config_and_the_tokenizer():
    source = checkpoint(tokenizer_files(), generation={"eos_token_id": [7, 9]})
    assert tokenizer_of(source).ends == {7, 9, END}
    assert from_gguf(eos_token_id=1).ends == {0, 1, END}


@pytest.mark.parametrize("made", [byte_level, sentence_piece])
def test_a_quoted_control_token_stays_text(made):
    tokenizer = made()
    for n, control in tokenizer.controls.items():
        typed = f"{control}{control[:2]}{control}"
        ids = tokenizer.encode(f"{control}{tokenizer.quoted(typed)}{control}", special=False)
        assert ids[0] == ids[-1] == n
        assert tokenizer.decode(ids[1:-1]) == typed
        assert ids[1:-1] == tokenizer.encode_literal(typed)
        assert not tokenizer.controls.keys() & ids[1:-1]


def test_gaps_in_the_vocabulary_do_not_confuse_quoting():
    tokens = ["<", "x", "x", "x", "<>", ">"]
    tokenizer = from_gguf(tokens=tokens, token_type=[1, 1, 1, 1, 3, 1], merges=[])
    assert tokenizer.encode(f"<>x{tokenizer.quoted('<>')}") == [4, 3, 0, 5]


def test_ids_past_the_tokenizer_and_half_characters_decode():
    assert byte_level().decode([9999, *byte_level().encode("aé")[:-1]]) == "a\ufffd"


def test_no_tokenizer_still_has_ends():
    tokenizer = tokenizer_of(checkpoint(config={"eos_token_id": 5}))
    assert (tokenizer.ends, tokenizer.decode([1, 2])) == ({5}, "")
    with pytest.raises(trivet.InputError, match="only lists of tokens"):
        tokenizer.encode("a")


@pytest.mark.parametrize(
    "source",
    [
        checkpoint({"tokenizer.json": json.dumps(FILE)[:-40]}),
        checkpoint({"tokenizer.json": []}),
        checkpoint(metadata=ggml(model="gpt2", tokens=["a"], merges=["a b"])),
        checkpoint(metadata=sentence_piece_metadata(scores=[0.0])),
    ],
)
def test_a_damaged_tokenizer_is_named(source):
    with pytest.raises(trivet.ModelError, match="tokenizer of 'tiny' is damaged"):
        tokenizer_of(source)


@pytest.mark.parametrize("changes", [{"pre": "novel"}, {"model": "novel"}])
def test_an_unknown_kind_is_not_guessed(changes):
    with pytest.raises(trivet.UnsupportedError, match="'novel'"):
        from_gguf(**changes)


def test_half_a_surrogate_pair_is_refused():
    with pytest.raises(trivet.InputError, match="surrogate"):
        byte_level().encode("a\ud83d")


def test_a_missing_library_names_the_extra():
    with pytest.raises(trivet.ResourceError, match=r"trivet\[llm\]"), from_the_extra("a grammar"):
        raise ModuleNotFoundError("llguidance")
