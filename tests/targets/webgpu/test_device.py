"""What the adapter lacks is an error with a fix. Its memory comes back, and threads share it."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import parse

import trivet
from trivet.targets.webgpu import adapters
from trivet.targets.webgpu import device as webgpu

LOOKUP = "(int64[n] ids) => (float[n] y) <float[3] t = {5,6,7}> { y = Gather(t, ids) }"
TABLE = "(float[%s,1] a, float[%s] b) => (float[?,?] y) { y = Mul(a, b) }"


def load(text):
    return trivet.load(parse(text), target="webgpu")


@pytest.fixture
def unopened(monkeypatch):
    monkeypatch.setattr(webgpu, "_open", adapters.open_best)


def test_without_the_package_it_says_what_to_install(unopened, monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(trivet.ResourceError, match=r"Fix: pip install 'trivet\[webgpu\]'"):
        load(LOOKUP)


def test_without_an_adapter_it_says_what_to_install(device, unopened, monkeypatch):
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", list)
    with pytest.raises(trivet.ResourceError, match=r"no WebGPU adapter.*\nFix: .*mesa-vulkan"):
        load(LOOKUP)


def test_an_adapter_that_is_not_there_is_not_replaced_by_another(device, unopened, monkeypatch):
    monkeypatch.setenv("WGPUPY_WGPU_ADAPTER_NAME", "Voodoo")
    with pytest.raises(trivet.ResourceError, match="is named 'Voodoo'") as error:
        load(LOOKUP)
    assert device.name in str(error.value)


def test_f64_is_unsupported_where_the_adapter_lacks_it(pretend):
    pretend(doubles=False)
    with pytest.raises(trivet.UnsupportedError, match=r"computes in f64.*\nFix: convert to f32"):
        load("(float[2] x) => (float[2] y) { d = Cast<to=11>(x) e = Exp(d) y = Cast<to=1>(e) }")


@pytest.mark.parametrize("axes", [("n", "m"), (6000, 6000)], ids=["free", "fixed"])
def test_a_tensor_past_the_binding_limit_is_refused(device, monkeypatch, axes):
    monkeypatch.setitem(device.queue.device.limits, "max-storage-buffer-binding-size", 128 << 20)
    x = np.ones(6000, np.float32)
    with pytest.raises(trivet.ResourceError, match=r"144,000,000 bytes.*134,217,728.\nFix: "):
        load(TABLE % axes).run({"a": x[:, None], "b": x})


def test_more_than_one_allocation_holds_is_refused(device):
    with pytest.raises(trivet.ResourceError, match=r"in one piece.*\nFix: "):
        device.allocate(1 << 62)


STARVED = """
import resource, numpy as np, trivet

negate = trivet.jit(np.negative, target="webgpu")
x, limits, refusals = np.ones(1 << 24, np.float32), resource.getrlimit(resource.RLIMIT_AS), 0
negate(x[:2]), negate(x[:3])
for room in range(32 << 20, 1 << 30, 32 << 20):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, limits[1]))
    try:
        print(refusals > 0, negate(x)[-1])
        break
    except trivet.ResourceError as error:
        refusals += "Fix: " in str(error)
"""


def test_too_little_memory_is_an_error_after_which_the_device_still_works(device):
    if "(CPU)" not in device.name or sys.platform != "linux":
        pytest.skip("only a software adapter's memory is limited with the process's")
    done = subprocess.run([sys.executable, "-c", STARVED], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True -1.0\n"), done.stderr


def test_dropping_a_model_frees_all_that_it_had_on_the_device(device):
    from wgpu.backends.wgpu_native._helpers import generate_report

    def held():
        counts = generate_report()["hub"]
        return [counts[x]["kept"] for x in ("buffers", "bindGroups", "computePipelines")]

    gc.collect()
    before, model = held(), load(LOOKUP)
    model.run({"ids": np.arange(3)})
    assert all(now > then for now, then in zip(held(), before, strict=True))
    del model
    assert held() == before


def test_a_bad_index_names_its_input_and_leaves_the_model_usable(device):
    model = load(LOOKUP)
    with pytest.raises(trivet.InputError, match="index -1099511627776 from input 'ids'"):
        model.run({"ids": np.array([0, -(2**40)])})
    assert model.run({"ids": np.array([-1, 0])})["y"].tolist() == [7, 5]
    assert model.run({"ids": np.array([], np.int64)})["y"].shape == (0,)


def test_threads_share_a_model_while_others_load_and_drop_theirs(device):
    shared, ids = load(LOOKUP), [np.arange(n) % 3 for n in range(1, 41)]

    def look_up(x):
        return (shared if x.size % 8 else load(LOOKUP)).run({"ids": x})["y"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(look_up, ids)) == [(x + 5).tolist() for x in ids]


def test_a_forked_process_is_told_not_to_use_its_parents_device(device, monkeypatch):
    monkeypatch.setattr(device.queue, "_process", 0)
    with pytest.raises(trivet.ResourceError, match="Fix: start workers with spawn"):
        load(LOOKUP)
