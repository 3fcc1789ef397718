"""`InferenceSession`, side by side with ONNX Runtime's."""

import pickle
import queue

import numpy as np
import onnx
import pytest
from onnx_models import parse

import trivet
from trivet.api.dropin import metadata
from trivet.api.dropin.shim import onnxruntime as shim
from trivet.frontends.onnx import wire

GATHER = """(int64[n] x) => (int64[n] y, int64[n] z) <int64[2] c = {5, 6}>
    { y = Neg(x) z = Gather(c, x) }"""
X = np.array([1, 0])


@pytest.fixture(params=["trivet", "onnxruntime"])
def ort(request):
    return shim if request.param == "trivet" else pytest.importorskip("onnxruntime")


def opened(ort, graph=GATHER, *more):
    return ort.InferenceSession(parse(graph).SerializeToString(), *more)


def listed(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def test_declarations_of_every_kind(ort):
    session = opened(
        ort,
        """(float[n, ?] x, double[] u, seq(float[k]) q, optional(int64[2]) p, map(string, float) d,
            string[2] t, float[1] w) => (float[n, ?] y, seq(float[k]) r) <float[1] w = {2}>
        { y = Mul(x, w) r = Identity(q) }""",
    )
    assert listed(session.get_inputs()) == [
        ("x", "tensor(float)", ["n", None]),
        ("u", "tensor(double)", []),
        ("q", "seq(tensor(float))", []),
        ("p", "optional(tensor(int64))", [2]),
        ("d", "map(string,tensor(float))", []),
        ("t", "tensor(string)", [2]),
    ]
    outputs = [("y", "tensor(float)", ["n", None]), ("r", "seq(tensor(float))", [])]
    assert listed(session.get_outputs()) == outputs
    assert listed(session.get_overridable_initializers()) == [("w", "tensor(float)", [1])]


def test_gaps_in_an_outputs_shape_are_filled_in(ort):
    session = opened(ort, "(float[n, 3] x) => (float[a, ?] y, float[] z) { y = Neg(x) z = Abs(x) }")
    assert [y.shape for y in session.get_outputs()] == [["a", 3], ["n", 3]]


def test_metadata_and_options(ort, tmp_path):
    proto, options = parse(GATHER), ort.SessionOptions()
    proto.producer_name, proto.model_version = "tests", 3
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    onnx.save(proto, path := tmp_path / "model.onnx")
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("n", 2)
    session = ort.InferenceSession(path, options, [("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.version, meta.graph_name) == ("tests", 3, "g")
    assert meta.custom_metadata_map == {"character": "a\nb"}
    assert (session._model_path, session.get_inputs()[0].shape) == (str(path), [2])
    assert session.get_session_options().intra_op_num_threads == 1
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_a_missing_provider_warns(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = opened(ort, GATHER, None, ["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_outputs_come_as_asked_and_lists_are_cast(ort):
    session = opened(ort)
    for names in (None, []):
        assert np.array(session.run(names, {"x": [1.5, 0.0]})).tolist() == [[-1, 0], [6, 5]]
    assert np.array(session.run(["z", "y", "z"], {"x": X})).tolist() == [[6, 5], [-1, 0], [6, 5]]


def test_a_scalar_may_have_an_axis(ort):
    session = opened(ort, "(int64[2] x, int64 s) => (int64[2] y) { y = Add(x, s) }")
    assert session.run(None, {"x": X, "s": np.array([4])})[0].tolist() == [5, 4]


def test_errors_are_of_onnxruntimes_classes(ort, tmp_path):
    state, session, stop = ort.capi.onnxruntime_pybind11_state, opened(ort), ort.RunOptions()
    stop.terminate = True
    unknown = "(float[1] x) => (float[1] y) { y = Unheard(x) }"
    for theirs, ours, call in [
        (state.InvalidArgument, trivet.InputError, lambda: session.run(["q"], {"x": X})),
        (state.InvalidArgument, trivet.InputError, lambda: session.run(None, {"x": X / 2})),
        (state.InvalidArgument, trivet.InputError, lambda: session.run(None, {"x": [7]})),
        (ValueError, trivet.InputError, lambda: session.run(None, {})),
        (state.Fail, trivet.ResourceError, lambda: session.run(None, {"x": X}, stop)),
        (state.NoSuchFile, trivet.ModelError, lambda: ort.InferenceSession(tmp_path / "absent")),
        (state.InvalidProtobuf, trivet.ModelError, lambda: ort.InferenceSession(b"junk")),
        (state.InvalidGraph, trivet.UnsupportedError, lambda: opened(ort, unknown)),
    ]:
        with pytest.raises(theirs) as caught:
            call()
        assert ort is not shim or isinstance(pickle.loads(pickle.dumps(caught.value)), ours)


def test_bound_buffers_are_read_and_written_at_each_run(ort):
    session, x, y = opened(ort), X.copy(), np.zeros(2, np.int64)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.int64, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    x[1] = 1
    session.run_with_iobinding(binding)
    assert y.tolist() == [-1, -1]
    assert np.array(binding.copy_outputs_to_cpu()).tolist() == [[6, 6], [-1, -1]]


def test_ort_values(ort):
    x = ort.OrtValue.ortvalue_from_shape_and_type([2], np.int64)
    x.update_inplace(X)
    (z,) = opened(ort).run_with_ort_values(["z"], {"x": x})
    assert (z.numpy().tolist(), z.shape(), z.data_type()) == ([6, 5], [2], "tensor(int64)")
    assert (z.element_type(), z.device_name(), z.is_tensor()) == (7, "cpu", True)


def test_run_async_hands_over_results_or_an_error():
    session, answers = opened(shim), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "first")
    (y,), data, error = answers.get(timeout=60)
    assert (y.tolist(), data, error) == ([-1, 0], "first", "")
    session.run_async(["z"], {"x": X + 5}, lambda *answer: answers.put(answer), None)
    assert "is outside" in answers.get(timeout=60)[2]


def test_the_model_is_parsed_once(monkeypatch):
    reads, read = [], wire.without_weights
    monkeypatch.setattr(wire, "without_weights", lambda data: reads.append(data) or read(data))
    opened(shim).get_modelmeta()
    assert len(reads) == 1


def test_element_types_are_named_as_onnx_names_them():
    for name, code in onnx.TensorProto.DataType.items()[1:]:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
        assert metadata.element_code(dtype) == code
        assert metadata.type_name(dtype) == f"tensor({name.lower()})"
