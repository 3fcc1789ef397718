"""Who has which request, and where it goes when that replica dies. No thread or clock is here.

The tokens that have arrived here are the only record of an answer. Whatever a replica made beyond
them is lost with it, and the next one makes the same again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from trivet.errors import ResourceError
from trivet.llm.requests import Request, Token
from trivet.serve.cluster.routing import Prefixes, choose, page_keys
from trivet.serve.cluster.worker import End, News, Order

if TYPE_CHECKING:
    from trivet.llm.jobs import Generation

_SUSPECT = 2
"""After so many deaths with no token between, a request is tried where only it can be at fault."""
_GUILTY = _SUSPECT + 2
"""It takes two trials, since replicas also die one after another for reasons of their own."""
_MOST_DEATHS = 8
"""For a request that does get a little further each time."""


@dataclass(eq=False)
class Ticket:
    """A request, from its admission to its end. The job here is never computed: it keeps tokens."""

    number: int
    job: Generation
    listen: Callable[[Token], object]
    member: Member | None = None
    deaths: int = 0
    """Of replicas that had it."""
    strikes: int = 0
    """Those of the deaths that came since its last token."""
    proven: bool = False
    """Whether its present replica has made a token of it."""

    def keys(self) -> list[int]:
        return page_keys([*self.job.request.prompt, *(token.id for token in self.job.made)])

    def rest(self) -> Request:
        """Its length is fixed here, or a replica with a larger cache would go on for longer."""
        job = self.job
        most = job.limit - len(job.request.prompt)
        return replace(job.request, max_tokens=most, generated=tuple(job.made))


@dataclass(eq=False)
class Member:
    """A replica that is alive, as far as is known."""

    room: int
    """The most requests in its steps. Others wait here, for whichever replica has room first."""
    prefixes: Prefixes
    send: Callable[[Order], object]
    """It must not block."""
    tickets: dict[int, Ticket] = field(default_factory=dict)
    trial: Ticket | None = None
    """A suspect that has yet to make a token. Till then the replica is given nothing else."""
    heard: bool = True
    """Whether it has reported since another died. If not, it may have gone with the same node."""

    @property
    def load(self) -> int:
        return len(self.tickets)

    def takes(self, ticket: Ticket) -> bool:
        if self.trial is not None or self.load >= self.room:
            return False
        if ticket.strikes < _SUSPECT:
            return True
        return self.heard and all(each.proven for each in self.tickets.values())


class Dispatcher:
    """Not thread-safe."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self.waiting: dict[int, Ticket] = {}
        """The oldest comes first."""
        self.failovers = self.given_up = 0
        self._numbers = itertools.count()

    @property
    def held(self) -> int:
        return len(self.waiting) + sum(member.load for member in self.members)

    def admit(self, job: Generation, listen: Callable[[Token], object]) -> Ticket:
        """`listen` gets each token. The job's own listener gets the completion."""
        ticket = Ticket(next(self._numbers), job, listen)
        self.waiting[ticket.number] = ticket
        self._place()
        return ticket

    def end(self, tickets: Iterable[Ticket], error: Exception | None = None) -> None:
        """Fails those that are not over, or with no error cancels them."""
        for ticket in [*tickets]:
            if ticket.job.completion is None:
                if ticket.member is not None:
                    ticket.member.send((ticket.number, None))
                self._finish(ticket, End("cancelled" if error is None else "error", error=error))
        self._place()

    def join(self, member: Member) -> None:
        self.members.append(member)
        self._place()

    def hear(self, member: Member, news: Iterable[News]) -> None:
        member.heard = True
        for number, event in news:
            if (ticket := member.tickets.get(number)) is None:
                continue  # it was cancelled, or has moved on
            if isinstance(event, End):
                member.prefixes.add(ticket.keys())  # a conversation's next turn starts with this
                self._finish(ticket, event)
            else:
                ticket.job.made.append(event)
                ticket.proven, ticket.strikes = True, 0
                member.trial = None if member.trial is ticket else member.trial
                ticket.listen(event)
        self._place()

    def lose(self, member: Member) -> None:
        """Its requests go ahead of those that came later."""
        self.members.remove(member)
        for other in self.members:
            other.heard = False
        orphans, member.tickets = member.tickets, {}
        self.waiting = dict(sorted((self.waiting | orphans).items()))
        for ticket in orphans.values():
            ticket.member, ticket.proven = None, False
            ticket.deaths += 1
            ticket.strikes += 1
            if ticket.strikes >= _GUILTY or ticket.deaths >= _MOST_DEATHS:
                self.given_up += 1
                self._finish(ticket, End("error", error=_fatal(ticket.deaths)))
            else:
                self.failovers += 1
        self._place()

    def _place(self) -> None:
        while self.waiting:
            ticket = next(iter(self.waiting.values()))
            if not (able := [member for member in self.members if member.takes(ticket)]):
                return
            member = ticket.member = choose(able, keys := ticket.keys())
            self.members.remove(member)
            self.members.append(member)  # so that equals take turns, and all their caches are used
            member.tickets[ticket.number] = self.waiting.pop(ticket.number)
            member.trial = ticket if ticket.strikes >= _SUSPECT else None
            member.prefixes.add(keys)
            member.send((ticket.number, ticket.rest()))

    def _finish(self, ticket: Ticket, end: End) -> None:
        job, member, ticket.member = ticket.job, ticket.member, None
        del (self.waiting if member is None else member.tickets)[ticket.number]
        if member is not None and member.trial is ticket:
            member.trial = None
        job.reason, job.error = end.reason, end.error
        job.cached = min(end.cached, len(job.request.prompt))  # a hit may reach into the answer
        job.complete()


def _fatal(deaths: int) -> ResourceError:
    return ResourceError(
        f"{deaths} replicas died while they had this request, so it is given up.\n"
        f"Fix: shorten it, or give the replicas a memory_limit. The server's log has the causes."
    )
