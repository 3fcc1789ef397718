"""A real server under load, and with clients that misbehave."""

import gzip
import http.client
import json
import signal
import socket
import zlib
from contextlib import ExitStack, closing

import onnx
import pytest
from onnx_models import parse
from support.engines import chatbot
from support.servers import COUNTING, PATIENCE, eventually, serving

KEY, QUEUE, BODY = "s3cret", 3, 1 << 20
FILLING = "(int64[1] n) => (float[m] y) { y = ConstantOfShape(n) }"
COUNT, FILL, COMPLETE = "/v2/models/count/infer", "/v2/models/fill/infer", "/v1/completions"
SHORT = {"model": "bot", "prompt": "Hi", "max_tokens": 4, "temperature": 0, "ignore_eos": True}
LONG = SHORT | {"n": 64, "max_tokens": 250, "temperature": 1}
"""It outlasts any test, since the engine takes one sequence at a time."""


def asking(n, shape=()):
    tensor = {"name": "n", "datatype": "INT64", "shape": shape, "data": [n]}
    return {"inputs": [tensor], "parameters": {"binary_data_output": bool(shape)}}


FOREVER = asking(2**62)


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    onnx.save(parse(COUNTING), folder / "count.onnx")
    onnx.save(parse(FILLING), folder / "fill.onnx")
    return folder / "count.onnx", folder / "fill.onnx"


@pytest.fixture(scope="module")
def shared(graphs):
    limits = "--max-queue", QUEUE, "--max-body", BODY, "--client-timeout", 1, "--timeout", 0.3
    with serving(f"bot={chatbot()}", *graphs, *limits, "--max-requests", 1, key=KEY) as server:
        yield server


@pytest.fixture
def server(shared):
    """After each test it holds nothing, has logged no fault, and still answers."""
    yield shared
    held = "queue_requests", "queue_bytes", "kv_pages_used", "engine_queued_requests"
    eventually(lambda: not any(map(shared.metrics().get, (f"trivet_{x}" for x in held))))
    assert shared.request("POST", COUNT, asking(3)).json()["outputs"][0]["data"] == [3]
    assert shared.log() == ""


def error_of(reply, status):
    error = reply.json()["error"]
    assert (reply.status, error["request_id"]) == (status, reply.headers["x-request-id"])
    return error


def head(path, length, more=""):
    fields = f"Host: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {length}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n".encode()


def response_on(connection):
    (response := http.client.HTTPResponse(connection)).begin()
    return response


def test_it_binds_loopback(server):
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("given", ["", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}", "Bearer \xe9"])
def test_all_but_the_probes_need_the_key(server, given):
    headers = {"Authorization": given}
    for path in "/v1/models", "/metrics", "/absent":
        reply = server.request("GET", path, None, headers)
        assert error_of(reply, 401)["code"] == "invalid_api_key"
    assert server.request("POST", COUNT, asking(1), headers).status == 401
    for path in "/health", "/ready", "/v2/health/live", "/v2/health/ready":
        assert server.request("GET", path, None, headers).status == 200


def test_head_is_get_without_the_body(server):
    for path in "/health", "/v2/health/ready", "/v1/models", "/v2/models/count":
        got, asked = (server.request(method, path) for method in ("GET", "HEAD"))
        assert (asked.status, asked.headers["content-length"]) == (200, str(len(got.body)))
    with server.connect() as connection, connection.makefile("rb") as file:
        connection.sendall(b"HEAD /ready HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        assert file.read().endswith(b"\r\n\r\n")


def test_a_model_given_no_name_is_also_known_as_it_was_typed(server, graphs):
    assert server.request("GET", f"/v1/models/{graphs[0]}").json()["id"] == "count"


def test_large_tensors_go_both_ways_as_json(server):
    body = json.dumps(asking(20_000, [1]) | {"parameters": {"unused": [0.5, 1] * 20_000}})
    assert server.request("POST", FILL, body).json()["outputs"][0]["data"] == [0] * 20_000


def test_there_are_no_pages_and_no_files(server, graphs):
    for path in "/", "/docs", "/redoc", "/openapi.json", f"/..{graphs[0]}":
        error_of(server.request("GET", path), 404)
    error = error_of(server.request("POST", COMPLETE, SHORT | {"model": str(chatbot())}), 404)
    assert (error["param"], error["code"]) == ("model", "model_not_found")
    assert error_of(server.request("POST", COMPLETE, SHORT | {"model": "count"}), 400)
    error_of(server.request("GET", COMPLETE), 405)


@pytest.mark.parametrize(
    ("body", "encoding", "status", "param"),
    [
        (b"", None, 400, "body"),
        (b'{"model": ', None, 400, "body"),
        (b"[]", None, 400, "body"),
        (b'{"prompt": "\xff"}', None, 400, "body"),
        (b'{"n": ' + b"9" * 5000 + b"}", None, 400, "body"),
        (b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", None, 400, "body"),
        (b'{"a": "\\\\", "b":' + b"[" * 100_000, None, 400, "body"),
        (b'{"temperature": NaN}', None, 400, "temperature"),
        (b'{"stop": ["a", "\\ud800"]}', None, 400, "stop[1]"),
        (b'{"a":[' + b'"",' * (1 << 18) + b"0]}", None, 413, "body"),
        (bytes(BODY + 1), None, 413, "body"),
        ([bytes(BODY // 2)] * 9, None, 413, "body"),
        (gzip.compress(bytes(8 * BODY), 1), "gzip", 413, "body"),
        (zlib.compress(b"{}")[:-2], "deflate", 400, "Content-Encoding"),
        (zlib.compress(b"{}") + b"x", "deflate", 400, "Content-Encoding"),
        (b"{}", "gzip", 400, "Content-Encoding"),
        (b"{}", "br", 415, "Content-Encoding"),
    ],
    ids=range(17),
)
def test_a_bad_body_is_refused(server, body, encoding, status, param):
    headers = {"Connection": "close"} | ({"Content-Encoding": encoding} if encoding else {})
    assert error_of(server.request("POST", COMPLETE, body, headers), status)["param"] == param


def test_brackets_in_a_string_are_not_nesting(server):
    body = json.dumps(SHORT | {"prompt": '😀\\"' + "[{" * 70}).encode()
    assert server.request("POST", COMPLETE, [body[:9], body[9:]]).status == 200


def test_a_declared_size_is_refused_before_its_body_comes(server):
    with server.connect() as connection:
        connection.sendall(head(COMPLETE, 10**15, "Expect: 100-continue\r\n"))
        with response_on(connection) as response:
            assert json.load(response)["error"]["code"] == "request_too_large"


def test_what_is_not_http_gets_an_id_too(server):
    with server.connect() as connection:
        connection.sendall(b"hello\r\n\r\n")
        with response_on(connection) as response:
            assert json.load(response)["error"]["request_id"] == response.headers["x-request-id"]


def test_a_graph_is_held_to_time_and_memory(server):
    assert "timeout of 0.3 s" in server.request("POST", COUNT, FOREVER).json()["error"]
    assert server.request("POST", FILL, asking(2**44, [1])).status == 400
    reply = server.request("POST", FILL, asking(2**22 + 1, [1]) | {"parameters": {}})
    assert reply.status == 400 and "ask for binary_data" in reply.json()["error"]


def test_clients_that_stall_hold_up_nobody_and_are_dropped(server):
    with ExitStack() as stack:
        silent, slow, deaf = (stack.enter_context(server.connect()) for _ in range(3))
        silent.sendall(b"POST /v1/comp")
        slow.sendall(head(COMPLETE, 100) + b"{")
        body = json.dumps(asking(1 << 23, [1])).encode()
        deaf.sendall(head(FILL, len(body)) + body)
        deaf.recv(1, socket.MSG_PEEK)
        assert server.request("POST", FILL, asking(2, [1])).status == 200
        assert server.request("POST", COMPLETE, SHORT).status == 200
        assert stack.enter_context(response_on(slow)).status == 408
        assert silent.recv(1) == b""
        eventually(lambda: not server.metrics()["trivet_queue_requests"])
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stack.enter_context(response_on(deaf)).read()


def test_past_the_queue_comes_429_and_those_who_leave_free_everything(server):
    before = server.metrics()["trivet_generated_tokens_total"]
    with ExitStack() as stack:
        for stream, body in (False, LONG), (True, LONG), (False, LONG | {"n": 1}):
            stack.enter_context(closing(server.send("POST", COMPLETE, body | {"stream": stream})))
            eventually(lambda: server.metrics()["trivet_engine_queued_requests"] > 32)
        eventually(lambda: server.metrics()["trivet_queue_requests"] == QUEUE)
        reply = server.request("POST", COMPLETE, SHORT)
        assert error_of(reply, 429) and reply.headers["retry-after"] == "1"
        assert server.request("POST", COUNT, asking(1)).status == 429
        assert server.request("GET", "/ready").status == 200
    eventually(
        lambda: server.metrics(route=COMPLETE, status="499").get("trivet_requests_total") == 3
    )
    eventually(lambda: not server.metrics()["trivet_engine_queued_requests"])
    assert server.metrics()["trivet_generated_tokens_total"] - before < 64 * 250


def test_metrics_count_tokens_and_take_no_label_from_a_client(server):
    before = server.metrics(model="bot")
    assert server.request("POST", COMPLETE, SHORT).status == 200
    server.request("GET", "/stranger")
    server.request("POST", "/v2/models/stranger/infer", {})
    after = server.metrics(model="bot")
    counts = "trivet_generated_tokens_total", "trivet_time_to_first_token_seconds_count"
    assert [after[name] - before[name] for name in counts] == [4, 1]
    assert after["trivet_tokens_per_second"] > 0 and after["trivet_engine_batch_size"] == 1
    assert b"stranger" not in server.request("GET", "/metrics").body


def test_sigterm_fails_readiness_then_finishes_answers_and_a_second_cuts_the_rest(graphs):
    arguments = f"bot={chatbot()}", graphs[0], "--max-requests", 1, "--timeout", 10 * PATIENCE
    with serving(*arguments) as server, ExitStack() as stack:
        wanted = server.request("POST", COMPLETE, SHORT).json()["choices"]
        calls = []
        for count, call in enumerate([(COMPLETE, LONG), (COMPLETE, SHORT), (COUNT, FOREVER)], 1):
            calls.append(stack.enter_context(closing(server.send("POST", *call))))
            eventually(lambda n=count: server.metrics()["trivet_queue_requests"] == n)
            eventually(lambda: server.metrics()["trivet_engine_queued_requests"] > 32)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.request("GET", "/ready").status == 503)
        assert server.request("GET", "/v2/health/ready").status == 503
        assert server.request("GET", "/health").status == 200
        assert error_of(server.request("POST", COMPLETE, SHORT), 503)["code"] == "shutting_down"
        calls[0].close()
        assert json.load(calls[1].getresponse())["choices"] == wanted
        server.process.send_signal(signal.SIGTERM)
        assert calls[2].getresponse().status == 503
        assert server.process.wait(PATIENCE) == 0 and server.log() == ""
