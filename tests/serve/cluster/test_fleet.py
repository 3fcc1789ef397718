"""Real engines as replicas, in this process, behind links that can be cut."""

import asyncio
import pickle
import threading
import time
from dataclasses import replace

import pytest
from support.engines import CONTEXT, chatbot, prompts, tiny_llm

from trivet import InputError, ModelError
from trivet.llm.requests import BusyError, ContextError, Request
from trivet.llm.sampling import Sampling
from trivet.llm.text.grammars import grammar_of
from trivet.serve.cluster import worker
from trivet.serve.cluster.fleet import Fleet
from trivet.serve.cluster.worker import End, Worker
from trivet.serve.generators import Local

LONG = Request((5, 6, 7), Sampling(), None, ignore_eos=True)


class Link:
    """With a `life`, it dies after so many tokens, and the rest of that report is lost."""

    name = "the replica"

    def __init__(self, life=None, source=None, claims=(), **options):
        self.llm = tiny_llm(source, **options)
        self.worker, self.life, self.claims = Worker(self.llm), life, dict(claims)
        self.dead, self.reports = False, []
        self.loaded, self.open = threading.Event(), threading.Event()
        self.loaded.set(), self.open.set()

    def identity(self):
        self.loaded.wait()
        return self._carried(replace(self.worker.identity, **self.claims))

    def send(self, orders):
        self.worker.send(self._carried(orders))

    def collect(self):
        self.open.wait()
        self.dead |= self.life == 0
        news, stats = report = self._carried(self.worker.collect())
        self.reports += [news] * bool(news)
        if self.life is not None:
            report = news[: self.life], stats
            self.life -= len(report[0])
        return report

    def stop(self):
        self.dead = True
        self.loaded.set(), self.open.set()
        self.worker.close()

    def _carried(self, message):
        if self.dead:
            raise ConnectionError("it is dead")
        return pickle.loads(pickle.dumps(message))


@pytest.fixture(scope="module")
def alone():
    local = Local(tiny_llm())
    yield local
    local.close()


@pytest.fixture
def fleet_of(alone, monkeypatch):
    """Takes the first replicas, and those that are to replace them."""
    monkeypatch.setattr(worker, "HEARTBEAT", 0.01)
    monkeypatch.setattr("trivet.serve.cluster.fleet._FIRST_PAUSE", 0.01)
    fleets = []

    def fleet_of(*first, spares=(), **options):
        links = [*first, *spares]
        made = Fleet(lambda: links.pop(0), len(first), alone.tokenizer, alone.chat, **options)
        fleets.append(made)
        return made

    yield fleet_of
    for fleet in fleets:
        fleet.close()


def read(*streams):
    async def events(stream):
        return [event async for event in stream]

    async def all_events():
        return await asyncio.wait_for(asyncio.gather(*map(events, streams)), 120)

    return asyncio.run(all_events())


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def varied():
    digits = grammar_of({"type": "regex", "regex": "[0-9é]{30}"})
    samplings = (
        Sampling(),
        Sampling(temperature=1.0, top_logprobs=2, frequency_penalty=0.5),
        Sampling(temperature=0.8, grammar=digits),
    )
    return [
        Request(prompt, samplings[n % 3], 40, ("he", "ab") * (n % 2), ignore_eos=n % 3 < 2)
        for n, prompt in enumerate(prompts(12))
    ]


def test_replicas_that_die_mid_stream_lose_and_repeat_no_token(fleet_of, alone):
    links = Link(life=31), Link(life=70)
    fleet, requests = fleet_of(*links, spares=[Link(life=45), Link(), Link()]), varied()
    assert read(*map(fleet.start, requests)) == read(*map(alone.start, requests))
    assert all(link.dead for link in links)
    until(lambda: fleet.stats().replicas == 2)
    stats = fleet.stats()
    assert stats.failovers >= stats.replicas_lost >= 2
    assert (stats.pages_used, stats.queued, stats.given_up) == (0, 0, 0)


def test_a_replica_may_die_between_the_last_token_and_the_end(fleet_of, alone):
    request = replace(LONG, max_tokens=5)
    fleet = fleet_of(Link(life=5), spares=[Link()])
    assert read(fleet.start(request)) == read(alone.start(request))
    assert (fleet.stats().failovers, fleet.stats().generated_tokens) == (1, 5)


def test_an_answer_with_no_limit_is_as_long_on_any_replica(fleet_of):
    fleet = fleet_of(Link(cache_tokens=64), Link(cache_tokens=128))
    answers = read(fleet.start(LONG), fleet.start(LONG))
    assert [len(events[-1].token_ids) for events in answers] == [61, 61]


def test_a_report_holds_whole_steps(fleet_of):
    fleet = fleet_of(link := Link())
    with link.llm.engine._turn:
        streams = [fleet.start(replace(LONG, max_tokens=20)) for _ in range(8)]
        until(lambda: link.llm.stats().queued == 8)
    read(*streams)
    assert sum(map(len, link.reports)) == 8 * 21
    assert all(len(news) % 8 == 0 for news in link.reports)


def test_a_prompt_returns_to_the_replica_that_has_it(fleet_of):
    fleet = fleet_of(Link(), Link(), Link())
    asked = [Request([n] * 40, Sampling(), 1) for n in (10, 11, 12, 11, 11, 10, 12)]
    cached = [read(fleet.start(request))[0][-1].cached_tokens for request in asked]
    assert cached == [0, 0, 0, 32, 32, 32, 32]


def test_cancelling_frees_the_pages_of_the_replica(fleet_of):
    fleet = fleet_of(link := Link())
    engine, after_step, held = link.llm.engine, link.worker._publish, threading.Event()
    link.worker._publish = lambda news: (after_step(news), held.wait())
    stream = fleet.start(LONG)
    until(lambda: fleet.stats().pages_used)
    stream.cancel()
    until(lambda: engine._ending)
    held.set()
    assert read(stream)[0][-1].finish_reason == "cancelled"
    until(lambda: fleet.stats().pages_used == 0)
    assert link.llm.stats().generated_tokens == 1


def test_what_an_engine_would_refuse_is_refused_at_once(fleet_of):
    fleet = fleet_of(link := Link(max_requests=2), max_queue=1)
    with pytest.raises(ContextError):
        fleet.start(Request([5] * CONTEXT, Sampling()))
    with pytest.raises(InputError, match="vocabulary"):
        fleet.start(Request([10**6], Sampling()))
    with link.llm.engine._turn:
        streams = [fleet.start(LONG) for _ in range(3)]
        with pytest.raises(BusyError, match="have 3 requests"):
            fleet.start(LONG)
        assert fleet.stats().rejected == 3
        fleet.close()
    assert [events[-1].finish_reason for events in read(*streams)] == ["cancelled"] * 3
    assert link.dead
    assert not fleet.ready


def test_requests_wait_for_a_replacement(fleet_of, alone):
    (spare := Link()).loaded.clear()
    fleet, request = fleet_of(Link(life=0), spares=[spare]), replace(LONG, max_tokens=3)
    until(lambda: not fleet.ready)
    stream = fleet.start(request)
    assert (fleet.stats().queued, fleet.stats().replicas, fleet.stats().pages) == (1, 0, 0)
    spare.loaded.set()
    assert read(stream) == read(alone.start(request))
    assert fleet.ready


def test_the_wait_for_a_replica_is_bounded(fleet_of):
    fleet = fleet_of(Link(life=2), patience=0.05)
    (begun,) = read(fleet.start(LONG))
    (late,) = read(fleet.start(LONG))
    assert (len(begun), len(late)) == (3, 1)
    for answer in begun[-1], late[-1]:
        assert (answer.finish_reason, answer.error.status) == ("error", 503)


def test_an_engine_that_breaks_is_replaced_and_the_request_that_breaks_it_given_up(fleet_of):
    def fragile():
        link = Link()
        run = link.llm.engine._network.run
        link.llm.engine._network.run = lambda x: 1 / 0 if any(99 in w.tokens for w in x) else run(x)
        return link

    fleet = fleet_of(fragile(), spares=[fragile() for _ in range(4)])
    harmless = replace(LONG, max_tokens=2)
    answers = read(*map(fleet.start, [harmless, replace(LONG, prompt=(99,)), harmless]))
    assert [events[-1].finish_reason for events in answers] == ["length", "error", "length"]
    assert "4 replicas died" in str(answers[1][-1].error)


@pytest.mark.parametrize(
    ("other", "word"),
    [
        (lambda: Link(source=chatbot(1)), "fingerprint"),
        (lambda: Link(claims={"version": "0.0"}), "version of trivet"),
        (lambda: Link(claims={"spelling": "0"}), "tokenizer"),
    ],
)
def test_replicas_that_differ_do_not_start(fleet_of, other, word):
    links = Link(), other()
    with pytest.raises(ModelError, match=f"is refused: its .*{word} is"):
        fleet_of(*links)
    assert all(link.dead for link in links)


def test_a_replacement_that_differs_is_refused(fleet_of, caplog):
    spares = Link(source=chatbot(1)), Link(cache_tokens=32), Link()
    fleet = fleet_of(Link(life=0), spares=spares)
    until(lambda: fleet.stats().replicas_refused == 2 and fleet.ready)
    assert [link.dead for link in spares] == [True, True, False]
    assert "its fingerprint is" in caplog.text
    assert "holds 32 tokens" in caplog.text


def test_a_request_that_only_the_replica_refuses_fails_alone(alone):
    own = Worker(tiny_llm())
    own.send([(1, Request([10**6], Sampling())), (2, None)])
    ((number, end),) = own.collect().news
    own.close()
    assert (number, type(end), type(end.error)) == (1, End, InputError)
