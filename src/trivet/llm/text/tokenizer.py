"""A checkpoint's tokenizer, as generation needs it."""

from __future__ import annotations

import operator
import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from trivet.errors import InputError, ModelError
from trivet.llm.text.quoting import Quoting

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

    from trivet.frontends.checkpoints import Checkpoint
    from trivet.llm.text.recipes import Recipe

MARKS = frozenset(
    ("<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]")
)
"""These give a reply its parts. They stay in decoded text even where they are control tokens."""

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
"""The alphabet in which byte-level vocabularies are written."""
_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def tokenizer_of(checkpoint: Checkpoint) -> Tokenizer:
    from trivet.llm.text.recipes import recipe_of

    given = checkpoint.generation.get("eos_token_id")
    given = checkpoint.config.get("eos_token_id") if given is None else given
    ends = [n for n in (given if isinstance(given, list) else [given]) if isinstance(n, int)]
    try:
        return Tokenizer(checkpoint.name, recipe_of(checkpoint), ends)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ModelError(
            f"the tokenizer of {checkpoint.name} is damaged: {str(error)[:300]}.\n"
            f"Fix: fetch or convert the model again."
        ) from None


class Tokenizer:
    """With no recipe, it encodes nothing and every token decodes to nothing."""

    def __init__(self, name: str, recipe: Recipe | None, ends: Iterable[int] = ()) -> None:
        self.name, self.ends = name, frozenset(ends)
        self.roles = dict(recipe.roles) if recipe else {}
        self.size = 0
        self.controls: dict[int, str] = {}
        """The text of each control token."""
        self._library: CompiledTokenizer | None = None
        self._bytes: dict[int, bytes] = {}
        self._quoting = Quoting(None, {})
        if recipe is not None:
            self._compile(recipe)

    def _compile(self, recipe: Recipe) -> None:
        draft = recipe.draft
        draft.padding = draft.truncation = None
        self._library = library = draft.compile()
        self.size, added = library.get_vocab_size(), library.added_tokens
        self.ends |= {n for n in map(library.token_to_id, recipe.ends) if n is not None}
        controls = {n: token for n, token in added.items() if token.special}
        self.controls = {n: token.content for n, token in controls.items()}
        self._quoting = Quoting(draft, controls)
        decoder = draft.decoder.__getstate__() if draft.decoder else b""
        self._byte_level, self._falls_back = b'"ByteLevel"' in decoder, b'"ByteFallback"' in decoder
        if self._byte_level:
            self._bytes = {n: token.content.encode() for n, token in added.items()}
        self._bytes |= {n: x.encode() if x in MARKS else b"" for n, x in self.controls.items()}

    def has(self, token: str) -> bool:
        return self._library is not None and self._library.token_to_id(token) is not None

    def encode(self, text: str, special: bool = True) -> list[int]:
        """`special` adds what the model wants around a text, such as its first token."""
        if self._library is None:
            raise self.lack()
        if not isinstance(text, str):
            raise InputError(f"the text is a {type(text).__name__}.\nFix: pass one string.")
        try:
            text.encode()
            if self._quoting.has_quotes(text):
                return self._quoting.encode(text)
            return self._library.encode(text, add_special_tokens=special).ids
        except ValueError as error:
            raise InputError(
                f"the tokenizer of {self.name} cannot encode this text: {error}.\n"
                f"Fix: pass valid Unicode that its vocabulary covers."
            ) from None

    def encode_literal(self, text: str) -> list[int]:
        """With no control token, whatever the text looks like."""
        return self.encode(self.quoted(text), special=False)

    def quoted(self, text: str) -> str:
        """For a template to put in a prompt. What looks like a control token in it stays text."""
        return self._quoting.quoted(text)

    def decode(self, ids: Sequence[int]) -> str:
        """Without control tokens. Bytes that make no character become U+FFFD."""
        shown = [n for n in token_ids(ids) if self.token_bytes(n)]
        pieces = [*map(self.opening_bytes, shown[:1]), *map(self.token_bytes, shown[1:])]
        return b"".join(pieces).decode(errors="replace")

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text. That is nothing for a control token or an unknown one."""
        if (known := self._bytes.get(token)) is None:
            known = self._bytes[token] = self._spelled(token)
        return known

    def opening_bytes(self, token: int) -> bytes:
        """What it adds as the first of a text, where SentencePiece drops the space that it put."""
        usual = self.token_bytes(token)
        if self._library is None or self._byte_level or not usual.startswith(b" "):
            return usual
        return self._library.decode([token], skip_special_tokens=False).encode()

    def _spelled(self, token: int) -> bytes:
        if self._library is None or not 0 <= token < 2**32:
            return b""
        if (piece := self._library.id_to_token(token)) is None:
            return b""
        if self._byte_level:
            try:
                return bytes([_BYTE_OF[character] for character in piece])
            except KeyError:
                return piece.encode()
        if self._falls_back and (byte := _FALLBACK.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        once, twice = (self._library.decode([token] * n) for n in (1, 2))
        return twice[len(once) :].encode()

    def lack(self) -> InputError:
        return InputError(
            f"{self.name} has no tokenizer, so it takes only lists of tokens.\n"
            f"Fix: pass token ids, or put the model's tokenizer.json beside its weights."
        )


def token_ids(given: Any) -> tuple[int, ...]:
    try:
        if not isinstance(given, str | bytes | bytearray | dict | set):
            return tuple(map(operator.index, given))
    except TypeError:
        pass
    raise InputError(
        f"{reprlib.repr(given)} is not a list of token ids.\nFix: pass a flat list of integers."
    )
