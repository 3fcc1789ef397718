"""Failover, one event at a time, with replicas that compute nothing."""

import pytest

from trivet import ResourceError
from trivet.llm.jobs import Generation
from trivet.llm.requests import Request, Token
from trivet.llm.sampling import Sampling
from trivet.llm.text import Tokenizer
from trivet.serve.cluster.dispatch import Dispatcher, Member
from trivet.serve.cluster.routing import Prefixes
from trivet.serve.cluster.worker import End

A, B = Token(7, -1.0, (), "a"), Token(8, -2.0, (), "b")


class Desk(Dispatcher):
    def replica(self, room=8):
        orders = []
        member = Member(room, Prefixes(100), orders.append)
        member.orders = orders
        self.join(member)
        return member

    def ask(self, prompt=(1, 2, 3)):
        told, request = [], Request(prompt, Sampling(), None)
        job = Generation(request, len(prompt) + 20, Tokenizer("none", None), 300, told.append)
        ticket = self.admit(job, told.append)
        ticket.told = told
        return ticket


@pytest.fixture
def desk():
    return Desk()


def test_a_request_goes_on_from_what_arrived_and_late_news_is_dropped(desk):
    first, ticket, second = desk.replica(), desk.ask(), desk.replica()
    desk.hear(first, [(ticket.number, A)])
    desk.lose(first)
    desk.hear(first, [(ticket.number, B)])
    ((_, rest),) = second.orders
    assert (rest.generated, rest.max_tokens) == ((A,), 20)
    desk.hear(second, [(ticket.number, B), (ticket.number, End("stop", cached=16))])
    *tokens, answer = ticket.told
    assert (tokens, answer.text, answer.cached_tokens) == ([A, B], "ab", 3)
    assert (desk.held, desk.failovers) == (0, 1)


def test_requests_wait_here_for_room_and_orphans_go_first(desk):
    first, second = desk.replica(room=1), desk.replica(room=1)
    one, two, three = desk.ask(), desk.ask(), desk.ask()
    assert (one.member, two.member, three.member) == (first, second, None)
    desk.lose(first)
    desk.hear(second, [(two.number, End("stop"))])
    assert (one.member, three.member) == (second, None)


def test_the_next_turn_of_a_conversation_finds_its_replica(desk):
    desk.replica(), desk.replica(), desk.replica()
    turn = desk.ask([5] * 10)
    home = turn.member
    desk.hear(home, [(turn.number, A)] * 10 + [(turn.number, End("stop"))])
    assert desk.ask([5] * 10 + [A.id] * 10 + [9]).member is home


def test_cancelling_tells_the_replica_once(desk):
    member = desk.replica(room=1)
    running, waiting = desk.ask(), desk.ask()
    desk.end([waiting, running, running])
    assert member.orders[1:] == [(running.number, None)]
    assert [x.told[0].finish_reason for x in (running, waiting)] == ["cancelled"] * 2
    assert desk.held == 0


@pytest.mark.parametrize("place", range(3))
def test_a_request_that_kills_is_given_up_and_its_neighbours_are_not(desk, place):
    tickets = [desk.ask() for _ in range(3)]
    killer, deaths = tickets.pop(place), 0
    member = desk.replica()
    while desk.held:
        if killer.member is member:
            desk.lose(member)
            member, deaths = desk.replica(), deaths + 1
        else:
            desk.hear(member, [(n, x) for n in member.tickets for x in (A, End("stop"))])
    assert (deaths, desk.given_up) == (4, 1)
    assert isinstance(killer.told[-1].error, ResourceError)
    assert [ticket.told[-1].finish_reason for ticket in tickets] == ["stop", "stop"]


def test_a_request_outlives_three_replicas_that_die_before_its_first_token(desk):
    ticket = desk.ask()
    for _ in range(3):
        desk.lose(desk.replica())
    desk.hear(desk.replica(), [(ticket.number, A), (ticket.number, End("stop"))])
    assert (ticket.told[-1].finish_reason, desk.given_up) == ("stop", 0)


def test_a_request_that_kills_after_each_token_is_given_up_too(desk):
    ticket = desk.ask()
    while desk.held:
        desk.hear(member := desk.replica(), [(ticket.number, A)])
        desk.lose(member)
    assert ticket.told[-1].text == "a" * 8
    assert "8 replicas died" in str(ticket.told[-1].error)


def test_a_node_that_takes_many_replicas_with_it_costs_no_request(desk):
    *doomed, survivor = (desk.replica() for _ in range(6))
    ticket = desk.ask()
    for member in doomed:
        desk.lose(member)
    desk.hear(survivor, [])
    assert ticket.member is survivor
