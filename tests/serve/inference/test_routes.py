"""A real server, driven by tritonclient."""

import gzip
import json
import struct

import ml_dtypes
import numpy as np
import onnx
import pytest
import tosa_models
import tritonclient.http as triton
from onnx_models import normal, parse
from support.engines import chatbot, shared_cache
from support.servers import serving
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import trivet

TYPES = {
    "bool": np.array([True, False]),
    "int8": np.array([-128, 127], np.int8),
    "uint16": np.array([0, 65535], np.uint16),
    "int64": np.array([-(2**63), 2**53 + 1]),
    "uint64": np.array([0, 2**64 - 1], np.uint64),
    "float16": np.array([0.1, 65504], np.float16),
    "bfloat16": np.array([0.1, -3e38], ml_dtypes.bfloat16),
    "float": np.array([np.nan, -np.inf], np.float32),
    "double": np.array([0.1, 5e-324]),
    "string": np.array(["", "é\0😀"], object),
}
GRAPHS = {
    "team/look": """(int64[n] ids, float[n, 2] x) => (float[n, 2] y, float[n, 2] row)
        <float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
            row = Gather(table, ids)
            t = Tanh(x)
            y = Mul(row, t)
        }""",
    "model": "(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }",
    "echo": "({}) => ({}) {{ {} }}".format(
        ", ".join(f"{x}[n] in_{x}" for x in TYPES),
        ", ".join(f"{x}[n] out_{x}" for x in TYPES),
        " ".join(f"out_{x} = Identity(in_{x})" for x in TYPES),
    ),
}
LOOK = "/v2/models/team/look/infer"
IDS = {"name": "ids", "datatype": "INT64", "shape": [1], "data": [2]}
X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0, 50]}
HEADER = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    for name, graph in GRAPHS.items():
        onnx.save(parse(graph), folder / f"{name.removeprefix('team/')}.onnx")
    (folder / "total.tosa").write_bytes(tosa_models.accumulator())
    (folder / "narrow.tosa").write_bytes(tosa_models.narrow())
    return folder


@pytest.fixture(scope="module")
def server(folder):
    files = [folder / name for name in ("echo.onnx", "total.tosa", "narrow.tosa", "model.onnx")]
    with serving(f"bot={chatbot()}", f"team/look={folder / 'look.onnx'}", *files) as server:
        yield server
    assert server.process.returncode == 0


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=16) as client:
        yield client


def inputs(feeds, binary=True):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(
            x, binary or x.dtype == ml_dtypes.bfloat16
        )
        for name, x in feeds.items()
    ]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("team/look") and client.is_model_ready("echo", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("echo", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("team/look", "1")["inputs"] == [
        {"name": "ids", "datatype": "INT64", "shape": [-1]},
        {"name": "x", "datatype": "FP32", "shape": [-1, 2]},
    ]
    last = {"name": "out_string", "data_type": "TYPE_STRING", "dims": [-1]}
    assert client.get_model_config("echo")["output"][-1] == last
    names = [model["name"] for model in client.get_model_repository_index()]
    assert names == ["team/look", "echo", "total", "narrow", "model"]
    with pytest.raises(InferenceServerException, match=r"(?s)404.*'absent' is not served.*req_"):
        client.get_model_metadata("absent")


def test_no_request_loads_a_model_or_maps_memory(client):
    with pytest.raises(InferenceServerException, match="404"):
        client.load_model("echo")
    with pytest.raises(InferenceServerException, match="404"):
        client.register_system_shared_memory("region", "/key", 8)


@pytest.mark.parametrize("size", [2, 0])
@pytest.mark.parametrize("binary", [True, False])
def test_every_datatype_comes_back_with_its_bits(client, binary, size):
    feeds = {f"in_{name}": x[:size] for name, x in TYPES.items()}
    wanted = [triton.InferRequestedOutput(f"out_{name}", binary) for name in TYPES]
    result = client.infer("echo", inputs(feeds, binary), outputs=wanted)
    for name, x in TYPES.items():
        got = result.as_numpy(f"out_{name}")
        assert got.dtype == x.dtype and ("data" in result.get_output(f"out_{name}")) != binary
        if name == "string":
            assert [text.decode() if binary else text for text in got] == list(x[:size])
        else:
            assert got.tobytes() == x[:size].tobytes()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_only_the_requested_outputs_come_back(client, compression):
    result = client.infer(
        "team/look",
        inputs({"ids": np.array([2, 0]), "x": normal(2, 2)}),
        model_version="1",
        outputs=[triton.InferRequestedOutput("row")],
        request_id="mine",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.as_numpy("row").tolist() == [[5, 6], [1, 2]] and result.as_numpy("y") is None
    assert result.get_response()["id"] == "mine"


def test_json_may_be_nested_and_its_answer_is_flat(server):
    body = {"inputs": [IDS, X | {"data": [[0, 50]]}], "outputs": [{"name": "y"}]}
    reply = server.request("POST", LOOK, body, {"Accept-Encoding": "gzip"})
    assert json.loads(gzip.decompress(reply.body)) == {
        "model_name": "team/look",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [0, 6]}],
    }


def test_concurrent_requests_get_their_own_bits_and_their_own_errors(server, client, folder):
    with shared_cache():
        model = trivet.load(folder / "look.onnx")
    callers = [
        {"ids": np.full(n % 3 + 2, 9 if n % 8 == 5 else n % 3), "x": normal(n % 3 + 2, 2, seed=n)}
        for n in range(16)
    ]
    before = server.metrics(model="team/look", form="packed").get("trivet_batch_size_sum", 0)
    calls = [client.async_infer("team/look", inputs(feeds)) for feeds in callers]
    for n, (feeds, call) in enumerate(zip(callers, calls, strict=True)):
        if n % 8 == 5:
            with pytest.raises(InferenceServerException, match=r"400.*index"):
                call.get_result()
        else:
            assert call.get_result().as_numpy("y").tobytes() == model.run(feeds)["y"].tobytes()
    assert server.metrics(model="team/look", form="packed")["trivet_batch_size_sum"] == before + 16


def test_a_tosa_graph_keeps_its_variables(client):
    totals = [client.infer("total", inputs({"x": tosa_models.X})).as_numpy("y") for _ in range(2)]
    assert np.array(totals).tolist() == [[11, 22], [12, 24]]


def test_types_that_the_protocol_lacks_travel_in_wider_ones(client):
    feeds = dict.fromkeys(("fp8e4m3", "fp8e5m2"), np.array([1.125, -448], np.float32))
    feeds |= {"bf16": TYPES["bfloat16"], "int4": np.array([-8, 7], np.int8)}
    result = client.infer("narrow", inputs(feeds))
    assert result.as_numpy("int4 out").tolist() == [-8, 7]
    assert result.as_numpy("fp8e4m3 out").tolist() == [1.125, -448]
    assert result.as_numpy("fp8e5m2 out").tolist() == [1, -448]
    with pytest.raises(InferenceServerException, match="8, which is outside the range of int4"):
        client.infer("narrow", inputs(feeds | {"int4": np.array([0, 8], np.int8)}))


def binary_x(size):
    return X | {"data": None, "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({}, "inputs lacks 'ids', 'x'"),
        ({"inputs": {}}, "inputs is {}"),
        ({"inputs": [3]}, "inputs[0] is 3"),
        ({"inputs": [IDS, IDS]}, "inputs[1].name is 'ids' again"),
        ({"inputs": [IDS, X], "id": 7}, "id is 7"),
        ({"inputs": [IDS, X], "outputs": [{"name": "z"}]}, "outputs[0].name is 'z'"),
        ({"inputs": [IDS, X], "parameters": {"sequence_id": 4}}, "parameters.sequence_id"),
        ({"inputs": [IDS | {"data": [2**63]}, X]}, "inputs[0].data has a value outside"),
        ({"inputs": [IDS | {"data": [1.5]}, X]}, "inputs[0].data has 1.5"),
        ({"inputs": [IDS | {"data": [3]}, X]}, "index"),
        *[
            ({"inputs": [IDS, X | change]}, said)
            for change, said in [
                ({"name": "x" * 9999}, "inputs[1].name"),
                ({"datatype": "FP64"}, "inputs[1].datatype is 'FP64', but input 'x' is FP32"),
                ({"shape": None}, "inputs[1].shape is missing"),
                ({"shape": [-1, 2]}, "inputs[1].shape"),
                ({"shape": [True, 2]}, "inputs[1].shape"),
                ({"shape": [2**30, 2**30]}, "inputs[1].data has 2 elements"),
                ({"shape": [0, *[2**30] * 4], "data": []}, "inputs[1].shape"),
                ({"shape": [2, 1]}, "input 'x'"),
                ({"data": [[1], [2]]}, "inputs[1].data is nested"),
                ({"data": [1, [2]]}, "inputs[1].data has [2]"),
                ({"data": [1, "2"]}, "inputs[1].data has '2'"),
                ({"data": [1, None]}, "inputs[1].data has None"),
                ({"data": [1, 1e39]}, "inputs[1].data has 1e+39"),
                ({"data": [1, 10**400]}, "inputs[1].data has a value outside"),
                ({"parameters": {"binary_data_size": 0}}, "inputs[1].data is given as well"),
                ({"parameters": {"shared_memory_region": "a"}}, "shared_memory_region"),
                (binary_x(8), "inputs[1].parameters.binary_data_size is 8"),
                (binary_x(-1), "inputs[1].parameters.binary_data_size is -1"),
            ]
        ],
    ],
)
def test_a_wrong_request_is_told_its_field(server, body, said):
    reply = server.request("POST", LOOK, body)
    assert reply.status == 400 and said in reply.json()["error"]
    assert reply.json()["request_id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize(
    ("size", "sent", "length", "said"),
    [
        (4, 4, None, "binary_data_size is 4, but FP32 of shape [1, 2] takes 8"),
        (8, 9, None, "body has 1 bytes"),
        *[(8, 8, length, HEADER) for length in ("-1", "99999", "x", "9" * 5000)],
    ],
    ids=range(6),
)
def test_binary_data_must_add_up(server, size, sent, length, said):
    head = json.dumps({"inputs": [IDS, binary_x(size)]}).encode()
    reply = server.request("POST", LOOK, head + bytes(sent), {HEADER: length or len(head)})
    assert reply.status == 400 and said in reply.json()["error"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (struct.pack("<I", 2**32 - 1), "exactly 1"),
        (bytes(8), "exactly 1"),
        (b"\1\0\0\0\xff", "UTF"),
    ],
)
def test_binary_strings_must_be_whole_and_text(server, data, said):
    text = binary_x(len(data)) | {"name": "in_string", "datatype": "BYTES", "shape": [1]}
    head = json.dumps({"inputs": [text]}).encode()
    reply = server.request("POST", "/v2/models/echo/infer", head + data, {HEADER: len(head)})
    assert reply.status == 400 and said in reply.json()["error"]
