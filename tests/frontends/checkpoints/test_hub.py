"""Checkpoints come from the hub a file at a time, and from its cache when it cannot be reached."""

import numpy as np
import pytest
from support.checkpoints import LLAMA, llama_shapes, random_tensors, write_llama
from support.ggufs import converted, write_gguf
from support.hubs import go_offline, serving

import trivet
from trivet.frontends.checkpoints import opened

SHARDS = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
UNNEEDED = dict.fromkeys(["pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors"], "")


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path) as hub:
        write_llama(hub.root / "owner/repo", shards=2, files=UNNEEDED | {"words.json": ["a"]})
        yield hub


def test_only_what_is_needed_is_fetched_and_only_once(hub, capfd):
    checkpoint = opened("owner/repo")
    assert hub.sent == ["config.json", "model.safetensors.index.json"]
    assert checkpoint.digest == opened(hub.root / "owner/repo").digest
    assert (checkpoint.json("words.json"), checkpoint.json("none.json")) == (["a"], None)
    for name in "owner/repo@main", f"hf://owner/repo@{hub.commit}", f"hf://owner/repo/{SHARDS[1]}":
        assert opened(name).digest == checkpoint.digest
    assert hub.sent[2:] == [*SHARDS, "words.json"]
    assert capfd.readouterr() == ("", "")


def test_the_cache_serves_when_the_hub_fails_or_is_not_to_be_asked(hub, refused):
    digest = opened("owner/repo").digest
    hub.broken = True
    assert opened("owner/repo").digest == digest
    refused("owner/other", "could not be downloaded", trivet.ResourceError)
    go_offline()
    assert opened("owner/repo").digest == digest
    refused("owner/other", "not in the local cache", trivet.ResourceError)
    opened("owner/repo").path(SHARDS[0]).unlink()
    refused("owner/repo", f"no shard '{SHARDS[0]}' in the local cache", trivet.ResourceError)


def test_a_new_commit_is_followed(hub):
    old = opened("owner/repo").digest
    hub.commit = "b" * 40
    new = opened(write_llama(hub.root / "owner/repo", shards=2, seed=1)).digest
    assert opened("owner/repo").digest == new != old
    go_offline()
    assert (opened("owner/repo").digest, opened(f"owner/repo@{'a' * 40}").digest) == (new, old)


def test_one_of_several_ggufs_must_be_named(hub, refused):
    (folder := hub.root / "owner/ggufs").mkdir()
    contents = converted(LLAMA, random_tensors(llama_shapes(LLAMA)))
    for kind in "F16", "Q8_0":
        write_gguf(folder / f"{kind}.gguf", *contents, kind)
    refused("owner/ggufs", "several models: F16.gguf, Q8_0.gguf")
    refused("hf://owner/ggufs/Q4.gguf", "one of its files: F16.gguf, Q8_0.gguf")
    matrix = opened("hf://owner/ggufs/F16.gguf").matrix("lm_head.weight", 272, 64)
    assert (matrix.planes[0].dtype, hub.sent) == (np.float16, ["F16.gguf"])


def test_an_unknown_or_gated_name_says_what_to_do(hub, refused):
    refused("owner/other", "'owner/other' could not be had from the hub")
    refused("owner/repo@old", "could not be had from the hub")
    hub.gated = True
    refused("owner/repo", "is gated")
