"""`check`, `explain` and `bench` take checkpoints of every kind."""

import shutil
from pathlib import Path

import pytest
from support.encoders import MEAN, write_encoder
from support.engines import chatbot, shared_cache
from support.speech import write_whisper

from trivet.cli.bench import throughput
from trivet.llm.kinds import is_graph, kind_of


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(throughput, "TURN", 1e-4)
    with shared_cache():
        yield


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    return {
        "decoder": str(chatbot()),
        "embedder": str(write_encoder(home / "embedder", modules=MEAN)),
        "reranker": str(write_encoder(home / "reranker", labels=1)),
        "transcriber": str(write_whisper(home / "transcriber", "english")),
    }


def test_each_kind_is_told_from_its_config(models):
    assert [*map(kind_of, models.values())] == [*models]
    assert kind_of(Path(models["reranker"], "model.safetensors")) == "reranker"
    Path("voice").mkdir()
    Path("voice/a.onnx").touch()
    assert kind_of("voice/a.onnx") == "graph"
    Path("voice/a.onnx.json").touch()
    assert {*map(kind_of, ["voice", "voice/a.onnx", "en_US-john-medium"])} == {"voice"}


def test_a_graph_is_told_without_the_hub():
    Path("blob").write_bytes(b"GGUF")
    write_encoder(Path("model"))
    Path("other").write_bytes(b"\x08")
    graphs = "a/b.onnx", "hf://a/b/c.tosa", "hf://a/b/c.pb", "other", "absent", "a/b/c", "."
    others = (
        "a/b",
        "a/b-1.5B@main",
        "hf://a/b-1.5B",
        "hf://a/b/onnx",
        "hf://a/b/c.gguf",
        "blob",
        "model",
    )
    assert all(map(is_graph, graphs)) and not any(map(is_graph, others))


def test_check_reads_every_tensor(cli, models):
    assert cli("check", models["decoder"], "--json").json["family"] == "llama"
    report = cli("check", models["embedder"], "--json").json
    assert report.items() >= {"ok": True, "context": 150, "width": 16, "pooling": "mean"}.items()
    wrong = str(write_encoder(Path("wrong"), intermediate_size=48))
    assert cli("check", wrong).failed_with("ModelError", "[32, 16]", "[48, 16]")
    shutil.rmtree(wrong)
    report = cli("check", str(write_encoder(Path(wrong), model_type="t5")), "--json").json
    assert (
        report["error"] == "UnsupportedError" and "llama, mistral, mpnet" in report["problems"][0]
    )


def test_the_memory_of_a_decoder_has_its_cache(cli, models):
    report = cli("explain", models["decoder"], "--json", "--context", "32").json
    memory, token = report["memory"], 2 * 2 * 2 * 16 * 4  # layers, kinds, heads, depth, bytes
    assert memory["cache"] == report["cache_tokens"] * token and report["context"] == 32
    assert memory["total"] == sum(memory[x] for x in ("weights", "scratch", "outputs", "cache"))
    assert any("lm_head" in step["nodes"] for step in report["steps"])
    assert ", KV cache " in cli("explain", models["decoder"]).out


def test_each_part_has_a_plan_and_stages(cli, models):
    def memory(*argv):
        return cli("explain", models["embedder"], "--json", *argv).json["memory"]["outputs"]

    assert (memory(), memory("--part", "head")) == (6 * 150 * 64, 6 * 64)
    assert memory("--shape", "input_ids=2,5") == 2 * 5 * 64
    assert "paged_attention" in cli("explain", models["decoder"], "--stage", "imported").out
    assert "fmla" in cli("explain", models["embedder"], "--stage", "assembly", "--isa", "neon").out


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("decoder", [("prefill", 1, 24), ("prefill", 3, 8), ("decode", 1, 64), ("decode", 3, 64)]),
        ("embedder", [("encode", 1, 24), ("encode", 3, 24)]),
    ],
)
def test_bench_times_one_request_and_a_crowd(cli, models, kind, rows):
    line = "--tokens 24 --requests 3 --turns 1 --threads 1 --json"
    results = cli("bench", models[kind], *line.split()).json["results"]
    assert [(x["phase"], x["requests"], x["tokens"]) for x in results] == rows
    for x in results:
        assert x["tokens_per_second"] == pytest.approx(1e3 * x["requests"] * x["tokens"] / x["ms"])


def test_whisper_is_timed_by_its_parts(cli, models):
    line = "--target reference --turns 1 --json"
    results = cli("bench", models["transcriber"], *line.split()).json["results"]
    assert [(x["phase"], x["tokens"]) for x in results] == [("encode", None), ("decode", 1)]
    stage = cli("explain", models["transcriber"], "--part", "decoder", "--stage", "imported")
    assert "paged_attention" in stage.out


def test_a_decoder_is_profiled_in_both_phases(cli, models):
    line = "--tokens 8 --generate 2 --requests 1 --turns 1 --threads 1 --profile --json"
    profiles = cli("bench", models["decoder"], *line.split()).json["profile"]
    work = {x: sum(step["operations"] for step in y["steps"]) for x, y in profiles.items()}
    assert work["prefill"] > 4 * work["decode"] > 0


def test_options_that_do_not_apply_are_refused(cli, models, add):
    for argv, message in (
        (("bench", models["decoder"], "--against", "onnxruntime"), "--against"),
        (("bench", models["decoder"], "--tokens", "256"), "255 or fewer"),
        (("bench", models["embedder"], "--generate", "2"), "--generate"),
        (("explain", models["decoder"], "--target", "reference"), "--target"),
        (("explain", models["embedder"], "--part", "tail"), "encoder or head"),
        (("check", add, "--quantize", "q8_0"), "not a checkpoint"),
    ):
        assert cli(*argv).failed_with(message)
