"""What was compiled once is found again, for the very model that it was compiled from."""

import os
import resource
import shutil
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from cached_models import checked, compilations, feeds, lookup, saved, table, without_compiler
from onnx_models import parse

import trivet
from trivet.runtime.cache import digests, edition
from trivet.runtime.cache.folder import Folder
from trivet.targets.cpu import isas

pytestmark = pytest.mark.usefixtures("cache_folder")
MANY = 20_000
"""The rows of a table that counts as large."""


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path / "model.onnx")


def with_data(folder, seed):
    folder.mkdir(exist_ok=True)
    (folder / "data").unlink(missing_ok=True)
    onnx.save(lookup(seed), folder / "m.onnx", save_as_external_data=True, location="data")
    return folder / "m.onnx"


def overwrite(path, content):
    """In place, and with its time put back."""
    status = path.stat()
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_model_is_known_by_its_content(path, tmp_path):
    cold = trivet.load(path)
    assert checked(cold, unusual=True) == 2
    for source in path, shutil.copy(path, tmp_path / "copy"), path.read_bytes(), lookup():
        warm = trivet.load(source, threads=3, compile=False)
        assert checked(warm) == checked(warm, unusual=True) == 0
    assert (warm.inputs, warm.outputs) == (cold.inputs, cold.outputs)
    assert (warm.explain(), warm.fingerprint) == (cold.explain(), cold.fingerprint)
    assert compilations(lookup(seed=1), seed=1) == 1


def test_a_model_that_needs_a_call_keeps_a_variant_for_each():
    proto = parse("(float[2,3] x, int64[1] a) => (float[] y) { y = ReduceSum<keepdims=0>(x, a) }")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for expected in 2, 0:
        model = trivet.load(proto)
        for axis in 0, 1:
            assert model.run({"x": x, "a": [axis]})["y"].tolist() == x.sum(axis).tolist()
        assert model.compilations == expected and model.explain().deferred


def test_variants_for_other_values_are_not_read(monkeypatch):
    proto = parse("(float[2,3] x, int64[1] a) => (float[] y) { y = ReduceSum<keepdims=0>(x, a) }")
    x, axes, read, names = np.eye(2, 3, dtype=np.float32), range(-2, 2), Folder.read, []
    trivet.load(proto).run_batch([{"x": x, "a": [axis]} for axis in axes])
    monkeypatch.setattr(Folder, "read", lambda self, name: names.append(name) or read(self, name))
    model = trivet.load(proto, compile=False)
    for axis in axes:
        names.clear()
        assert model.run({"x": x, "a": [axis]})["y"].tolist() == x.sum(axis).tolist()
        assert len(names) <= 2


def test_a_model_may_have_more_files_than_can_be_open(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(map(int, os.listdir("/proc/self/fd"))) * 2 + 40  # noqa: PTH208
    names = [f"w{number}" for number in range(most)]
    proto = parse(f"(float[1] x) => (float[k] y) {{ y = Concat<axis=0>(x, {', '.join(names)}) }}")
    for number, name in enumerate(names):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([number]), name))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, **apart)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        models = [trivet.load(tmp_path / "m.onnx") for _ in range(2)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [model.compilations for model in models] == [1, 0]
    assert models[1].run({"x": np.float32([-1])})["y"].tolist() == [*range(-1, most)]


def test_a_package_that_a_deployment_left_out_is_named(tmp_path):
    onnx.save(parse("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    trivet.load(tmp_path / "m.onnx")
    code = """
sys.modules["huggingface_hub"] = None
for source in sys.argv[1:]:
    try: trivet.load(source, compile=False)
    except trivet.ResourceError as error: print(error)
"""
    said = without_compiler(code, tmp_path / "m.onnx", "hf://owner/repo/m.onnx")
    assert "pip install ml-dtypes" in said and "pip install huggingface-hub" in said


def test_host_steps_and_narrow_types_are_kept():
    text = """(string[n] s, bfloat16[2] x) => (string[m] t, bfloat16[2] y) {
        t = StringNormalizer<stopwords=["a"], case_change_action="UPPER">(s) y = Neg(x) }"""
    given = {"s": ["a", "é"], "x": np.array([1, -2], ml_dtypes.bfloat16)}
    for expected in 1, 0:
        t, y = (model := trivet.load(parse(text))).run(given).values()
        assert (t.tolist(), y.tolist(), y.dtype) == (["É"], [-1, 2], ml_dtypes.bfloat16)
        assert model.compilations == expected


def test_a_warm_start_imports_no_compiler(path):
    trivet.load(path)
    code = """
model = trivet.load(sys.argv[1])
given = {"i": [5], "b": np.zeros((1, 64), "f")}
print(model.run_batch([given, given])[1]["y"].sum(), model.explain(given).memory.weights)
trivet.replace_onnxruntime()
session = __import__("onnxruntime").InferenceSession(sys.argv[1])
print(session.get_outputs(), session.get_modelmeta().graph_name, "trivet.ir" in sys.modules)
"""
    assert without_compiler(code, path).splitlines() == [
        f"{table()[5].sum()} {table().nbytes}",
        "[NodeArg(name='y', type='tensor(float)', shape=['k', 64])] g False",
    ]


def test_a_miss_is_an_error_where_nothing_may_be_compiled(path, cache_folder, monkeypatch):
    with pytest.raises(trivet.ResourceError, match=r"has no .* code for this model.*\nFix: "):
        trivet.load(path, compile=False)
    with pytest.raises(trivet.ResourceError, match="compile is False"):
        trivet.InferenceSession(path, compile=False)
    assert not cache_folder.exists()
    trivet.load(path)
    model = trivet.load(path, compile=False)
    with pytest.raises(trivet.ResourceError, match=r"'b' is \(1, 64\).*\nFix: .*--example"):
        model.run(feeds(unusual=True))
    assert checked(model) == 0
    monkeypatch.setenv("TRIVET_CACHE", "off")
    with pytest.raises(trivet.ResourceError, match="there is no cache"):
        trivet.load(path, compile=False)


def test_the_memory_limit_holds_on_a_warm_start(path):
    trivet.load(path)
    with pytest.raises(trivet.ResourceError, match="32,768 of weights"):
        trivet.load(path, memory_limit=1000, compile=False)


def test_code_for_a_lower_instruction_set_is_a_last_resort(path):
    *better, least = isas.runnable()
    assert compilations(path, isa=least.name) == 1
    assert trivet.load(path, compile=False).explain().isa == least.name
    assert compilations(path) == bool(better)
    assert trivet.load(path, compile=False).explain().isa == isas.host().name


def test_external_data_is_part_of_the_content(tmp_path):
    first, second = with_data(tmp_path / "a", 0), with_data(tmp_path / "b", 1)
    assert first.read_bytes() == second.read_bytes()
    assert [compilations(first, 0), compilations(second, 1), compilations(first, 0)] == [1, 1, 0]
    overwrite(first.with_name("data"), table(1).tobytes())
    assert compilations(first, 1) == 0
    first.with_name("data").unlink()
    for compile in True, False:
        with pytest.raises(trivet.ModelError, match="put that file beside the model"):
            trivet.load(first, compile=compile)


def test_a_large_file_is_hashed_again_only_when_it_may_have_changed(tmp_path, monkeypatch):
    path, hashes, hashed = saved(tmp_path / "m.onnx", rows=MANY), [], digests.hashed
    monkeypatch.setattr(digests, "hashed", lambda file: hashes.append(file) or hashed(file))

    def hashed_by_a_load(seed):
        hashes.clear()
        compilations(path, seed, MANY)
        return len(hashes)

    monkeypatch.setattr(digests, "SETTLED", 10**18)
    assert hashed_by_a_load(0) and hashed_by_a_load(0)
    monkeypatch.setattr(digests, "SETTLED", 0)
    assert [hashed_by_a_load(0), hashed_by_a_load(0)] == [1, 0]
    overwrite(path, lookup(1, MANY).SerializeToString())
    assert hashed_by_a_load(1)
    monkeypatch.setattr(digests, "stamp_of", lambda file: (os.fstat(file).st_size, 0, 0))
    hashed_by_a_load(1)
    overwrite(path, lookup(0, MANY).SerializeToString())
    assert hashed_by_a_load(0)


@pytest.mark.parametrize("cache", ["on", "off"])
def test_a_file_that_changes_after_the_load_is_never_compiled(path, monkeypatch, cache):
    if cache == "off":
        monkeypatch.setenv("TRIVET_CACHE", "off")
    monkeypatch.setattr(digests, "stamp_of", lambda file: (os.fstat(file).st_size, 0, 0))
    model = trivet.load(path)
    overwrite(path, lookup(seed=1).SerializeToString())
    with pytest.raises(trivet.ModelError, match="changed after it was opened"):
        checked(model, unusual=True)
    assert checked(model) == 1
    assert compilations(lookup(), unusual=True) == (1 if cache == "on" else 2)


def test_a_file_that_changes_during_a_compile_leaves_no_entry(path, monkeypatch):
    from trivet.frontends.onnx import wire

    def rewriting(content, original=wire.without_weights):
        path.write_bytes(lookup(seed=1).SerializeToString())
        return original(content)

    with monkeypatch.context() as patch, pytest.raises(trivet.ModelError, match="changed"):
        patch.setattr(wire, "without_weights", rewriting)
        trivet.load(path)
    assert compilations(lookup()) == 1


def test_a_file_that_is_only_touched_or_replaced_still_serves(path, tmp_path):
    model = trivet.load(path)
    os.utime(path, (1, 1))
    saved(tmp_path / "new", seed=1).replace(path)
    assert checked(model, unusual=True) == 2


def test_code_is_for_one_edition_of_trivet_wherever_that_lies(path, tmp_path):
    trivet.load(path)
    copy = shutil.copytree(Path(trivet.__file__).parent, tmp_path / "elsewhere" / "trivet")
    code = """
try: print(trivet.load(sys.argv[1]).compilations, trivet.__file__)
except trivet.ResourceError as error: print(error)
"""
    assert without_compiler(code, path, PYTHONPATH=copy.parent).startswith(f"0 {copy}")
    with (copy / "targets" / "cpu" / "tiers.py").open("a") as file:
        file.write("\n")
    assert "the compiler cannot be imported" in without_compiler(code, path, PYTHONPATH=copy.parent)


def test_nothing_is_kept_once_trivet_has_been_upgraded_under_the_process(path, monkeypatch):
    monkeypatch.setattr(edition, "edition", lambda: "newer")
    assert [compilations(path), compilations(path)] == [1, 1]


def test_variants_instruction_sets_and_loads_map_one_copy_of_the_weights(path, cache_folder):
    models = [trivet.load(path, isa=isa.name) for isa in (isas.host(), isas.runnable()[-1])]
    for model in models:
        checked(model, unusual=True)
    (block,) = cache_folder.glob("*.weights.*")
    (line,) = (x for x in Path("/proc/self/maps").read_text().splitlines() if str(block) in x)
    assert line.split()[1] == "r--s"
    del models, model
    assert str(block) not in Path("/proc/self/maps").read_text()


def test_a_model_given_in_memory_is_not_held_beside_its_weights():
    proto, size = lookup(rows=MANY), table(rows=MANY).nbytes
    trivet.load(lookup())
    tracemalloc.start()
    try:
        model = trivet.load(proto)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < size / 4
    assert checked(model, rows=MANY, unusual=True) == 2
