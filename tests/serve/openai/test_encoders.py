"""Embeddings and ranks have the library's bits, and the models are listed."""

import base64

import numpy as np
import openai
import pytest

import trivet

TEXTS = ["a cat", "the dog sat", "größe"]


@pytest.fixture(scope="module")
def embedder(sources):
    return trivet.Embedder(sources["embedder"], target="reference")


def test_models_are_listed_and_found_by_names_with_slashes(client, server, sources):
    assert [model.id for model in client.models.list()] == [*sources]
    assert client.models.retrieve("tiny/bot").max_model_len == 1024
    assert server.request("GET", "/v1/models/tiny/bot").json()["id"] == "tiny/bot"
    with pytest.raises(openai.NotFoundError) as caught:
        client.models.retrieve("tiny/other")
    assert caught.value.code == "model_not_found"


@pytest.mark.parametrize("given", [TEXTS, TEXTS[0], [0, 7, 2], [[0, 7, 2], [9]]])
@pytest.mark.parametrize("options", [{}, {"dimensions": 5}])
def test_embeddings_have_the_librarys_bits_in_both_encodings(
    client, server, embedder, given, options
):
    lone = isinstance(given, str) or isinstance(given[0], int)
    wanted, counts = embedder.embed_and_count([given] if lone else given, **options)
    asked = {"model": "embedder", "input": given} | options
    found = client.embeddings.create(**asked, encoding_format="float")
    assert [x.embedding for x in found.data] == wanted.tolist()
    assert [x.index for x in found.data] == [*range(len(wanted))]
    assert found.usage.prompt_tokens == found.usage.total_tokens == sum(counts)
    packed = server.request("POST", "/v1/embeddings", asked | {"encoding_format": "base64"}).json()
    assert b"".join(base64.b64decode(x["embedding"]) for x in packed["data"]) == wanted.tobytes()


def test_the_clients_own_encoding_is_read_and_a_long_text_is_cut_if_asked(server, embedder):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        asked = {"model": "embedder", "input": "a " * 500, "extra_body": {"truncate": True}}
        (found,) = client.embeddings.create(**asked).data
    assert found.embedding == embedder.embed(["a " * 500])[0].tolist()


def test_documents_are_ranked_best_first(client, sources):
    scores = trivet.Reranker(sources["reranker"], target="reference").score("cat", TEXTS)
    asked = {"model": "reranker", "query": "cat", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]]}
    wanted = [
        {"index": n, "relevance_score": float(scores[n]), "document": {"text": TEXTS[n]}}
        for n in np.argsort(-scores)
    ]
    assert client.post("/rerank", body=asked, cast_to=object)["results"] == wanted
    brief = asked | {"top_n": 1, "return_documents": False}
    del wanted[0]["document"]
    assert client.post("/rerank", body=brief, cast_to=object)["results"] == wanted[:1]
