"""The operators' property tests, on WebGPU. Only the sums of products may differ from the CPU's."""

import numpy as np
import pytest
from onnx_models import assert_alike, encoder, normal, residual_net, tokens
from support import data
from support.devices import on_device
from support.graphs import ELEMENTWISE, arity, random_module
from support.oracles import assert_right, assert_same_bits
from support.programs import plan
from support.sketch import Sketch
from support.sweep import seeds
from targets.test_providers import FAMILIES, sketch

import trivet
from trivet import ops
from trivet.ir import dtypes
from trivet.ir.printer import format_module
from trivet.targets.webgpu import wgsl


@pytest.fixture
def faithful(device):
    """For what WGSL does not promise, such as subnormals, and a real GPU need not give."""
    if "llvmpipe" not in device.name:
        pytest.skip("the CPU's bits are expected only of Mesa's software driver")


@pytest.mark.parametrize(("family", "seed"), [(f, seed) for f in FAMILIES for seed in seeds(1)])
def test_each_family_is_right(device, family, seed):
    s, module = sketch(family, seed)
    inputs = s.call().inputs
    assert_right(module, inputs, on_device(module, "webgpu")(inputs))


@pytest.mark.parametrize("seed", [*seeds(6), 31])  # 31 subtracts a NaN from itself
def test_a_random_graph_has_the_cpus_bits_if_every_fma_is_mended(faithful, monkeypatch, seed):
    monkeypatch.setattr(wgsl, "_chained", lambda body: set())
    with Sketch(seed) as s:
        module = random_module(s, nodes=s.pick((3, 6, 9)))
    run, baseline = on_device(module, "webgpu"), plan(module)
    for fill in (data.ordinary, data.special):
        inputs = s.call(fill).inputs
        assert_same_bits(run(inputs), baseline.run(inputs), format_module(module))


def test_elementwise_ops_have_the_cpus_bits_at_the_edges(faithful):
    with Sketch() as s:
        a, b = map(s.given, data.combinations(dtypes.f32, 2))
        taken = [op for op in ELEMENTWISE if a.dtype in op.accepts and op is not ops.flushed_exp]
        results = [op(*(a, b, a)[: arity(op)]) for op in taken]
        module = s.module(*results, *(ops.convert(a, x) for x in (dtypes.f16, dtypes.bf16)))
    inputs = s.call().inputs
    assert_same_bits(on_device(module, "webgpu")(inputs), plan(module).run(inputs))


@pytest.mark.parametrize(
    ("build", "feeds"), [(encoder, tokens(2, 5)), (residual_net, {"image": normal(2, 3, 9, 11)})]
)
def test_a_network_runs_wholly_on_the_device_in_one_submission(device, monkeypatch, build, feeds):
    model, submissions = trivet.load(build(), target="webgpu"), []
    assert all(step.native and step.provider.startswith("gpu.") for step in model.explain().steps)
    expected = trivet.load(build(), target="reference").run(feeds).values()
    queue = type(device.queue.device.queue)
    monkeypatch.setattr(
        queue, "submit", lambda *args, submit=queue.submit: submissions.append(submit(*args))
    )
    for count in (1, 2):
        assert_alike(model.run(feeds).values(), expected, 1e-5)
        assert len(submissions) == count


def test_a_size_may_come_from_the_data(device):
    x = np.float32([3, -1, 0, 7, -2])
    assert trivet.jit(lambda x: np.sort(x[x > 0])[::-1], target="webgpu")(x).tolist() == [7, 3]
