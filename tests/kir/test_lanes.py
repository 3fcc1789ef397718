"""A serialized kernel does what the kernel of many lanes does."""

import numpy as np
import pytest
from support.lanes import launch, random_kernel

from trivet.ir.dims import Symbol
from trivet.ir.dtypes import i64
from trivet.kir import flow
from trivet.kir.builder import KernelBuilder
from trivet.kir.checks import checked
from trivet.kir.lanes import serialized
from trivet.kir.nodes import Access


@pytest.mark.parametrize("seed", range(16))
def test_a_random_kernel_gives_the_interpreters_results_on_the_cpu(seed):
    """Every other one has its accesses tested, and some are interpreted as one lane too."""
    kernel, arrays = random_kernel(seed)
    _, expected = launch(kernel, arrays, "interpreter")
    plain = serialized(checked(kernel).kernel if seed % 2 else kernel)
    assert (plain.lanes, plain.shared, flow.has_barrier(plain.body)) == (1, (), False)
    for target in ("cpu", "interpreter") if seed < 3 else ("cpu",):
        failure, found = launch(plain, arrays, target)
        assert failure is None
        assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def test_a_plain_kernel_is_left_as_it_is():
    k = KernelBuilder("plain")
    k.store(k.local("own", i64, 1), 0, k.index(*k.grid(3)))
    assert serialized(kernel := k.finish()) is kernel


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_each_lane_has_its_own_local_buffer_of_a_free_length(target):
    k, n = KernelBuilder("prefix", lanes=3), Symbol("n", 1)
    y, own = k.buffer("y", i64, 3, Access.WRITE), k.local("own", i64, n)
    with k.loop(0, n) as i:
        k.store(own, i, k.index(100 * k.lane + i))
        k.barrier()
    k.store(y, k.lane, k.load(own, 0) + k.load(own, n - 1))
    _, (found,) = launch(serialized(k.finish()), [np.zeros(3, "i8")], target, {n: 50})
    assert found.tolist() == [49, 249, 449]
