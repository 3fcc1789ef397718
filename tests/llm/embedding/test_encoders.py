"""Embeddings and scores are those of sentence-transformers, with the same bits in any batch."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import encoders
from support.encoders import CASES, MEAN, PIECES, QUERY, TEXTS, dense, pooling, write_encoder
from support.oracles import assert_same_bits

import trivet
from trivet import InputError, ModelError, UnsupportedError
from trivet.llm.embedding import pipeline

WANTED = json.loads(Path(__file__).with_name("references.json").read_text())
MANY = ["ab " * (n * 7 % 45) + "c" * (n % 3) for n in range(40)]


def loaded(folder, kind=trivet.Embedder, **options):
    return kind(folder, target="reference", **options)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return loaded(write_encoder(tmp_path_factory.mktemp("bert"), **CASES["normalized"]))


@pytest.mark.parametrize("name", CASES)
def test_results_are_those_of_sentence_transformers(name, tmp_path):
    folder = write_encoder(tmp_path, **CASES[name])
    if "labels" in CASES[name]:
        found = loaded(folder, trivet.Reranker).score(QUERY, TEXTS)
    else:
        found = loaded(folder).embed(TEXTS)
    np.testing.assert_allclose(found, np.float32(WANTED[name]), 1e-5, 1e-5, strict=True)


def test_a_text_has_the_same_bits_in_any_batch_and_thread(tmp_path, monkeypatch):
    modules = [pooling(pooling_mode=["mean", "max", "lasttoken"]), encoders.NORMALIZE]
    folder, texts = write_encoder(tmp_path, "mpnet", modules=modules), TEXTS + MANY
    compiled = trivet.Embedder(folder, threads=2)
    together = compiled.embed(texts)
    np.testing.assert_allclose(together[:5], loaded(folder).embed(TEXTS), atol=1e-5)
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda text: compiled.embed([text])[0], texts))
    assert_same_bits(np.stack(alone), together)
    for name, value in ("_MOST_PADDING", 10**6), ("_WINDOW", 7):
        monkeypatch.setattr(pipeline, name, value)
        assert_same_bits(compiled.embed(reversed(texts))[::-1], together)


def test_calls_are_bounded_and_hardly_padded(embedder):
    lengths = [n * 37 % 150 + 1 for n in range(500)]
    groups = list(embedder._pipeline._groups(lengths))
    assert sorted(n for group in groups for n in group) == list(range(500))
    padded = [len(group) * max(lengths[n] for n in group) for group in groups]
    assert max(padded) <= pipeline.CALL_TOKENS and sum(padded) < 1.05 * sum(lengths)
    assert len(groups) < 2 * sum(lengths) / pipeline.CALL_TOKENS


def test_a_batch_is_split_to_fit_the_memory_limit(tmp_path, embedder):
    texts, folder = ["a b c"] * 100, write_encoder(tmp_path, modules=MEAN)
    shapes = {x.name: (10, 5) for x in embedder._pipeline.encoder.model.inputs}
    small = loaded(folder, memory_limit=embedder._pipeline.encoder.model.memory(shapes).total)
    np.testing.assert_allclose(small.embed(texts), embedder.embed(texts), atol=1e-6)
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        small.embed(TEXTS)


def test_tokens_are_read_as_they_are_and_counted(embedder):
    ids = [PIECES.index(x) for x in ("[CLS]", "a", "c", "##a", "##t", "[SEP]")]
    vectors, counts = embedder.embed_and_count([TEXTS[0], ids, np.uint8(ids), "", TEXTS[-1]])
    np.testing.assert_allclose(vectors[:3], [WANTED["normalized"][0]] * 3, atol=1e-5)
    assert counts == [6, 6, 6, 2, 150] and embedder.max_tokens == 150
    assert embedder.embed([]).shape == (0, embedder.width) == (0, 16)


def test_fewer_dimensions_are_normalized_again(embedder):
    first = np.array(WANTED["normalized"])[:, :5]
    wanted = first / np.linalg.norm(first, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder.embed(TEXTS, dimensions=5), wanted, atol=1e-5)


def test_a_prompt_is_given_or_named(tmp_path):
    model = loaded(write_encoder(tmp_path, **CASES["a prompt, cut short"]))
    assert model.prompts == {"query": "", "document": "", "ask": "query: ", "other": "x"}
    wanted = model.embed(["xa cat"], prompt="")
    assert_same_bits(model.embed(["a cat"], prompt_name="other"), wanted)
    assert_same_bits(model.embed(["cat"], prompt="xa "), wanted)


def test_arguments_take_the_place_of_the_checkpoint_s_settings(tmp_path):
    model = loaded(write_encoder(tmp_path, modules=MEAN), pooling="cls", normalize=False)
    np.testing.assert_allclose(
        model.embed(TEXTS), np.array(WANTED["old poolings"])[:, :16], atol=1e-5
    )
    assert loaded(tmp_path, max_tokens=160).embed_and_count(TEXTS[-1:]).tokens == [160]
    with pytest.raises(InputError, match="from 3 to 160"):
        loaded(tmp_path, max_tokens=161)


def test_the_first_checkpoints_load(tmp_path):
    """They have TensorFlow's names, a vocab.txt, and their encoder in a folder."""
    home = write_encoder(tmp_path / "0_Transformer")
    encoders.write_modules(tmp_path, MEAN)
    listed = tmp_path / "modules.json"
    listed.write_text(listed.read_text().replace('"path": ""', '"path": "0_Transformer"'))
    tensors = {
        f"bert.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in load_file(home / "model.safetensors").items()
    }
    save_file(tensors, home / "model.safetensors")
    (home / "tokenizer.json").unlink()
    (home / "tokenizer_config.json").write_text('{"model_max_length": 1e30}')
    (home / "vocab.txt").write_text("\r\n".join(PIECES) + "\r\n")
    (home / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    found, wanted = loaded(tmp_path).embed(TEXTS), np.array(WANTED["short and in lower case"])
    np.testing.assert_allclose(found[[0, 1, 2, 4]], wanted[[0, 1, 2, 4]], atol=1e-5)
    assert loaded(tmp_path).embed_and_count(["a" * 100, "a" * 101]).tokens == [12, 3]


def test_a_token_that_the_model_lacks_is_refused(tmp_path):
    files = encoders.tokenizer_files()
    files["tokenizer.json"]["model"]["vocab"]["?"] = len(PIECES)
    with pytest.raises(InputError, match="text 1 has the token 58"):
        loaded(write_encoder(tmp_path, files=files)).embed(["a", "a?"])


def test_documents_are_ranked_with_the_best_first(tmp_path):
    model = loaded(write_encoder(tmp_path / "one", labels=1), trivet.Reranker)
    order = np.argsort(WANTED["bert that scores"])[::-1].tolist()
    assert [x.document for x in model.rank(QUERY, TEXTS)] == order
    assert model.rank(QUERY, TEXTS, 1) == [(order[0], model.score(QUERY, TEXTS).max())]
    assert model.rank(QUERY, []) == [] and model.score_and_count("a", ["b c"])[1] == [6]
    with pytest.raises(InputError, match="document 1 is None"):
        model.score(QUERY, ["a", None])
    with pytest.raises(UnsupportedError, match="3 scores"):
        loaded(write_encoder(tmp_path / "three", labels=3), trivet.Reranker).rank(QUERY, TEXTS)
    with pytest.raises(UnsupportedError, match="not a cross-encoder"):
        trivet.Reranker(write_encoder(tmp_path / "none"))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("a cat", {}, "not a str"),
        (["a", None], {}, "text 1 is None"),
        ([b"a"], {}, "text 0 is b'a'"),
        ([1, 2], {}, "text 0 is 1"),
        ([[1.5]], {}, "list of token ids"),
        ([[1, [2]]], {}, "list of token ids"),
        ([[]], {}, "0 tokens"),
        ([[0, len(PIECES)]], {}, "0 to 57"),
        ([[-1]], {}, "token -1"),
        ([[5] * 151], {}, "151 tokens"),
        (TEXTS, {"truncate": False}, "text 4 has 222 tokens"),
        (["\ud800"], {}, "surrogates"),
        (TEXTS, {"dimensions": 17}, "from 1 to 16"),
        (TEXTS, {"prompt_name": "ask"}, "no prompt named 'ask'"),
        (TEXTS, {"prompt_name": "query", "prompt": "a"}, "either"),
    ],
)
def test_wrong_input_is_named(embedder, texts, options, message):
    with pytest.raises(InputError, match=message):
        embedder.embed(texts, **options)


def settings(**values):
    return {"modules": MEAN, "files": {"sentence_bert_config.json": values}}


@pytest.mark.parametrize(
    ("case", "kind", "message"),
    [
        ({"model_type": "t5"}, UnsupportedError, "t5.*xlm-roberta"),
        ({"position_embedding_type": "relative_key"}, UnsupportedError, "relative_key"),
        ({"is_decoder": True}, UnsupportedError, "is_decoder"),
        ({"modules": [("CNN", {}), *MEAN]}, UnsupportedError, "CNN"),
        ({"modules": MEAN[::-1]}, UnsupportedError, "order"),
        ({"modules": [pooling(pooling_mode="median")]}, UnsupportedError, "median"),
        ({"modules": [pooling(pooling_mode_median=True)]}, UnsupportedError, "median"),
        ({"modules": [pooling(), dense(16, 4, "activation.Mish")]}, UnsupportedError, "Mish"),
        (settings(query_length=8), UnsupportedError, "query_length"),
        (settings(transformer_task="fill-mask"), UnsupportedError, "fill-mask"),
        (settings(max_seq_length="long"), ModelError, "max_seq_length"),
        (settings(max_seq_length=1), ModelError, "max_seq_length"),
        ({"modules": [("Pooling", {})]}, ModelError, "1_Pooling/config.json"),
        ({"modules": [pooling(embedding_dimension=8)]}, ModelError, "width"),
        ({"modules": [pooling(), dense(8, 4, "activation.Tanh")]}, ModelError, "shape"),
        ({"files": {"modules.json": {}}}, ModelError, "list of modules"),
        ({"files": {"tokenizer.json": "{"}}, ModelError, "tokenizer"),
        ({"num_attention_heads": 3}, ModelError, "divisor"),
        ({"num_hidden_layers": 3}, ModelError, "encoder.layer.2"),
    ],
)
def test_what_is_not_implemented_or_is_damaged_is_refused(case, kind, message, tmp_path):
    with pytest.raises(kind, match=message):
        loaded(write_encoder(tmp_path, **case))
