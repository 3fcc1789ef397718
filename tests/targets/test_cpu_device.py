"""The CPU runs batches of kernels of many lanes on its threads."""

import numpy as np
import pytest
from support.lanes import launch

from trivet.errors import ResourceError
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import i32, i64
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.targets.cpu import isas
from trivet.targets.cpu.device import Cpu, opened
from trivet.targets.gpu.device import ALIGNMENT, Launch, Span


def test_atomics_lose_nothing_between_threads_and_each_has_its_own_shared_memory():
    k, groups = KernelBuilder("tickets", lanes=64), 2000
    (group,), tile = k.grid(groups), k.shared("tile", i32, 64)
    count = k.buffer("count", i32, 1, Access.UPDATE)
    tickets = k.buffer("tickets", i32, 64 * groups, Access.WRITE)
    k.store(tile, k.lane, k.atomic("add", count, 0, 1))
    k.barrier()
    k.store(tickets, 64 * group + k.lane, k.load(tile, 63 - k.lane))
    arrays = [np.zeros(1, "i4"), np.zeros(64 * groups, "i4")]
    _, (total, drawn) = launch(k.finish(), arrays, Cpu(isas.host(), threads=4))
    assert total.tolist() == [64 * groups]
    assert (np.sort(drawn) == np.arange(64 * groups)).all()


def test_a_batch_runs_in_order_and_again_and_names_the_launch_that_fails():
    def stepping(factor):
        k = KernelBuilder("memcpy", lanes=2)
        y = k.buffer("y", i64, 2, Access.UPDATE)
        k.store(y, k.lane, value := k.load(y, k.lane) * factor + k.index(n // 2))
        with k.when(value > 100):
            k.fail(3, value)
        return k.finish()

    n, device = Symbol("n"), opened()
    kernels, span = [stepping(2), stepping(10)], Span(device.allocate(2 * ALIGNMENT), ALIGNMENT, 16)
    launches = [Launch(kernel, 1, (span,), {n: 3}) for kernel in kernels]
    batch, found = device.load(kernels).record([], launches, [span], once=False), np.zeros(2, "i8")
    device.write(span, np.array([0, 1], "i8").view("u1"))
    assert batch([], [found.view("u1")]) is None
    assert found.tolist() == [11, 31]
    assert batch([], [found.view("u1")]) == (1, 3, 231)


def test_more_scratch_than_the_machine_has_is_refused():
    k = KernelBuilder("greedy", lanes=1024)
    k.local("own", i64, 2**40)
    with pytest.raises(ResourceError, match="this machine cannot give"):
        launch(k.finish(), [])
