"""Real servers on a real Ray cluster. `test_actors.py` runs this file, sealed from the network."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from support.clusters import local_cluster, replicas
from support.encoders import write_encoder
from support.engines import chatbot, prompts, shared_cache, tiny_llm
from support.servers import PATIENCE, command, eventually, serving

import trivet

RECIPE = Path(__file__).parents[3] / "examples" / "embed_dataset.py"


@pytest.fixture(scope="module")
def address():
    with shared_cache(), local_cluster(1, 1) as cluster:
        yield cluster.address


def refusal(*arguments, **options):
    ran = subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert (ran.returncode, ran.stdout) == (1, ""), ran.stderr
    assert "Traceback" not in ran.stderr
    return ran.stderr


def test_killing_a_replica_under_load_loses_no_request_and_changes_no_answer(address, tmp_path):
    asked, options = prompts(8), {"max_tokens": 150, "temperature": 0.9, "seed": 3}
    options |= {"logit_bias": {2: -100}}
    llm = tiny_llm()
    alone = [(x.text, x.logprobs) for x in llm.generate(asked, **options)]
    enough, answered = threading.Event(), []

    def ask_again_and_again(n):
        while not enough.is_set():
            stream = client.completions.create(
                model="bot", prompt=asked[n], stream=True, logprobs=0, **options
            )
            pieces = [chunk.choices[0] for chunk in stream]
            logprobs = [
                x for piece in pieces if piece.logprobs for x in piece.logprobs.token_logprobs
            ]
            assert ("".join(piece.text for piece in pieces), logprobs) == alone[n]
            answered.append(n)

    model = shutil.copytree(chatbot(), tmp_path / "model")
    flags = "--ray", address, "--replicas", 2, "--replica-timeout", PATIENCE
    with serving(f"bot={model}", *flags) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        before = replicas()
        assert len(set(before.values())) == 2, "they are not on two nodes"
        with ThreadPoolExecutor(len(asked)) as pool:
            clients = [pool.submit(ask_again_and_again, n) for n in range(len(asked))]
            try:
                eventually(lambda: answered or any(x.done() for x in clients))
                while not (
                    server.metrics()["trivet_failovers_total"] or any(x.done() for x in clients)
                ):
                    kill_one(server)
            finally:
                enough.set()
            for each in clients:
                each.result()
        eventually(lambda: server.metrics()["trivet_replicas"] == 2)
        assert set(replicas().values()) == set(before.values())

        away = model.rename(tmp_path / "away")  # so that no replacement comes before it is missed
        for process in replicas():
            os.kill(process, signal.SIGKILL)
        eventually(lambda: server.request("GET", "/ready").status == 503)
        away.rename(model)
        late = client.completions.create(model="bot", prompt=asked[0], **options)
        assert (late.choices[0].text, late.system_fingerprint) == (alone[0][0], llm.fingerprint)
        assert server.request("GET", "/ready").status == 200
        assert server.metrics()["trivet_given_up_total"] == 0
        eventually(lambda: server.metrics()["trivet_kv_pages_used"] == 0)
    assert server.process.returncode == 0
    eventually(lambda: not replicas())


def kill_one(server):
    """It may happen to have no request just then."""
    eventually(lambda: server.metrics()["trivet_replicas"] == 2)
    lost = server.metrics()["trivet_replicas_lost_total"]
    os.kill(min(replicas()), signal.SIGKILL)
    eventually(lambda: server.metrics()["trivet_replicas_lost_total"] > lost)


def test_a_cluster_that_lacks_the_cpus_is_an_error(address):
    assert "has room for 2" in refusal(chatbot(), "--ray", address, "--replicas", 3)


def test_a_node_that_lacks_the_model_is_an_error(address):
    only_here = f"/proc/self/cwd/{chatbot().name}"
    said = refusal(only_here, "--ray", address, "--replicas", 1, cwd=chatbot().parent)
    assert "could not load the model" in said
    assert only_here in said
    assert "give every node the model" in said


def test_a_cluster_that_is_not_there_is_an_error(address):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"at {nowhere} cannot be joined" in refusal(chatbot(), "--ray", nowhere)


def test_the_recipe_embeds_each_row_as_it_would_be_alone(address, tmp_path):
    model, texts = write_encoder(tmp_path / "model"), [f"{n} " * (n % 9) for n in range(5000)]
    expected = trivet.Embedder(model, threads=1).embed(texts)
    (tmp_path / "in").mkdir()
    rows = pa.table({"id": range(len(texts)), "text": [text or None for text in texts]})
    for part in range(2):
        parquet.write_table(rows.slice(2500 * part, 2500), tmp_path / "in" / f"{part}.parquet")
    recipe = [sys.executable, RECIPE, "in", "out", "--model", "model", "--ray", address]
    subprocess.run(recipe, cwd=tmp_path, check=True, timeout=PATIENCE)
    found = parquet.read_table(tmp_path / "out").sort_by("id")
    np.testing.assert_array_equal(np.float32(found["embedding"].to_pylist()), expected)
