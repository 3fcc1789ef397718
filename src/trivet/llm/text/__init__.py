"""Text to tokens and back: tokenizers, streaming, templates, grammars and tool calls."""

from trivet.llm.text.streamer import Streamer
from trivet.llm.text.tokenizer import Tokenizer, tokenizer_of

__all__ = ["Streamer", "Tokenizer", "tokenizer_of"]
