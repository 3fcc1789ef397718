"""Turns texts, pairs of texts and lists of tokens into what an encoder reads."""

from __future__ import annotations

import reprlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError, ModelError
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.families.config import Config
from trivet.llm.embedding.recipe import config_in
from trivet.llm.extras import from_the_extra
from trivet.llm.requests import ContextError

with from_the_extra("reading texts"):
    import tokenizers
    from tokenizers import models, normalizers, pre_tokenizers, processors

FILES = "tokenizer.json", "vocab.txt"
_USUAL_CONTEXT = 512
_UNLIMITED = 2**30
"""From here up, a tokenizer's `model_max_length` is transformers' way to say that it has none."""
_LONGEST_WORD = 100
"""BERT takes a longer one for unknown."""
_ROLES = "pad", "unk", "cls", "sep", "mask"


class Tokens(NamedTuple):
    ids: NDArray[np.int32]
    types: NDArray[np.int32] | int = 0
    skipped: int = 0
    """How many of the first are left out of the pooling."""


class Reader:
    """It pads nothing, and cuts a text to `limit` tokens, whatever tokenizer.json asks for."""

    def __init__(
        self, place: Place, settings: Config, context: int | None, max_tokens: int | None
    ) -> None:
        self._name, config = place.name, config_in(place, "tokenizer_config.json")
        try:
            draft = _draft(place, config)
            if settings.flag("do_lower_case"):
                own = [] if draft.normalizer is None else [draft.normalizer]
                draft.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
            draft.padding = draft.truncation = None
            self._library = draft.compile()
            around = len(self._library.encode(""))
            self._around_pairs = len(self._library.encode(("", "")))
        except (ValueError, KeyError) as error:
            raise ModelError(
                f"the tokenizer of {place.name} is damaged: {str(error)[:300]}.\n"
                f"Fix: get the model again."
            ) from None
        known = self._library.get_vocab_size()
        self.size = config_in(place).count("vocab_size", known)
        """How many tokens the model has. Its tokenizer may have fewer, or by mistake more."""
        self.limit = _limit(settings, config, context, around + 1)
        if max_tokens is not None:
            self.limit = checked("max_tokens", max_tokens, around + 1, context or _UNLIMITED)
        side: Any = "left" if config.values.get("truncation_side") == "left" else "right"
        self._cut = tokenizers.Truncation(self.limit, "longest_first", side)
        names = config.items("model_input_names", lambda x: type(x) is str, "names")
        self._typed = not names or "token_type_ids" in names

    def text(self, what: str, text: str, prompt: str, truncate: bool = True) -> Tokens:
        ids = self._encoded(what, prompt + text, truncate).ids
        return Tokens(self._readable(what, np.array(ids, np.int32)))

    def pair(self, what: str, first: str, second: str) -> Tokens:
        """The longer of the two is cut first."""
        if self.limit <= self._around_pairs:
            raise InputError(
                f"a limit of {self.limit} tokens leaves no room for {what}.\nFix: raise max_tokens."
            )
        found = self._encoded(what, (first, second), True)
        ids = self._readable(what, np.array(found.ids, np.int32))
        return Tokens(ids, np.array(found.type_ids, np.int32) if self._typed else 0)

    def listed(self, what: str, given: Any) -> Tokens:
        """Tokens are taken as they are: none is added, and none is cut."""
        try:
            ids = np.asarray(given)
        except ValueError:
            ids = np.asarray(None)
        if (
            isinstance(given, bytearray)
            or ids.ndim != 1
            or (ids.size and ids.dtype.kind not in "iu")
        ):
            raise InputError(
                f"{what} is {reprlib.repr(given)}.\nFix: pass a str, or a list of token ids."
            )
        return Tokens(self._readable(what, ids).astype(np.int32))

    def prompt_length(self, prompt: str) -> int:
        """With the tokens that open a text, and without the one that closes it."""
        ids, added = self._encoded("the prompt", prompt, True).ids, self._library.added_tokens
        return len(ids) - any(token in added and added[token].special for token in ids[-1:])

    def _encoded(self, what: str, given: str | tuple[str, str], cut: bool) -> tokenizers.Encoding:
        try:
            for text in [given] if isinstance(given, str) else given:
                text.encode()  # which says what is wrong with a lone surrogate
            return self._library.encode(given, truncation=self._cut if cut else None)
        except ValueError as error:
            raise InputError(
                f"{what} cannot be tokenized: {str(error)[:300]}.\nFix: pass valid Unicode."
            ) from None

    def _readable(self, what: str, ids: NDArray[Any]) -> NDArray[Any]:
        if not 1 <= len(ids) <= self.limit:
            raise (ContextError if len(ids) else InputError)(
                f"{what} has {len(ids):,} tokens, but the context of {self._name} takes 1 to "
                f"{self.limit:,}.\nFix: {'shorten or split it' if len(ids) else 'leave it out'}."
            )
        for token in ids[(ids < 0) | (ids >= self.size)][:1]:
            raise InputError(
                f"{what} has the token {token}, but those of {self._name} are 0 to "
                f"{self.size - 1}.\nFix: use the tokenizer that this model was trained with."
            )
        return ids


def checked(name: str, given: object, low: int, high: int) -> int:
    if (
        isinstance(given, bool)
        or not isinstance(given, int | np.integer)
        or not low <= given <= high
    ):
        raise InputError(
            f"{name} is {reprlib.repr(given)}.\nFix: give a whole number from {low} to {high:,}."
        )
    return int(given)


def _limit(settings: Config, config: Config, context: int | None, least: int) -> int:
    longest = config.values.get("model_max_length")
    said = config.has("model_max_length") and not (
        isinstance(longest, int | float) and longest >= _UNLIMITED
    )
    usual = config.count("model_max_length", low=least) if said else context or _USUAL_CONTEXT
    return min(settings.count("max_seq_length", usual, least), context or _UNLIMITED)


def _draft(place: Place, config: Config) -> tokenizers.Tokenizer:
    if (text := place.text(FILES[0])) is not None:
        return tokenizers.Tokenizer.from_str(text)
    if (text := place.text(FILES[1])) is None:
        raise place.lack(FILES[0], "put the model's tokenizer.json beside its weights")
    kind = str(config.values.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    if kind not in ("BertTokenizer", "DistilBertTokenizer", "MPNetTokenizer"):
        raise config.unsupported("tokenizer_class", "it needs a tokenizer.json for that")
    return _word_piece(text.removesuffix("\n").split("\n"), config)


def _word_piece(pieces: list[str], config: Config) -> tokenizers.Tokenizer:
    def token(role: str) -> str:
        named = config.values.get(f"{role}_token") or f"[{role.upper()}]"
        return str(named["content"] if isinstance(named, dict) else named)

    ids = {piece: n for n, piece in enumerate(pieces)}
    draft = tokenizers.Tokenizer(
        models.WordPiece(ids, unk_token=token("unk"), max_input_chars_per_word=_LONGEST_WORD)
    )
    draft.add_special_tokens([x for x in map(token, _ROLES) if x in ids])
    draft.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.flag("tokenize_chinese_chars", True),
        strip_accents=config.flag("strip_accents") if config.has("strip_accents") else None,
        lowercase=config.flag("do_lower_case", True),
    )
    draft.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    opening, closing = ({"ids": [ids[token(role)]]} for role in ("cls", "sep"))
    single: list[dict[str, Any]] = [opening, {"seq": "A"}, closing]
    second = [{"seq": "B", "type_id": 1}, {**closing, "type_id": 1}]
    draft.post_processor = processors.TemplateProcessing(single, single + second)
    return draft
