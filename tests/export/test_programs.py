"""Exports that are linked into C and C++ programs, for this machine and for others."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from onnx_models import Exporter, encoder, normal, parse, tokens
from support.exports import build_c, export, need

import trivet
from trivet.export.native import abi, linking
from trivet.export.native.abi import Description, Memory, Options, Outcome, Spec, Tensor
from trivet.ir import dtypes
from trivet.targets.cpu import features, isas

ROOT = Path(__file__).parents[2]
CROSS = runpy.run_path(str(ROOT / "benchmarks" / "cross_bits.py"))
NEGATE = parse("(float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
ODD_NAMES = ['a */ #error "%s%n" /* ??/', "a\n#error\\", "a", "A", "名前", "S"]

LOAD = r"""
#include <stdio.h>
#include "net.h"
int main(void) {
    net_model *model;
    trivet_error error;
    int status = net_load(NULL, &model, &error);
    printf("%s %d %d %s", net_describe()->isa, status, model == NULL, error.message);
    net_unload(model);
}"""


def every_kind_of_product():
    """A convolution, attention over its pixels, and an int8 product of the result."""
    g = Exporter()
    image = g.input("image", np.float32, [1, 5, "height", 7])
    x = g.Relu(g.Conv(image, g.weight(24, 5, 3, 3), g.weight(24), pads=[1] * 4))
    x = g.Transpose(g.Reshape(x, [1, 1, 24, -1]), perm=[0, 1, 3, 2])
    x = g.Attention(g.MatMul(x, g.weight(24, 24)), x, x)
    quantized, _, zero = g.node("DynamicQuantizeLinear", x, outputs=3)
    counts = g.MatMulInteger(quantized, (g.weight(24, 20) * 150).astype(np.int8), zero)
    return g.model(23, mixed=x, counts=counts)


@pytest.mark.parametrize("isa", [x.name for x in isas.ISAS.values() if x.architecture == isas.ARM])
def test_aarch64_gives_this_machines_bits(isa):
    need(*CROSS["missing_tools"](isa))
    source, feeds = every_kind_of_product(), {"image": normal(1, 5, 6, 7)}
    model = trivet.load(source)
    made = {op for step in model.explain().steps for op in step.ops}
    assert made >= {"conv", "dot", "attention", "integer_dot"}
    assert CROSS["exported_outputs"](source, feeds, isa) == CROSS["own_outputs"](model, feeds)


@pytest.mark.parametrize(
    ("isa", "old", "new", "lacking"),
    [("avx2", "Nehalem", "max", "avx"), ("neondot", "cortex-a53", "max", "dotprod")],
)
def test_a_cpu_that_lacks_the_isa_gets_a_status(tmp_path, isa, old, new, lacking):
    emulator = f"qemu-{isas.named(isa).architecture}"
    need(emulator)
    export(NEGATE, tmp_path / "net.o", isa=isa)
    main = build_c(tmp_path, LOAD, "net.o", "-static", compiler=CROSS["tools"](isa)[0])
    refusal, success = (
        subprocess.check_output([emulator, "-cpu", cpu, main], text=True) for cpu in (old, new)
    )
    assert refusal.startswith(f"{isa} {Outcome.UNSUPPORTED_CPU:d} 1 this export is for {isa}")
    assert f"lacks {lacking}.\nFix: " in refusal
    assert success == f"{isa} 0 0 "


def test_the_example_runs_and_frees_everything(tmp_path):
    need("valgrind")
    source, feeds = encoder(), tokens(1, 9)
    isa = isas.capped("avx2").name if features.architecture() == isas.X86 else "neon"
    export(source, tmp_path / "encoder.o", isa=isa)  # valgrind knows no newer
    main = build_c(tmp_path, (ROOT / "examples" / "c" / "embed.c").read_text(), "encoder.o")
    checked = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all"]
    checked += ["--errors-for-leak-kinds=all", "--fair-sched=yes", main]
    text = subprocess.check_output([*checked, *map(str, feeds["ids"][0])], text=True)
    mean = trivet.load(source).run(feeds)["hidden"][0].mean(0, np.float64)
    assert text == f"9 tokens, 48 wide: {' '.join(f'{x:.6f}' for x in mean[:8])} ...\n"
    failed = subprocess.run([*checked, "1", "50"], capture_output=True, text=True)
    assert failed.returncode == 1 and failed.stderr.startswith(
        "index 50 from input 'ids' is outside"
    )


def test_models_with_any_names_link_into_one_cpp_program(tmp_path):
    g = Exporter()
    total = g.Sum(*(g.input(name, np.float32, [name, 2]) for name in ODD_NAMES))
    export(g.model(**{"*/": total}), tmp_path / "odd.o")
    export(NEGATE, tmp_path / "net.o")
    program = r"""
    #include <cstdio>
    #include "odd.h"
    #include "net.h"
    #include "odd.h"
    int main() {
        float x[] = {1, 2, 3, 4, 5, 6}, sum[4], y[4];
        trivet_tensor in[ODD_INPUTS], middle{sum, sizeof sum, {}, 0, {}};
        trivet_tensor out{y, sizeof y, {}, 0, {}};
        for (auto &tensor : in) tensor = {x, sizeof x, TRIVET_FLOAT32, 2, {2, 2}};
        odd_model *odd;
        net_model *net;
        trivet_error error;
        if (odd_load(nullptr, &odd, nullptr) || net_load(nullptr, &net, nullptr)) return 1;
        if (odd_run(odd, in, &middle, nullptr) || net_run(net, &middle, &out, nullptr)) return 2;
        in[ODD_INPUT_A_3].shape[0] = 3;
        if (odd_run(odd, in, &middle, &error) != TRIVET_WRONG_SHAPE) return 3;
        std::printf("%g|%s|", y[3], error.message);
        for (int i = 0; i < ODD_INPUTS; i++) {
            const trivet_spec &spec = odd_describe()->inputs[i];
            if (spec.shape[0] != TRIVET_UNKNOWN || spec.shape[1] != 2) return 4;
            if (spec.axis_names[1]) return 5;
            std::printf("%s|%s|", spec.name, spec.axis_names[0]);
        }
        odd_unload(odd), net_unload(net);
    }"""
    main = build_c(tmp_path, program, "-std=c++11", "odd.o", "net.o", compiler="c++", suffix=".cc")
    last, message, *names, _ = subprocess.check_output([main], encoding="utf-8").split("|")
    assert last == "-24"
    assert f"axis 0 of input 'A' is 3, but must equal axis 0 of input {ODD_NAMES[0]!r}" in message
    assert names[::2] == names[1::2] == ODD_NAMES


def projection():
    g = Exporter()
    return g.model(y=g.MatMul(g.input("x", np.float32, ["n", 64]), g.weight(64, 64)))


@pytest.fixture(scope="module")
def shared_library(tmp_path_factory):
    return export(projection(), tmp_path_factory.mktemp("export") / "net.so")


def test_the_header_declares_what_the_code_assumes(shared_library):
    facts = {f"TRIVET_{outcome.name}": outcome.value for outcome in Outcome}
    facts |= {abi.dtype_constant(x.numpy): abi.dtype_code(x.numpy) for x in dtypes.ANY}
    facts |= {"sizeof(trivet_error)": abi.MESSAGE_BYTES, "TRIVET_UNKNOWN": abi.UNKNOWN}
    for layout in (Tensor, Spec, Description, Options, Memory):
        struct = f"trivet_{layout.__name__.lower()}"
        for name, word in layout.__members__.items():
            field = "dtype" if name == "TYPE" else name.lower()
            facts[f"sizeof({struct})" if name == "WORDS" else f"offsetof({struct}, {field})"] = (
                8 * word
            )
    asserted = "".join(f'_Static_assert({x} == {value}, "");\n' for x, value in facts.items())
    main = build_c(shared_library.parent, f"{LOAD}\n{asserted}", "-std=c11", str(shared_library))
    assert subprocess.check_output([main], text=True) == f"{isas.host().name} 0 0 "


def test_a_library_needs_only_libc_and_its_weights_can_be_shared(shared_library):
    with shared_library.open("rb") as file:
        elf = ELFFile(file)
        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        defined = {x.name for x in symbols if x["st_shndx"] != "SHN_UNDEF"}
        (weights,) = elf.get_section_by_name(".symtab").get_symbol_by_name("net.weights")
        section = elf.get_section(weights["st_shndx"])
        (home,) = (x for x in elf.iter_segments("PT_LOAD") if x.section_in_segment(section))
        (stack,) = elf.iter_segments("PT_GNU_STACK")
    needed = {tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"}
    assert needed <= {"libc.so.6", "libpthread.so.0"}
    assert not any(tag.entry.d_tag == "DT_TEXTREL" for tag in tags)
    assert defined == {f"net_{name}" for name in abi.ENTRIES}
    assert weights["st_size"] == 64 * 64 * 4 and weights["st_value"] % 4096 == 0
    assert not home["p_flags"] & P_FLAGS.PF_W and not stack["p_flags"] & P_FLAGS.PF_X


def test_a_thread_that_cannot_start_is_a_status(shared_library):
    program = LOAD.replace("net_load(NULL", "net_load(&(trivet_options){.threads = 1000}")
    main = build_c(shared_library.parent, program, str(shared_library))
    text = subprocess.check_output(["sh", "-c", 'ulimit -v 60000 && "$0"', main], text=True)
    assert f" {Outcome.THREAD_FAILED:d} 1 thread " in text and "\nFix: set threads to " in text


def test_large_weights_go_after_the_data_of_an_aarch64_library(tmp_path, monkeypatch):
    need(CROSS["tools"]("neon")[0])
    monkeypatch.setattr(linking, "_FAR", 0)
    with export(projection(), tmp_path / "net.so", isa="neon").open("rb") as file:
        elf = ELFFile(file)
        *_, last = elf.iter_segments("PT_LOAD")
        assert last.section_in_segment(elf.get_section_by_name(".lrodata"))
    assert last["p_flags"] == P_FLAGS.PF_R
