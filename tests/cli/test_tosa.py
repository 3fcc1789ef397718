"""Each command, on TOSA files."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cached_models import without_compiler
from huggingface_hub import constants
from support.exports import build_c
from tosa_files import Block, written
from tosa_models import INTEGERS, X, accumulator, narrow, past_the_level, product, reshaping

from trivet.frontends.tosa.rules import RULES
from trivet.targets import reference


def saved(data, name="model.tosa"):
    Path(name).write_bytes(data)
    return name


def given(**arrays):
    np.savez("inputs.npz", **arrays)
    return "inputs.npz"


def named(problems):
    return [(x["kind"], x["operator"], x["value"]) for x in problems]


def test_check_says_what_a_graph_needs_and_keeps(cli):
    path = saved(accumulator(zero_point=True))
    report = cli("check", path, "--json").json
    assert report["ok"] and not report["unpredictable"] and report["checked"] == "graph"
    assert report["requires"] == ["PRO-FP", "EXT-DYNAMIC", "EXT-VARIABLE"]
    assert report["runtime_constants"] == ["zp"]
    assert {x["name"] for x in report["variables"]} == {"total", "last"}
    assert all(x in cli("check", path).out for x in ("EXT-DYNAMIC", "total: float32[2]", "'zp'"))
    outcome = cli("check", path, "--profiles", "PRO-FP,EXT-VARIABLE", "--json")
    assert outcome.status == 1
    assert [x[:2] for x in named(outcome.json["problems"])] == [("outside_profile", "NEGATE")]


def test_check_lists_every_problem(cli):
    b = Block()
    x = b.input("int8", [2], "x")
    path = saved(written(b.returns(b.op("EXP", [x], name="y"), b.op("ABS", [x], name="z"))))
    outcome = cli("check", path)
    assert outcome.failed_with("ModelError", "2 problems")
    assert "invalid_type  EXP  'x'" in outcome.out and "invalid_type  ABS  'x'" in outcome.out
    assert named(cli("check", path, "--json").json["problems"])[0] == ("invalid_type", "EXP", "x")
    cut = cli("check", saved(b"\0\0"), "--json")
    assert cut.status == 1 and named(cut.json["problems"]) == [("ModelError", "", "")]


def test_an_unpredictable_graph_fails_only_a_strict_check(cli):
    path = saved(product(64))
    outcome = cli("check", path)
    assert (outcome.status, outcome.err) == (0, "")
    assert "unpredictable" in outcome.out and "advisory_condition_failed  MUL" in outcome.out
    assert cli("check", path, "--strict").failed_with("unpredictable")
    assert cli("check", saved(product(63)), "--strict").status == 0


def test_check_takes_run_time_constants_alone(cli):
    path = saved(reshaping())
    assert cli("check", path, "-i", given(sizes=[2, 3]), "--json").json["checked"] == "constants"
    report = cli("check", path, "-i", given(sizes=[3, 2]), "--json").json
    assert (report["ok"], report["error"]) == (False, "InputError")
    assert named(report["problems"]) == [("required_condition_failed", "RESHAPE", "sizes")]
    assert "missing_value" in cli("check", path, "-i", given(x=np.zeros(6, np.int8))).out


def test_check_finds_the_element_that_overflows(cli):
    large = np.array([1, 2**30], np.int32)
    report = cli("check", saved(product(1)), "-i", given(a=large, b=large), "--json").json
    assert report["ok"] and report["unpredictable"] and report["checked"] == "elements"
    assert ["[1]" in x["message"] for x in report["advisories"]] == [True]


def test_check_runs_an_onnx_model_on_its_inputs(cli, add):
    rows = np.zeros((2, 3), np.float32)
    assert "ran on these inputs" in cli("check", add, "-i", given(a=rows, b=rows)).out
    assert cli("check", add, "-i", given(a=rows, b=rows.T)).failed_with("InputError", "'b'")
    assert cli("check", add, "--profiles", "PRO-FP").failed_with("not a TOSA file")


def test_check_lists_the_conditions_with_no_model(cli):
    listed = {x["operator"]: x for x in cli("check", "--conditions", "--json").json["operators"]}
    assert listed.keys() == RULES.keys()
    assert {"advisory", "per element"} <= {x["severity"] for x in listed["MUL"]["conditions"]}
    assert all(name in cli("check", "--conditions").out for name in ("RESIZE", "WHILE_LOOP"))
    text = cli("check", "--conditions", "rescale").out
    assert "shift must be 2 to 62" in text and "EXT-INT16" in text and "RESIZE" not in text
    wrong = cli("check", "--conditions", "CONV_2D")
    assert wrong.status == cli("check").status == 2 and "CONV2D" in wrong.err


@pytest.mark.parametrize("command", ["check", "run", "explain", "compare"])
def test_commands_take_a_level(cli, command):
    path = saved(past_the_level())
    assert cli(command, path).failed_with("ModelError", "--level none")
    assert cli(command, path, "--level", "none").status == 0


def test_run_warns_once_on_one_line(cli):
    (line,) = cli("run", saved(product(64)), "-i", given(**INTEGERS)).err.splitlines()
    assert line.startswith("Warning: the result is unpredictable. MUL")


def test_run_time_constants_are_seeded_with_zeros_or_asked_for(cli):
    assert cli("run", saved(accumulator(zero_point=True))).status == 0
    assert cli("run", saved(reshaping())).failed_with("'sizes'", "-i")


def test_narrow_inputs_come_as_bits_or_as_exact_values(cli):
    path, kinds = saved(narrow()), ("bf16", "fp8e4m3", "fp8e5m2", "int4")
    dtypes = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4
    bits = np.uint16([0x3F80, 0xC000]), np.uint8([0x38, 0xC0]), np.int8([0x3C, -64]), [1, -2]
    values = dict.fromkeys(kinds, np.float32([1, -2])) | {"int4": np.int8([1, -2])}
    for arrays in dict(zip(kinds, bits, strict=True)), values:
        assert cli("run", path, "-i", given(**arrays), "-o", "out.npz").status == 0
        with np.load("out.npz") as outputs:
            for kind, dtype in zip(kinds, dtypes, strict=True):
                assert outputs[f"{kind} out"].view(dtype).tolist() == [1, -2]
    for kind, inexact in ("bf16", [1.001, 0]), ("int4", [8, 0]):
        assert cli("run", path, "-i", given(**values | {kind: inexact})).failed_with(kind, "dtype")


def test_peers_cannot_read_tosa_but_bench_can(cli):
    path = saved(accumulator())
    for command in "bench", "compare":
        assert cli(command, path, "--against", "onnxruntime").failed_with("cannot read TOSA")
    assert cli("bench", path, "--turns", "1", "--json").json["engines"][0]["latency_ms"] > 0


def test_compare_names_the_operator_at_which_the_targets_part(cli, monkeypatch):
    path, run = saved(accumulator(zero_point=True)), reference.Interpreter.run
    report = cli("compare", path, "--json").json
    assert (report["agree"], report["compared"]) == (True, 3)

    def wrong(*arguments):
        return [y + (y[0] > 5) for y in run(*arguments)]

    monkeypatch.setattr(reference.Interpreter, "run", wrong)
    assert cli("compare", path, "--json").json["first"]["op"] == "VARIABLE_READ"


def test_a_folder_is_answered_with_its_graphs(cli):
    saved(product(0))
    assert cli("run", ".").failed_with("is a folder", "model.tosa")


def test_a_graph_comes_from_the_hubs_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    (folder := Path("models--owner--repo", "snapshots", commit := "a" * 40)).mkdir(parents=True)
    saved(product(0), folder / "graph.bin")
    for command in "check", "run":
        assert cli(command, f"hf://owner/repo@{commit}/graph.bin").status == 0


def test_a_shipped_cache_keeps_variables_and_needs_no_compiler(cli):
    path = saved(accumulator(zero_point=True))
    assert cli("compile", path, "-o", "shipped").failed_with("-i")
    assert cli("compile", path, "-o", "shipped", "-i", given(x=X, zp=np.float32([0]))).status == 0
    code = """
import numpy, trivet
model = trivet.load("model.tosa", compile=False)
print([model.run(dict(numpy.load("inputs.npz")))["y"].tolist() for _ in "12"])"""
    assert without_compiler(code, TRIVET_CACHE="shipped") == "[[9.0, 18.0], [8.0, 16.0]]\n"


def test_compiling_a_graph_needs_no_onnx():
    code = "import sys; sys.modules['onnx'] = None; from trivet.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "run", saved(product(0))], check=True)


KEEPS_VARIABLES = r"""
#include <stdio.h>
#include "net.h"

int main(void) {
    float buffers[2][NET_INPUTS][2] = {{{1, 2}, {7, 7}, {7, 7}}, {{0}}};
    trivet_tensor in[NET_INPUTS], out[NET_OUTPUTS];
    net_model *model;
    for (int i = 0; i < NET_INPUTS; i++) {
        in[i] = out[i] = (trivet_tensor){buffers[0][i], 8, TRIVET_FLOAT32, 1, {2}};
        out[i].data = buffers[1][i];
    }
    if (net_load(NULL, &model, NULL) || net_reset(in)) return 1;
    printf("%g", ((float *)in[NET_INPUT_VARIABLE_LAST].data)[1]);
    for (int turn = 0; turn < 2; turn++) {
        if (net_run(model, in, out, NULL)) return 1;
        printf(" %g", ((float *)out[NET_OUTPUT_Y].data)[1]);
        for (int i = 1; i < NET_INPUTS; i++) {
            trivet_tensor next = out[i];
            out[i] = in[i];
            in[i] = next;
        }
    }
    net_unload(model);
    in[NET_INPUT_VARIABLE_TOTAL].bytes = 7;
    return net_reset(in) != TRIVET_BUFFER_TOO_SMALL;
}
"""


def test_an_export_leaves_its_variables_with_the_caller(cli, tmp_path):
    assert cli("export", saved(accumulator()), "-o", "net.o", "--shape", "x=2").status == 0
    program = build_c(tmp_path, KEEPS_VARIABLES, "net.o")
    assert subprocess.check_output([program], text=True) == "0 22 24"
