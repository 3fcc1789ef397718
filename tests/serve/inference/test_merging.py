import asyncio
from contextlib import closing

import numpy as np
import pytest
from onnx_models import parse
from support.servers import COUNTING

import trivet
from trivet.serve.catalogue import Served
from trivet.serve.inference.merging import Merger
from trivet.serve.limits import Limits

LOOKING = "(int64[n] i) => (float[n] y) <float[3] table = {1, 2, 3}> { y = Gather(table, i) }"


@pytest.fixture(scope="module")
def looking():
    return trivet.load(parse(LOOKING), threads=1)


def merged(model, callers, leaving=(), **limits):
    """Each one's `y` or its error, and the batches, when all of them come at once."""
    batches = []

    async def main(served):
        merger = Merger(served, Limits(**limits), lambda *batch: batches.append(batch))
        tasks = [asyncio.create_task(merger.run(x, model.explain(x))) for x in callers]
        await asyncio.sleep(0)
        for number in leaving:
            tasks[number].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    with closing(Served("model", "graph", model)) as served:
        outcomes = asyncio.run(main(served))
    return [x["y"].tolist() if isinstance(x, dict) else type(x) for x in outcomes], batches


def test_those_who_wait_share_a_call_and_one_fails_alone(looking):
    outcomes, batches = merged(looking, [{"i": np.array(i)} for i in ([0, 1], [1, 7], [2, 2, 0])])
    assert outcomes == [[1, 2], trivet.InputError, [3, 3, 1]] and batches == [("packed", 3)]


def test_one_who_leaves_takes_nobody_along(looking):
    outcomes, _ = merged(looking, [{"i": np.array([i, i])} for i in range(3)], leaving=[0])
    assert outcomes == [asyncio.CancelledError, [2, 2], [3, 3]]


def test_a_batch_is_bounded_in_callers_and_in_bytes(looking):
    callers = [{"i": np.zeros(100, np.int64)}] * 70
    assert [size for _, size in merged(looking, callers)[1]] == [64, 6]
    assert [size for _, size in merged(looking, callers[:5], tensors=1000)[1]] == [2, 2, 1]


def test_one_who_uses_up_the_time_fails_alone():
    callers = [{"n": np.array(n)} for n in (2, 2**62, 3)]
    outcomes, _ = merged(trivet.load(parse(COUNTING), threads=1), callers, run=0.2)
    assert outcomes == [2, trivet.ResourceError, 3]
