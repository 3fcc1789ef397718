"""Admission, failures, cancellation and interrupts: none harms another request, or loses a page."""

import itertools
import os
import signal
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest
from support.chatbots import tokenizer_files
from support.checkpoints import LLAMA, llama_shapes, random_tensors, write_checkpoint
from support.engines import CONTEXT, assert_idle, prompts, tiny_llm

import trivet
from trivet.llm import engine as engine_module
from trivet.llm.network import Network
from trivet.llm.requests import BusyError, ContextError, Request
from trivet.llm.sampling import Sampling

PROMPTS = prompts(4)
OPTIONS = {"max_tokens": 12, "ignore_eos": True}


@pytest.fixture(scope="module")
def wanted():
    return tiny_llm().generate(PROMPTS, **OPTIONS)


def request(number, **changes):
    return Request(**{"prompt": PROMPTS[number], "sampling": Sampling()} | OPTIONS | changes)


def finished(llm, *jobs):
    llm.engine.wait(lambda: all(job.completion for job in jobs))
    return [job.completion for job in jobs]


@pytest.mark.parametrize(
    ("prompt", "kind", "message"),
    [
        ([5] * CONTEXT, ContextError, "has 256 tokens, but the context is 256"),
        ([5] * 150, trivet.ResourceError, "may come to 162 tokens .* cache holds 160"),
        ([], trivet.InputError, "no tokens"),
        ("", trivet.InputError, "no tokens"),
        ([5, 272], trivet.InputError, "token 1 of the prompt is 272"),
        ([-1], trivet.InputError, "is -1"),
        ([2**70], trivet.InputError, "vocabulary"),
        ([1.5], trivet.InputError, "not a list of token ids"),
        (None, trivet.InputError, "not a list of token ids"),
    ],
)
def test_a_bad_prompt_raises_alone_and_spares_its_batch(wanted, prompt, kind, message):
    llm = tiny_llm(cache_tokens=160)
    for stream in (False, True):
        with pytest.raises(kind, match=message):
            llm.generate([prompt], stream=stream, **OPTIONS)
    with pytest.warns(UserWarning, match="1 of 3 prompts failed.* prompt 1") as caught:
        first, bad, last = llm.generate([PROMPTS[0], prompt, PROMPTS[1]], **OPTIONS)
    assert caught[0].filename == __file__
    assert [first, last] == wanted[:2]
    assert (bad.finish_reason, bad.token_ids, type(bad.error)) == ("error", [], kind)
    assert_idle(llm)


def test_failures_midway_spare_the_batch(wanted):
    def listener(event):
        raise ValueError("the consumer's")

    llm = tiny_llm()
    b = llm.tokenizer.encode("b")[0]
    stuck = Sampling(grammar='start: /x{3}/ "b"', logit_bias={b: -np.inf})
    jobs = [
        llm.engine.submit(request(0)),
        llm.engine.submit(request(1, sampling=stuck)),
        llm.engine.submit(request(2), listener),
        llm.engine.submit(request(3)),
    ]
    first, grammar, consumer, last = finished(llm, *jobs)
    assert [first, last] == wanted[::3]
    assert (grammar.text, grammar.finish_reason) == ("xxx", "error")
    assert (len(consumer.token_ids), str(consumer.error)) == (1, "the consumer's")
    assert_idle(llm)


def test_logits_that_are_not_numbers_fail_one_request_and_poison_no_page(tmp_path):
    tensors = random_tensors(llama_shapes(LLAMA))
    tensors["model.embed_tokens.weight"][0] = np.nan
    folder = write_checkpoint(tmp_path, LLAMA, tensors, files=tokenizer_files())
    llm, options = tiny_llm(folder), OPTIONS | {"logit_bias": {0: -np.inf}}
    alone = llm.generate(PROMPTS[:2], **options)
    with pytest.warns(UserWarning, match="logit of nan"):
        bad, *others = llm.generate([[0] * 40, *PROMPTS[:2]], **options)
    assert isinstance(bad.error, trivet.ModelError)
    assert others == alone == llm.generate(PROMPTS[:2], **options)
    page = list(range(10, 26))
    assert np.isnan(llm.logits([*page, 0])).any(1).tolist() == [False] * 16 + [True]
    (later,) = llm.generate([[*page, 5]], **options)
    assert (later.cached_tokens, later.finish_reason) == (16, "length")


def test_a_call_that_fails_is_the_fault_of_those_who_fail_alone(wanted, monkeypatch):
    def run(network, shares, usual=Network.run):
        if any(len(work.tokens) == 99 for work in shares):
            raise trivet.ResourceError("no memory")
        return usual(network, shares)

    monkeypatch.setattr(Network, "run", run)
    with pytest.warns(UserWarning, match="no memory"):
        assert tiny_llm().generate([*PROMPTS, [7] * 99], **OPTIONS)[:4] == wanted


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"max_requests": 1}, "max_requests is 1"), ({"cache_tokens": 64}, "need 3 more pages")],
)
def test_a_request_is_deferred_with_the_reason(options, reason):
    llm = tiny_llm(**options)
    jobs = [llm.engine.submit(request(0, prompt=[n] * 40)) for n in (5, 6)]
    llm.engine.wait(lambda: jobs[0].made)
    stats = llm.stats()
    assert (stats.running, stats.queued, stats.pages_used, stats.batch_tokens) == (1, 1, 3, 40)
    assert reason in stats.deferral
    assert [len(x.token_ids) for x in finished(llm, *jobs)] == [12, 12]
    assert (llm.stats().deferral, llm.stats().generated_tokens) == (None, 24)


def test_the_queue_is_bounded_and_cancelling_makes_room(wanted):
    llm, events = tiny_llm(max_requests=1, max_queue=1), []
    running, waiting = (llm.engine.submit(request(n), events.append) for n in (0, 1))
    llm.engine.wait(lambda: len(running.made) == 3)
    with pytest.raises(BusyError, match="already has 2 requests"):
        llm.engine.submit(request(2))
    llm.engine.cancel(waiting, running, running)
    assert_idle(llm)
    assert [(x.finish_reason, x.token_ids) for x in events[3:]] == [
        ("cancelled", []),
        ("cancelled", wanted[0].token_ids[:3]),
    ]
    assert llm.generate(PROMPTS, **OPTIONS) == wanted
    assert llm.stats().rejected == 1


def test_a_thread_can_own_the_loop_and_drain_it(wanted):
    llm, events = tiny_llm(), SimpleQueue()
    long = llm.engine.submit(request(0, max_tokens=None), lambda _: llm.engine.cancel(long))
    server = threading.Thread(target=llm.engine.serve, daemon=True)
    server.start()
    assert llm.generate(PROMPTS, **OPTIONS) == wanted
    llm.engine.submit(request(1), events.put)
    llm.engine.close()
    with pytest.raises(BusyError, match="shutting down"):
        llm.engine.submit(request(2))
    server.join(60)
    assert [events.get_nowait() for _ in range(13)][-1] == wanted[1]
    assert (long.completion.finish_reason, len(long.made)) == ("cancelled", 1)
    assert_idle(llm)


def test_an_abandoned_stream_returns_its_pages(wanted):
    llm = tiny_llm()
    for stream in (
        lambda: llm.generate(PROMPTS, stream=True),
        lambda: llm.chat([{"role": "user", "content": "hi"}], stream=True, ignore_eos=True),
    ):
        stream()
        for _ in stream():
            assert llm.stats().pages_used
            break
        assert_idle(llm)
    kept = llm.generate(PROMPTS[:1], stream=True, **OPTIONS)
    next(kept)
    assert llm.generate(PROMPTS, **OPTIONS) == wanted
    assert [*kept][-1].completion == wanted[0]


def test_an_interrupt_at_any_line_of_a_step_harms_nobody():
    """Each line is interrupted once, in a call that shares its steps with other requests."""
    llm = tiny_llm(cache_tokens=96, chunk_size=24, draft="lookup")
    texts = [[7, 8] * 15, [7, 8] * 15 + [9], [7, 8] * 7 + [10]]
    options = {"max_tokens": 4, "ignore_eos": True}
    alone, met = llm.generate(texts, **options), set()
    files = {
        str(Path(engine_module.__file__).with_name(f"{name}.py"))
        for name in ("engine", "scheduler", "pages", "jobs", "speculation")
    }

    def trace(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        if place[0] not in files:
            return None
        # A signal cannot come between the body of a `with` and its exit, as a tracer can.
        holds_lock = frame.f_code.co_name in ("wait", "_leave", "cancel")
        if event == "line" and place not in met and not holds_lock:
            met.add(place)
            raise KeyboardInterrupt
        return trace

    for rounds in itertools.count():
        others = [llm.engine.submit(request(0, prompt=x, **options)) for x in texts[:2]]
        before, usual = len(met), sys.gettrace()
        sys.settrace(trace)
        try:
            assert llm.generate(texts[2:], **options) == alone[2:]
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(usual)
        assert finished(llm, *others) == alone[:2]
        assert_idle(llm)
        if len(met) == before:
            assert rounds > 150
            break


def test_a_child_that_is_forked_during_a_step_gives_the_same_answers(wanted):
    llm, inside, forked = tiny_llm(), threading.Event(), threading.Event()

    def pause(event):
        if not inside.is_set():
            inside.set()
            forked.wait()

    job = llm.engine.submit(request(0), pause)
    (server := threading.Thread(target=llm.engine.serve)).start()
    inside.wait()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os._exit(llm.generate(PROMPTS, **OPTIONS) != wanted or job.completion != wanted[0])
        finally:
            os._exit(2)
    forked.set()
    llm.engine.close()
    server.join()
    assert (os.waitpid(child, 0)[1], job.completion) == (0, wanted[0])
