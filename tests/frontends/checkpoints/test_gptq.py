"""GPTQ's layers have exactly the weights that their codes stand for, at about their size."""

import numpy as np
import pytest
from support.checkpoints import write_checkpoint

import trivet
from trivet import ops
from trivet.api.settings import Settings
from trivet.frontends.checkpoints import opened
from trivet.frontends.families.layers import Ports
from trivet.ir import dtypes

OUTPUTS = 48


def packed(codes, bits):
    """Along the first axis."""
    words = codes.astype(np.uint32).reshape(-1, 32 // bits, codes.shape[1])
    shifts = np.arange(0, 32, bits, np.uint32)[:, None]
    return np.bitwise_or.reduce(words << shifts, 1).view(np.int32)


def layer(bits=4, group=64, inputs=192, sym=False, desc_act=False, format="gptq"):
    """Its config, its tensors and its weights."""
    rng = np.random.default_rng(0)
    owners = np.arange(inputs, dtype=np.int32) // (group if group > 0 else inputs)
    shape, owners = (owners[-1] + 1, OUTPUTS), rng.permutation(owners) if desc_act else owners
    codes = rng.integers(0, 1 << bits, (inputs, OUTPUTS))
    zeros = np.full(shape, 1 << bits - 1) if sym else rng.integers(0, 1 << bits, shape)
    zeros[0, 0] *= sym
    scales = rng.uniform(0.01, 0.1, shape).astype(np.float16)
    tensors = {
        "a.qweight": packed(codes, bits),
        "a.qzeros": packed((zeros.T - (format == "gptq")) % (1 << bits), bits).T,
        "a.scales": scales,
        "a.g_idx": owners,
    }
    settings = {"bits": bits, "group_size": group, "sym": sym, "desc_act": desc_act}
    settings |= {"quant_method": "gptq", "checkpoint_format": format}
    weights = scales[owners].astype("f4") * (codes - zeros[owners]).astype("f4")
    return {"quantization_config": settings}, tensors, weights.T


CASES = [
    {},
    {"sym": True},
    {"format": "gptq_v2"},
    {"desc_act": True},
    {"desc_act": True, "group": 128},
    {"group": -1},
    {"group": 16},
    {"group": 48},
    {"bits": 2},
    {"bits": 8},
    {"bits": 8, "sym": True, "group": 96},
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_weights_are_exact_and_stay_coded(case, tmp_path):
    config, tensors, weights = layer(**case)
    checkpoint = opened(write_checkpoint(tmp_path, config, tensors))
    matrix = checkpoint.matrix("a.weight", *weights.shape)
    np.testing.assert_array_equal(matrix.dequantized()[0], weights)
    np.testing.assert_array_equal(checkpoint.array("a.weight", *weights.shape), weights)
    assert (matrix.bits, len(matrix.planes)) == (case.get("bits", 4), 2 if "sym" in case else 4)


def test_compiled_products_use_those_weights(tmp_path):
    cases = [layer(desc_act=True, group=48), layer(bits=8, group=96), layer(group=-1)]
    folders = (write_checkpoint(tmp_path / str(n), *case[:2]) for n, case in enumerate(cases))
    matrices = [opened(folder).matrix("a.weight", OUTPUTS, 192) for folder in folders]

    def products(sizes):
        with Ports(sizes) as ports:
            x = ports.named("x", dtypes.f32, 3, 192)
            return ports.module({str(n): ops.project(x, m) for n, m in enumerate(matrices)})

    x = np.random.default_rng(1).standard_normal((3, 192), np.float32)
    found = trivet.Model(products, Settings()).run({"x": x})
    for y, (_, _, weights) in zip(found.values(), cases, strict=True):
        np.testing.assert_allclose(y, x @ weights.T, atol=0.02 * np.abs(y).max())


def test_groups_that_no_kernel_has_become_floats(tmp_path):
    config, tensors, weights = layer(group=8, inputs=40, desc_act=True)
    matrix = opened(write_checkpoint(tmp_path, config, tensors)).matrix("a.weight", OUTPUTS, 40)
    np.testing.assert_array_equal(matrix.dequantized()[0], weights)


def test_older_checkpoints_have_settings_apart_and_no_group_indices(tmp_path):
    _, tensors, weights = layer(group=128)
    del tensors["a.g_idx"]
    files = {"quantize_config.json": {"bits": 4, "group_size": 128}}
    write_checkpoint(tmp_path, {"model_type": "gpt2"}, tensors, files=files)
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-128g.safetensors")
    matrix = opened(tmp_path).matrix("a.weight", OUTPUTS, 192, transposed=True)
    np.testing.assert_array_equal(matrix.dequantized()[0], weights)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"quant_method": "awq"}, "quantized by awq"),
        ({"bits": 3}, "GPTQ in 3 bits"),
        ({"checkpoint_format": "marlin"}, "'marlin'"),
    ],
)
def test_other_quantizations_are_refused(changes, words, tmp_path, refused):
    config, tensors, _ = layer()
    config["quantization_config"] |= changes
    refused(write_checkpoint(tmp_path, config, tensors), words, trivet.UnsupportedError)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("a.scales", None, "needs qweight, qzeros and scales"),
        ("a.qzeros", np.zeros((3, 5), "i4"), "do not agree"),
        ("a.qzeros", np.zeros((3, 6), "f4"), "int32"),
        ("a.g_idx", None, "no g_idx"),
        ("a.g_idx", np.full(192, 3, "i4"), "do not fall in its 3 groups"),
        ("a.g_idx", np.zeros(191, "i4"), "do not fall in its 3 groups"),
    ],
)
def test_a_damaged_layer_is_named(name, tensor, words, tmp_path):
    config, tensors, _ = layer(desc_act=True)
    tensors = {key: x for key, x in (tensors | {name: tensor}).items() if x is not None}
    with pytest.raises(trivet.ModelError, match=f"layer 'a' .*{words}"):
        opened(write_checkpoint(tmp_path, config, tensors)).matrix("a.weight", OUTPUTS, 192)
