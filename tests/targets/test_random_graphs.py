"""No pass, tier or thread count changes a bit of a random graph, and each of its nodes is right."""

import pytest
from support import data
from support.graphs import random_module
from support.oracles import NodeByNode, assert_programs_give
from support.programs import MACHINES, plan
from support.sketch import Sketch
from support.sweep import seeds

from trivet.ir.printer import format_module


@pytest.mark.parametrize("seed", seeds(100))
def test_every_road_gives_the_bits_of_the_unfused_graph(seed):
    with Sketch(seed) as s:
        module = random_module(s, nodes=s.pick((3, 6, 9)))
    unfused, machine = NodeByNode(module), MACHINES[seed % len(MACHINES)]
    programs = {
        "fused": plan(module, stages=["fused"]),
        "simplified": plan(module),
        machine: plan(module, machine),
    }
    for fill in (data.ordinary, data.special) * 2:
        call = s.call(fill)
        assert_programs_give(programs, call, unfused.run(call), format_module(module))
