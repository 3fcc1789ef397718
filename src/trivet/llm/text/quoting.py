"""Lets one text hold both control tokens and words that only look like them."""

from __future__ import annotations

import copy
import re
import secrets
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import AddedToken, CompiledTokenizer, Tokenizer


class Quoting:
    """The library matches all control tokens in a text, or none.

    So look-alikes are broken up by a secret while a template runs. The real ones then get second
    names, which only a twin of the tokenizer knows, and the secret is taken out.
    """

    def __init__(self, draft: Tokenizer | None, controls: Mapping[int, AddedToken]) -> None:
        self._draft, self._controls, self._secret = draft, controls, secrets.token_hex(12)
        self._aliases = {x.content: f"<{self._secret}:{n}>" for n, x in controls.items()}

    def quoted(self, text: str) -> str:
        return self._start.sub(rf"\g<0>{self._secret}", text)

    def has_quotes(self, text: str) -> bool:
        return self._secret in text

    def encode(self, text: str) -> list[int]:
        twin, originals = self._twin
        parts = (
            self._whole.sub(lambda x: self._aliases[x[0]], p) for p in text.split(self._secret)
        )
        encoded = twin.encode("".join(parts), add_special_tokens=False, encode_special_tokens=True)
        return [originals.get(n, n) for n in encoded.ids]

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        longest_first = sorted(self._aliases, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @cached_property
    def _start(self) -> re.Pattern[str]:
        return re.compile(f"(?={self._whole.pattern}).", re.DOTALL)

    @cached_property
    def _twin(self) -> tuple[CompiledTokenizer, dict[int | None, int]]:
        from tokenizers import AddedToken

        assert self._draft is not None
        draft = copy.copy(self._draft)
        # New tokens are numbered from the count of the old, which gaps put below their last id.
        ids = draft.compile().get_vocab().values()
        draft.add_tokens([f"<{self._secret} {n}>" for n in range(len(ids), max(ids) + 1)])
        for token in self._controls.values():
            flags = {"lstrip": token.lstrip, "rstrip": token.rstrip, "normalized": False}
            draft.add_tokens([AddedToken(self._aliases[token.content], **flags)])
        twin = draft.compile()
        named = {n: self._aliases[token.content] for n, token in self._controls.items()}
        return twin, {twin.token_to_id(alias): n for n, alias in named.items()}
