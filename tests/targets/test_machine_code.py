"""Machine code means what kernel IR means, and calls no library on any instruction set."""

import ctypes
import io
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from support import data
from support.fences import fenced, fenced_empty
from support.graphs import ELEMENTWISE, arity
from support.oracles import assert_same_bits
from support.programs import DOTTED, TUNED, plan, runnable
from support.sketch import Sketch

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.dtypes import f32, f64
from trivet.kir import semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.kir.validator import validate
from trivet.runtime.native import LoadedImage, address_of
from trivet.targets.cpu import driver
from trivet.targets.cpu.compiler import build_image
from trivet.targets.cpu.isas import ISAS
from trivet.targets.cpu.llvm.backend import compile_object
from trivet.targets.cpu.llvm.emitter import emit
from trivet.targets.cpu.llvm.linker import link

COMPUTED = data.in_order(semantics.ANY)
OWN = [isa for isa in ISAS.values() if runnable(isa) is isa]


def assert_self_contained(kernels, isa, plain=False):
    code = compile_object(emit(kernels, isa, plain=plain), isa)
    symbols = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab").iter_symbols()
    assert [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"] == []
    assert link(code).entries.keys() >= {kernel.name for kernel in kernels}


def anchors(s, dtype, n, depth=3):
    """A group for each tuned provider."""
    x, image = s.tensor(dtype, (n, depth)), s.tensor(dtype, (1, 3, n, depth))
    padded = ops.pad(image, [0, 1, 1, 0], [0, 1, 1, 0])
    rows = s.tensor(dtype, (2, n))
    return [
        ops.dot(x, s.weights(dtype, (depth, 19))) + s.weights(dtype, (19,)),
        ops.dot(x, ops.transpose(x, [1, 0])),
        ops.conv(padded, s.weights(dtype, (3, 3, depth, 5)), [2, 2], [1, 1]),
        ops.attention(x, x, x, s.tensor(dtype, (n, n)), forgives=True),
        ops.softmax(rows),
        ops.normalize(rows + 1, epsilon=1e-5),
        ops.reduce(x, ops.SUM, [0]),
        ops.update(s.tensor(dtype, (3, n)), rows, [1, 0]),
    ]


@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa not in DOTTED])
@pytest.mark.parametrize("length", [1, 16], ids=["scalar", "vector"])
def test_no_elementwise_op_or_conversion_calls_a_library(length, isa):
    kernels = []
    for dtype in data.DTYPES:
        with Sketch() as s:
            a, b = (s.tensor(dtype, (length,)) for _ in range(2))
            results = [op(*(a, b, a)[: arity(op)]) for op in ELEMENTWISE if dtype in op.accepts]
            results += [ops.convert(a, other) for other in data.conversions(dtype)]
            module = s.module(*results)
        made = plan(module, isa, ["fused"]).layout.kernels
        kernels += [replace(kernel, name=f"{kernel.name}_{dtype}") for kernel in made]
    assert_self_contained(kernels, ISAS[isa])


@pytest.mark.parametrize("isa", ISAS)
def test_no_tuned_kernel_and_no_driver_calls_a_library(isa):
    with Sketch() as s:
        module = s.module(*anchors(s, f32, s.free()), *anchors(s, f64, 9))
    assert_self_contained(plan(module, isa).layout.kernels, ISAS[isa])
    assert_self_contained(driver.functions(), ISAS[isa], plain=True)


@pytest.mark.parametrize("machine", ["generic", *TUNED])
def test_the_interpreter_finds_no_fault_and_gives_the_same_bits(machine):
    with Sketch() as s:
        n = s.free()
        deep = ops.dot(s.tensor(f32, (2, 257)), s.weights(f32, (257, 3)))
        program = plan(s.module(*anchors(s, f32, n), deep), machine)
    for size, threads in ((1, 1), (7, 3) if machine == "generic" else (19, 3)):
        call = s.call(sizes={n: size})
        assert_same_bits(program.interpret(call, threads), program.run(call.inputs))


def operations(dtype):
    """Each op that takes `dtype`: its name, its result's type, and its number of operands."""
    for name, op in semantics.OPS.items():
        if dtype in op.accepts:
            yield name, dtypes.boolean if op.compares else dtype, op.arity
    for other in COMPUTED:
        yield "cast", other, 1
        if other.bits == dtype.bits and dtypes.boolean not in (dtype, other):
            yield "bitcast", other, 1


@pytest.mark.parametrize("isa", OWN, ids=lambda isa: isa.name)
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_each_op_of_kernel_ir_equals_its_definition(dtype, width, isa):
    count = 16 * (len(data.edges(dtype)) ** 2 // 16 + 8)
    rng = np.random.default_rng(0)
    arrays = [np.resize(x, count) for x in data.combinations(dtype, 2)]
    arrays = list(map(fenced, [*arrays, rng.permutation(arrays[0])]))
    k, expected = KernelBuilder("every_op"), {}
    sources = [k.buffer(name, dtype, count, Access.READ) for name in "abc"]
    with k.loop(0, count // width) as i:
        operands = [k.load(source, i * width, width) for source in sources]
        for name, result, taken in operations(dtype):
            if name in semantics.OPS:
                value = k.apply(name, *operands[:taken])
            else:
                value = getattr(k, name)(operands[0], result)
            k.store(k.buffer(f"{name}_{result}", result, count, Access.WRITE), i * width, value)
            expected[f"{name} to {result}"] = semantics.evaluate(name, arrays[:taken], result)
    validate(kernel := k.finish())
    outputs = [fenced_empty((count,), wanted.dtype) for wanted in expected.values()]
    image = LoadedImage(build_image([kernel], isa))
    arguments = np.array([address_of(x) for x in (*arrays, *outputs)])
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(image.entries[kernel.name])
    assert function(address_of(arguments), 0, 0, 0) == 0
    for found, (name, wanted) in zip(outputs, expected.items(), strict=True):
        assert_same_bits(found, wanted, name)
