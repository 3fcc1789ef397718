"""An engine's thread hands its tokens to an event loop."""

import asyncio
from unittest import mock

import pytest
from support.engines import assert_idle, prompts, tiny_llm

from trivet.llm.requests import BusyError, Request
from trivet.llm.sampling import Sampling
from trivet.serve.generators import Local


def request(prompt, max_tokens):
    return Request(tuple(prompt), Sampling(), max_tokens, ignore_eos=True)


async def read(stream):
    return [event async for event in stream]


@pytest.fixture
def local():
    yield (made := Local(tiny_llm()))
    made.close()
    assert_idle(made.llm)


def test_streams_have_their_tokens_and_cost_the_loop_one_wake_up_a_step(local):
    async def together():
        loop = asyncio.get_running_loop()
        with mock.patch.object(
            loop, "call_soon_threadsafe", wraps=loop.call_soon_threadsafe
        ) as wake:
            found = await asyncio.gather(*(read(local.start(request(x, 20))) for x in prompts(16)))
        return found, wake.call_count

    found, wakes = asyncio.run(together())
    assert [events[-1] for events in found] == tiny_llm().generate(prompts(16), 20, ignore_eos=True)
    assert all([x.id for x in tokens] == last.token_ids for *tokens, last in found)
    assert wakes <= local.stats().steps


def test_a_stream_that_nobody_reads_holds_up_no_other(local):
    unread = local.start(request([5], 30))
    assert len(asyncio.run(read(local.start(request([6], 40))))) == 41
    assert len(asyncio.run(read(unread))) == 31


def test_closing_ends_every_stream_and_refuses_more(local):
    streams = [local.start(request([5], 200)) for _ in range(100)]
    local.close()
    assert asyncio.run(read(streams[-1]))[-1].finish_reason == "cancelled"
    assert not local.ready
    with pytest.raises(BusyError):
        local.start(request([5], 1))


def test_an_engine_that_breaks_fails_its_streams(local):
    with mock.patch("trivet.llm.network.Network.run", side_effect=(error := MemoryError())):
        (last,) = asyncio.run(read(local.start(request([5], 9))))
    assert (last.finish_reason, last.error, local.ready) == ("error", error, False)
