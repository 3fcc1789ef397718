"""What can be told of the CUDA target with no GPU."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from onnx_models import encoder, residual_net
from support.sweep import seeds
from targets.test_providers import FAMILIES, sketch

from trivet import passes
from trivet.cli import main
from trivet.ir import dims, dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.targets.cuda import ptx
from trivet.targets.cuda.code import waves
from trivet.targets.cuda.widths import Widths
from trivet.targets.gpu import engine
from trivet.targets.gpu.device import Launch, Span
from trivet.targets.gpu.interpreter import Interpreter

N = dims.Symbol("n", 1)


def assert_sound(text, folder):
    """With no rounding spelled out, the driver may fuse a product and a sum."""
    assert not re.findall(r"\S*\.(?:approx|ftz|full)\S*|\bcall\b", text)
    assert not re.findall(r"\b(?:add|sub|mul|mad|div)\.f(?:32|64)", text)
    if shutil.which("ptxas"):
        (folder / "kernels.ptx").write_text(text)
        command = ["ptxas", "-arch=sm_90", "-O0", "kernels.ptx", "-o", "kernels.cubin"]
        subprocess.run(command, cwd=folder, check=True)


def copy():
    k = KernelBuilder("copy", lanes=32)
    x, y = (
        k.buffer("x", dtypes.u8, N * 32, Access.READ),
        k.buffer("y", dtypes.u8, N * 32, Access.WRITE),
    )
    at = k.grid(N)[0] * 32 + k.lane
    k.store(y, at, k.load(x, at))
    return k.finish()


@pytest.mark.parametrize("family", [*FAMILIES][::3])
def test_no_instruction_may_round_otherwise_than_the_cpu(family, tmp_path):
    module = passes.run(sketch(family, seeds(1)[0])[1], "simplified", "fused")
    assert_sound(ptx.emit(engine.lay_out(module, Interpreter.isa).kernels), tmp_path)


@pytest.mark.parametrize("build", [encoder, residual_net])
def test_a_network_assembles_and_moves_its_strips_in_wide_accesses(build, tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_bytes(build().SerializeToString())
    assert main(["explain", str(path), "--target", "cuda", "--stage", "assembly"]) == 0
    assert_sound(text := capsys.readouterr().out, tmp_path)
    assert "ld.global.nc.v4" in text and "ld.shared.v4" in text


def test_indices_are_narrow_only_while_every_one_fits():
    widths = Widths(copy())
    assert [widths.narrow({N: n}) for n in (1, 2**26 - 1, 2**26)] == [True, True, False]


@pytest.mark.parametrize(
    ("moves", "ends"),
    [
        ([(0, 1), (0, 2), (0, 3), (1, 4)], [3, None]),
        ([(0, 1), (2, 0)], [1, None]),
        ([(0, 1), (2, 1)], [1, None]),
        ([(0, 1), (2, 3)], [None]),
        ([], []),
    ],
)
def test_launches_run_at_once_only_if_none_writes_what_another_touches(moves, ends):
    kernel, memory = copy(), object()
    spans = [tuple(Span(memory, 256 * n, 256) for n in move) for move in moves]
    launches = [Launch(kernel, 8, pair, {N: 8}) for pair in spans]
    assert [wave.stop for wave in waves(launches, set())] == ends
    assert len([*waves(launches, {kernel})]) == len(moves)


@pytest.mark.parametrize(
    ("setup", "fix"),
    [("pass", "target='cpu'"), ("sys.modules['cuda'] = None", "pip install 'trivet[cuda]'")],
)
def test_no_gpu_is_an_error_and_nothing_falls_back(setup, fix):
    script = f"""import sys, trivet, numpy\n{setup}
try: trivet.jit(numpy.exp, target="cuda")(numpy.ones(2))
except trivet.ResourceError as error: print(error)"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert fix in subprocess.check_output([sys.executable, "-c", script], env=hidden, text=True)
