"""A request that is wrong, or asks for what we lack, gets a 400 that names the field."""

import json
import math
import select
import socket

import pytest

HELLO = {"role": "user", "content": "Hello"}
TOOL = {"type": "function", "function": {"name": "f"}}
GOOD = {
    "chat/completions": {"model": "tiny/bot", "messages": [HELLO], "max_tokens": 1},
    "completions": {"model": "tiny/bot", "prompt": "Hello", "max_tokens": 1},
    "responses": {"model": "tiny/bot", "input": "Hello", "max_output_tokens": 1},
    "embeddings": {"model": "embedder", "input": "a"},
    "rerank": {"model": "reranker", "query": "a", "documents": ["b"]},
    "audio/speech": {"model": "voice", "input": "a", "voice": "alloy"},
}
LONG = "x" * 2000


def schema(given):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": given}}


def saying(part):
    return [{"role": "user", "content": [part]}]


WRONG = {
    "chat/completions": [
        *({"model": x} for x in (None, 1, "embedder")),
        *({"messages": x} for x in (None, [], "Hello")),
        ({"messages": [HELLO, {"role": "king", "content": ""}]}, "messages[1].role"),
        ({"messages": [HELLO | {"content": "\ud800"}]}, "messages[0].content"),
        ({"messages": saying({"type": "input_audio"})}, "messages[0].content[0]"),
        ({"messages": [HELLO, {"role": "assistant", "audio": {}}]}, "messages[1].audio"),
        *({"temperature": x} for x in (-1, 2.5, "1", True, math.nan, 10**400)),
        *({"max_tokens": x} for x in (0, 1.5, 10**30)),
        *({"n": x} for x in (0, 129)),
        *({"stop": x} for x in ("", [1], ["a"] * 17, LONG)),
        *({"logit_bias": x} for x in ({"a": 1}, {"272": 1}, {"1": 101}, {"1": "x"}, {"-1": 1})),
        *({"response_format": x} for x in ({}, schema({"type": 1}), schema({"title": LONG * 40}))),
        {"response_format": schema({"properties": {f"p{n}": {} for n in range(1025)}})},
        {"response_format": schema({"patternProperties": {f"^{n}_": {} for n in range(17)}})},
        {"response_format": {"type": "grammar", "grammar": "start: %json {}"}},
        {"tools": [{"name": "f", "strict": True, "parameters": {"type": "array"}}]},
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools[0]"),
        {"tools": [{"name": "f", "parameters": {"type": "array"}}], "tool_choice": "required"},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function", "function": {"name": "g"}}, "tools": [TOOL]},
        {"logit_bias": {"0" * (n % 9) + str(n // 9): 1 for n in range(1100)}},
        {"top_logprobs": 2},
        {"top_logprobs": 21, "logprobs": True},
        {"seed": 2**64},
        {"stream": "yes"},
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        {"modalities": ["text", "audio"]},
        {"reasoning_effort": "high"},
        {"store": True},
        {"chat_template": "{{ 1 }}"},
        {"chat_template_kwargs": {"messages": []}},
        {"tempreature": 1},
    ],
    "completions": [
        *({"prompt": x} for x in (None, "", [], [[]], [1, "a"], [True], [272], [-1], [10**30])),
        {"best_of": 2},
        {"suffix": "end"},
        {"echo": True, "logprobs": 0},
        {"n": 100, "prompt": ["a", "b"]},
    ],
    "responses": [
        *({"input": x} for x in (None, [], 1)),
        ({"input": saying({"type": "input_image"})}, "input[0].content[0].type"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "arguments": "["}]}, "input[0].arguments"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": 1}}}}, "text.format"),
        {"previous_response_id": "resp_1"},
        {"background": True},
        {"truncation": "auto"},
        *({"metadata": {"a": x}} for x in (1, LONG * 40)),
    ],
    "embeddings": [
        *({"input": x} for x in ("", [], [1.5], [10**30], [1000], ["a"] * 2049)),
        *({"dimensions": x} for x in (0, 17)),
        {"encoding_format": "int8"},
    ],
    "rerank": [{"query": 1}, {"documents": []}, ({"documents": [1]}, "documents[0]"), {"top_n": 0}],
    "audio/speech": [
        *({"input": x} for x in ("", LONG * 3)),
        *({"voice": x} for x in ("nobody", 1)),
        {"speed": 5},
        {"response_format": "mid"},
        {"instructions": "Whisper."},
    ],
}
CASES = [
    (route, *(case if isinstance(case, tuple) else (case, next(iter(case)))))
    for route, cases in WRONG.items()
    for case in cases
]
"""The field at fault is the first, unless the case says which."""


def refusal(server, route, changes):
    reply = server.request("POST", f"/v1/{route}", GOOD[route] | changes)
    assert reply.status == 400, reply.body
    return reply.json()["error"]


@pytest.mark.parametrize(("route", "changes", "param"), CASES, ids=lambda x: ascii(x)[:50])
def test_a_refusal_names_its_field(server, route, changes, param):
    error = refusal(server, route, changes)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)


@pytest.mark.parametrize(
    ("route", "changes"),
    [
        ("chat/completions", {"messages": [HELLO | {"content": LONG}]}),
        ("chat/completions", {"messages": [HELLO | {"content": LONG * 600}]}),
        ("chat/completions", {"max_completion_tokens": 1020, "stream": True}),
        ("completions", {"prompt": ["fits", LONG]}),
        ("responses", {"input": LONG}),
        ("embeddings", {"input": "a " * 500}),
    ],
)
def test_too_many_tokens_have_their_own_code(server, route, changes):
    error = refusal(server, route, changes)
    assert (error["code"], error["param"]) == ("context_length_exceeded", next(iter(changes)))


def test_what_other_clients_write_for_a_default_is_taken(server):
    usual = GOOD["completions"] | {"n": 2, "seed": 1}
    plain, written = (
        server.request("POST", "/v1/completions", usual | more).json()["choices"]
        for more in ({}, {"top_k": -1, "best_of": 1, "stop": [], "unknown": None})
    )
    assert written == plain


def test_a_number_too_large_for_a_float_is_refused(server):
    tools = [{"type": "function", "name": "f", "parameters": {"maximum": 0.5}}]
    body = json.dumps(GOOD["responses"] | {"tools": tools}).replace("0.5", "1e999")
    reply = server.request("POST", "/v1/responses", body)
    assert (reply.status, reply.json()["error"]["param"]) == (400, "tools")


def test_no_field_is_read_as_a_path_or_fetched(server, sources, tmp_path):
    (path := tmp_path / "schema.json").write_text('{"type": "boolean"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        for address in (url, path.as_uri(), str(path)):
            for changes in (
                {"response_format": schema({"$ref": address})},
                {"messages": saying({"type": "image_url", "image_url": {"url": address}})},
                {"chat_template": address},
            ):
                error = refusal(server, "chat/completions", changes)
                assert error["param"].startswith(*changes)
        assert not select.select([listener], [], [], 0)[0]
    assert refusal(server, "audio/speech", {"voice": str(sources["voice"])})["param"] == "voice"
