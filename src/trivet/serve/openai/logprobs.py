"""Log-probabilities, in the shapes that the routes have for them."""

from __future__ import annotations

import codecs
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trivet.llm.requests import Token
    from trivet.llm.text import Tokenizer
    from trivet.serve.openai.wire import Json

_LEAST = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


def entry(tokenizer: Tokenizer, token: Token) -> Json:
    """For chat and responses."""

    def one(number: int, logprob: float) -> Json:
        name, spelling = _name(tokenizer, number), [*tokenizer.token_bytes(number)]
        return {"token": name, "logprob": max(_LEAST, logprob), "bytes": spelling}

    return one(token.id, token.logprob) | {"top_logprobs": [one(*x) for x in token.top]}


class Columns:
    """For one choice of a completion. Offsets count characters, from the start of the prompt."""

    def __init__(self, tokenizer: Tokenizer, offset: int) -> None:
        self._tokenizer, self._offset = tokenizer, offset
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def of(self, tokens: Iterable[Token]) -> Json:
        """Of the next tokens."""
        tokenizer, rows = self._tokenizer, []
        for token in tokens:
            top: dict[str, float] = {}
            for number, logprob in (*token.top, (token.id, token.logprob)):
                top.setdefault(_name(tokenizer, number), max(_LEAST, logprob))
            rows.append((_name(tokenizer, token.id), max(_LEAST, token.logprob), top, self._offset))
            self._offset += len(self._decoder.decode(tokenizer.token_bytes(token.id)))
        names = "tokens", "token_logprobs", "top_logprobs", "text_offset"
        return {name: [row[n] for row in rows] for n, name in enumerate(names)}


def _name(tokenizer: Tokenizer, token: int) -> str:
    if not (spelling := tokenizer.token_bytes(token)):
        return tokenizer.controls.get(token, f"token_id:{token}")
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)
