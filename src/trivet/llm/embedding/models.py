"""`trivet.Embedder` and `trivet.Reranker`."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trivet.api.settings import settings
from trivet.errors import InputError, UnsupportedError
from trivet.llm.embedding.pipeline import Pipeline
from trivet.llm.embedding.tokens import Tokens, checked

Text = str | Sequence[int]


class Embeddings(NamedTuple):
    vectors: NDArray[np.float32]
    tokens: list[int]
    """How many the model read of each text."""


class Ranked(NamedTuple):
    document: int
    """Its place among those that were given."""
    score: float


class _Encoding:
    _pipeline: Pipeline

    @property
    def max_tokens(self) -> int:
        """What a text is cut to, the tokens that are put around it included."""
        return self._pipeline.reader.limit

    @property
    def fingerprint(self) -> str:
        """Equal ones give equal bits for the same tokens, on any CPU."""
        return self._pipeline.fingerprint

    def __repr__(self) -> str:
        return f"<trivet.{type(self).__name__} {self._pipeline.name}>"


class Embedder(_Encoding):
    """Gives each text a vector, with the same bits in any batch. Many threads may share one."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        threads: int | None = None,
        target: str = "cpu",
        isa: str | None = None,
        memory_limit: int | None = None,
        quantize: str | None = None,
        max_tokens: int | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
    ) -> None:
        """
        Args:
            source: A hub name, an hf:// address, a folder, or a .safetensors or .onnx file.
            threads, target, isa, memory_limit: As `trivet.load` takes them.
            quantize: `"q8_0"` or `"q4_0"`, for safetensors.
            max_tokens, pooling, normalize: In place of what the checkpoint says.
        """
        self._pipeline = pipeline = Pipeline(
            source,
            settings(target, isa, threads, memory_limit),
            scores=False,
            quantize=quantize,
            max_tokens=max_tokens,
            pooling=pooling,
            normalize=normalize,
        )
        whole = pipeline.head.outputs
        self._width = min(pipeline.recipe.general.count("truncate_dim", whole), whole)

    @property
    def width(self) -> int:
        return self._width

    @property
    def prompts(self) -> dict[str, str]:
        """The checkpoint's own, by name."""
        return dict(self._pipeline.prompts)

    def embed(
        self,
        texts: Iterable[Text],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = True,
    ) -> NDArray[np.float32]:
        """float32 `[len(texts), width]`.

        Args:
            texts: Each is a str, or a list of token ids, which the model reads as it is.
            prompt, prompt_name: What goes before each str, in place of the default prompt.
            dimensions: Keeps only the first so many, and normalizes those if the model does.
            truncate: If false, a str past `max_tokens` is an `InputError`, as a list always is.
        """
        return self.embed_and_count(
            texts, prompt=prompt, prompt_name=prompt_name, dimensions=dimensions, truncate=truncate
        ).vectors

    def embed_and_count(
        self,
        texts: Iterable[Text],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = True,
    ) -> Embeddings:
        """What `embed` gives, and each text's count of tokens."""
        pipeline, reader, given = self._pipeline, self._pipeline.reader, _listed("texts", texts)
        kept = None if dimensions is None else checked("dimensions", dimensions, 1, self.width)
        before = pipeline.prompt(prompt, prompt_name)
        skipped = (
            reader.prompt_length(before) if before and not pipeline.recipe.pools_prompts else 0
        )

        def read(number: int, text: object) -> Tokens:
            if not isinstance(text, str):
                return reader.listed(f"text {number}", text)
            return reader.text(f"text {number}", text, before, truncate)._replace(skipped=skipped)

        vectors, counts = pipeline.run(map(read, range(len(given)), given), len(given), kept)
        return Embeddings(np.ascontiguousarray(vectors[:, : kept or self.width]), counts)


class Reranker(_Encoding):
    """A cross-encoder, which scores documents against a query. Many threads may share one."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        threads: int | None = None,
        target: str = "cpu",
        isa: str | None = None,
        memory_limit: int | None = None,
        quantize: str | None = None,
        max_tokens: int | None = None,
    ) -> None:
        """The arguments are those of `Embedder`. `max_tokens` is for a query with a document."""
        chosen = settings(target, isa, threads, memory_limit)
        self._pipeline = Pipeline(
            source, chosen, scores=True, quantize=quantize, max_tokens=max_tokens
        )

    def score(self, query: str, documents: Iterable[str]) -> NDArray[np.float32]:
        """float32 `[len(documents)]`, with a second axis if the model has several labels."""
        return self.score_and_count(query, documents)[0]

    def score_and_count(
        self, query: str, documents: Iterable[str]
    ) -> tuple[NDArray[np.float32], list[int]]:
        """What `score` gives, and the count of tokens of each document with the query."""
        pipeline, given = self._pipeline, _listed("documents", documents)
        first = pipeline.prompt(None, None) + _text("the query", query)
        pairs = (
            pipeline.reader.pair(f"the query with document {n}", first, _text(f"document {n}", x))
            for n, x in enumerate(given)
        )
        scores, counts = pipeline.run(pairs, len(given))
        return scores[:, 0] if scores.shape[1] == 1 else scores, counts

    def rank(self, query: str, documents: Iterable[str], top_k: int | None = None) -> list[Ranked]:
        """The best come first, and equals keep their order."""
        if (labels := self._pipeline.head.outputs) != 1:
            raise UnsupportedError(
                f"{self._pipeline.name} gives {labels} scores for a document, and so no order.\n"
                f"Fix: call score, and sort by the label that you want."
            )
        most = None if top_k is None else checked("top_k", top_k, 0, 2**62)
        scores = self.score(query, documents)
        return [Ranked(int(n), float(scores[n])) for n in np.argsort(-scores, kind="stable")[:most]]


def _listed(name: str, given: object) -> list[Any]:
    lone = isinstance(given, str | bytes | Mapping | Set) or getattr(given, "ndim", 1) == 0
    if lone or not isinstance(given, Iterable):
        raise InputError(
            f"{name} must be a list, and not a {type(given).__name__}.\n"
            f"Fix: pass one text as [text]."
        )
    return list(given)


def _text(what: str, given: object) -> str:
    if not isinstance(given, str):
        raise InputError(f"{what} is {reprlib.repr(given)}.\nFix: pass a str.")
    return given
