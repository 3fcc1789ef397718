"""What `trivet pull` fetched loads with no network, and it fetches no more than that."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support.chatbots import tokenizer_files
from support.checkpoints import write_llama
from support.hubs import go_offline, serving

import trivet
from trivet.frontends.checkpoints import opened
from trivet.llm.text import tokenizer_of


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path) as hub:
        yield hub


def test_a_checkpoint_comes_without_its_duplicates(cli, hub):
    unneeded = [
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "onnx/model.onnx",
        "vocab.json",
    ]
    needed = tokenizer_files() | {
        "modules.json": [{"path": ""}, {"path": "1_Dense"}],
        "1_Dense/config.json": {"bias": True},
        "1_Dense/model.safetensors": "weights",
    }
    folder = write_llama(hub.root / "owner/repo", files=needed | dict.fromkeys(unneeded, ""))
    report = cli("pull", "owner/repo", "--json").json
    assert sorted(hub.sent) == sorted([*needed, "model.safetensors", "config.json"])
    assert report["bytes"] == (folder / "model.safetensors").stat().st_size
    go_offline()
    assert cli("pull", "owner/repo").out == f"{report['path']}\n"
    assert opened("owner/repo").digest == opened(report["path"]).digest == opened(folder).digest
    assert tokenizer_of(opened("owner/repo")).encode(" the") == [261]
    assert cli("pull", "owner/other").failed_with("ResourceError", "'owner/other'")


def test_a_graph_comes_with_its_external_data(cli, hub, save):
    (folder := hub.root / "owner/repo").mkdir(parents=True)
    weights = np.float32([1, 2])
    model = onnx.load(save("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=weights))
    options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", **options)
    assert Path(cli("pull", "hf://owner/repo/m.onnx").out.strip()).name == "m.onnx"
    go_offline()
    assert trivet.load("hf://owner/repo/m.onnx").run({"x": weights})["y"].tolist() == [2, 4]


def test_a_voice_comes_by_its_name_with_its_config(cli, hub, add):
    voice = "en/en_US/amy/low/en_US-amy-low.onnx"
    (path := hub.root / "rhasspy/piper-voices" / voice).parent.mkdir(parents=True)
    Path(add).rename(path).with_suffix(".onnx.json").write_text("{}")
    assert cli("pull", "en_US-amy-low").out.endswith(f"{voice}\n")
    assert hub.sent == [voice, f"{voice}.json"]
