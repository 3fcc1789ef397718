"""Every elementwise op and conversion, on every dtype's edges: right, and alike on all machines."""

import numpy as np
import pytest
from support import data
from support.fences import RunFailed
from support.graphs import ELEMENTWISE, arity
from support.oracles import NodeByNode, assert_same_bits
from support.programs import MACHINES, plan
from support.sketch import Sketch

from trivet import ops
from trivet.ir.dtypes import f32, i32, i64
from trivet.runtime.table import Status


@pytest.mark.parametrize("dtype", data.DTYPES, ids=str)
def test_ops_follow_their_definitions_at_the_edges(dtype):
    with Sketch() as s:
        a, b = (s.given(np.resize(x, x.size + -x.size % 16)) for x in data.combinations(dtype, 2))
        taken = [op for op in ELEMENTWISE if dtype in op.accepts and op is not ops.flushed_exp]
        results = [op(*(a, b, a)[: arity(op)]) for op in taken]
        module = s.module(*results, *(ops.convert(a, other) for other in data.conversions(dtype)))
    call = s.call()
    expected = NodeByNode(module).run(call)
    for machine in MACHINES:
        assert_same_bits(plan(module, machine).run(call.inputs), expected, machine)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_narrowed_last_element_is_stored_at_its_own_width(machine):
    with Sketch() as s:
        sources = [s.tensor(dtype, (33,)) for dtype in (f32, i32, i64)]
        module = s.module(*(ops.convert(x, dtype) for x in sources for dtype in data.DTYPES))
    inputs = s.call().inputs
    assert_same_bits(plan(module, machine).run(inputs), plan(module).run(inputs))


@pytest.mark.parametrize("machine", ["generic", *MACHINES])
def test_an_index_outside_its_axis_fails_the_run_and_is_named(machine):
    with Sketch() as s:
        program = plan(s.module(ops.take(s.tensor(f32, (5,)), s.tensor(i64, (19,)), 0)), machine)
    for place, culprit in [(0, 5), (7, -6), (18, -(2**63)), (16, 2**63 - 1)]:
        positions = np.full(19, -5)
        positions[place] = culprit
        with pytest.raises(RunFailed) as failure:
            program.run([np.ones(5, np.float32), positions])
        assert failure.value.args == (Status.FAILED, culprit)
