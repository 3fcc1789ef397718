"""One server with a model of every kind, and OpenAI's client, which validates all that it gets."""

import openai
import pytest
from support.chatbots import write_chatbot
from support.encoders import CASES, write_encoder
from support.engines import tiny_llm
from support.servers import serving
from support.speech import write_voice, write_whisper


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    return {
        "tiny/bot": write_chatbot(folder("bot"), max_position_embeddings=1024),
        "embedder": write_encoder(folder("embedder"), **CASES["normalized"]),
        "reranker": write_encoder(folder("reranker"), labels=1),
        "whisper": write_whisper(folder("whisper"), "multilingual"),
        "voice": write_voice(folder("voice")),
    }


@pytest.fixture(scope="session")
def server(sources):
    with serving(*(f"{name}={path}" for name, path in sources.items()), "--target=reference") as it:
        yield it


@pytest.fixture(scope="session")
def llm(sources, server):
    return tiny_llm(sources["tiny/bot"])


@pytest.fixture(scope="session")
def client(server):
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as made:
        yield made
