"""/v1/embeddings, and /v1/rerank in the shape that Cohere and Jina share."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from trivet.serve.failures import Failure
from trivet.serve.openai import wire
from trivet.serve.openai.fields import TOO_LONG, Fields, blaming, check_size, texts, wrong
from trivet.serve.openai.models import addressed

if TYPE_CHECKING:
    from trivet.llm.embedding.models import Embedder, Reranker
    from trivet.serve.limits import Limits


async def embed(request: Request) -> Response:
    fields, served, limits = await addressed(request, "embedder")
    return await served.call(_embedded, fields, limits, served.model, served.name)


async def rerank(request: Request) -> Response:
    fields, served, limits = await addressed(request, "reranker")
    return await served.call(_ranked, fields, limits, served.model, served.name)


def _embedded(fields: Fields, limits: Limits, embedder: Embedder, name: str) -> Response:
    if "" in (given := texts(fields, "input", limits.inputs, limits.text)):
        raise wrong("input", given, "no empty string")
    as_floats = fields.choice("encoding_format", ("float", "base64"), "float") == "float"
    dimensions, truncate = fields.whole("dimensions", 1, embedder.width), fields.flag("truncate")
    prompt = fields.choice("prompt_name", embedder.prompts) if fields.has("prompt_name") else None
    fields.finish(harmless=("user",))
    with blaming("input"):
        vectors, counts = embedder.embed_and_count(
            given, prompt_name=prompt, dimensions=dimensions, truncate=truncate
        )
    written = (
        row.tolist() if as_floats else base64.b64encode(row.astype("<f4").tobytes()).decode()
        for row in vectors
    )
    data = ({"object": "embedding", "index": n, "embedding": x} for n, x in enumerate(written))
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(counts))
    return wire.whole({"object": "list", "model": name, "usage": usage}, data=data)


def _ranked(fields: Fields, limits: Limits, reranker: Reranker, name: str) -> Response:
    query, given = fields.required("query", str), fields.required("documents", list)
    check_size("query", len(query), limits.text, "characters", TOO_LONG)
    check_size("documents", len(given), limits.inputs, "items")
    if not (documents := [_document(*numbered, limits) for numbered in enumerate(given)]):
        raise wrong("documents", given, "at least one")
    pairs = sum(map(len, documents)) + len(query) * len(documents)
    check_size("query", pairs, limits.body, "characters when it is put with every document")
    most, repeats = fields.whole("top_n", 1, 2**63), fields.flag("return_documents", True)
    lacking = {"max_chunks_per_doc": (1,), "max_tokens_per_doc": (), "rank_fields": (["text"],)}
    fields.finish(("user", "priority"), lacking)
    with blaming("documents"):
        scores, counts = reranker.score_and_count(query, documents)
    if scores.ndim > 1:
        message = f"{name!r} gives a document several scores.\nFix: use a model that gives one."
        raise Failure(400, message, "model")
    results = [
        {"index": n, "relevance_score": float(scores[n])}
        | ({"document": {"text": documents[n]}} if repeats else {})
        for n in np.argsort(-scores, kind="stable")[:most].tolist()
    ]
    head = {"id": wire.new_id("rerank-"), "model": name, "usage": {"total_tokens": sum(counts)}}
    return wire.whole(head, results=results)


def _document(number: int, given: object, limits: Limits) -> str:
    match given:
        case str(text) | {"text": str(text)}:
            check_size(f"documents[{number}]", len(text), limits.text, "characters", TOO_LONG)
            return text
    raise wrong(f"documents[{number}]", given, "a string, or {'text': ...}")
