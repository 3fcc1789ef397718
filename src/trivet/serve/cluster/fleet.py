"""A generator over replicas: it keeps them alive, and carries orders and reports."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from queue import SimpleQueue
from typing import TYPE_CHECKING

from trivet.llm.admission import Admission
from trivet.llm.engine import Stats
from trivet.llm.requests import BusyError, Event, Request
from trivet.serve.cluster.dispatch import Dispatcher, Member, Ticket
from trivet.serve.cluster.replicas import Replica, check
from trivet.serve.cluster.routing import Prefixes
from trivet.serve.cluster.worker import Identity, Order, spelling
from trivet.serve.failures import Failure
from trivet.serve.generators import Inbox, Stream

if TYPE_CHECKING:
    from trivet.llm.chat import Chat
    from trivet.llm.text import Tokenizer

_log = logging.getLogger(__name__)
_FIGURES = [each.name for each in fields(Stats) if each.name != "deferral"]
_COUNTS = _FIGURES[_FIGURES.index("steps") :]
"""They never fall, so those of the dead are kept."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
"""Seconds between tries to start a replica."""


@dataclass(frozen=True)
class FleetStats(Stats):
    """The engines' figures are summed."""

    replicas: int
    """Those that are alive."""
    replicas_wanted: int
    replicas_lost: int
    replicas_refused: int
    """Those that could not be started, or were not the same as the others."""
    failovers: int
    given_up: int


class Fleet:
    """Starts `count` replicas, and raises unless all of them load the same model.

    Args:
        launch: Begins a replica, and does not wait for it.
        max_queue: How many requests may wait beyond those that the replicas' steps hold.
        patience: For how many seconds requests wait while no replica is alive.
    """

    def __init__(
        self,
        launch: Callable[[], Replica],
        count: int,
        tokenizer: Tokenizer,
        chat: Chat,
        *,
        max_queue: int = 256,
        prefix_cache: bool = True,
        patience: float = 60.0,
    ) -> None:
        self.tokenizer, self.chat = tokenizer, chat
        self._launch, self._count, self._max_queue = launch, count, max_queue
        self._prefix_cache, self._patience = prefix_cache, patience
        self._spelling = spelling(tokenizer)
        self._dispatcher = Dispatcher()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._filled: set[Inbox] = set()
        self._deadlines: deque[tuple[float, Ticket]] = deque()
        """Empty while any replica is alive."""
        self._latest: dict[Member, Stats] = {}
        self._totals = Counter[str]()
        self._replicas: list[Replica] = []
        self._threads = [threading.Thread(target=self._expire, name="trivet-fleet", daemon=True)]
        try:
            identities = self._assemble()
        except BaseException:
            for replica in self._replicas:
                replica.stop()
            raise
        budget = self._model.budget
        self.context, self.fingerprint = budget.context, self._model.fingerprint
        self._admission = Admission(budget, tokenizer, self._model.vocabulary)
        for slot, identity in enumerate(identities):
            joined = slot, *self._join(identity)
            self._threads.append(
                threading.Thread(target=self._keep, args=joined, name="trivet-replica", daemon=True)
            )
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> bool:
        return bool(self._dispatcher.members) and not self._closed.is_set()

    def stats(self) -> FleetStats:
        with self._lock:
            dispatcher, living, sums = (
                self._dispatcher,
                [*self._latest.values()],
                self._totals.copy(),
            )
            sums.update({name: sum(getattr(x, name) for x in living) for name in _FIGURES})
            sums.update(queued=len(dispatcher.waiting), rejected=self._admission.rejected)
            return FleetStats(
                deferral=next((x.deferral for x in living if x.deferral), None),
                replicas=len(dispatcher.members),
                replicas_wanted=self._count,
                replicas_lost=sums["lost"],
                replicas_refused=sums["refused"],
                failovers=dispatcher.failovers,
                given_up=dispatcher.given_up,
                **{name: sums[name] for name in _FIGURES},
            )

    def start(self, request: Request) -> Stream:
        tickets: list[Ticket] = []

        def cancel() -> None:
            with self._changing() as dispatcher:
                dispatcher.end(tickets)

        def listen(event: Event) -> None:
            inbox.put(event)
            self._filled.add(inbox)
            if job.completion is not None:
                tickets.clear()  # which would keep the job and its listener in a cycle

        inbox, job = Inbox(cancel), self._admission.generation(request, listen)
        with self._changing() as dispatcher:
            most = self._count * self._model.budget.requests + self._max_queue
            if self._closed.is_set() or dispatcher.held >= most:
                self._admission.rejected += 1
                state = "are stopping" if self._closed.is_set() else f"have {most:,} requests"
                raise BusyError(f"the replicas {state}.\nFix: try again later.")
            tickets.append(dispatcher.admit(job, listen))
            if not dispatcher.members:
                self._deadlines.append((time.monotonic() + self._patience, tickets[0]))
        return inbox

    def close(self) -> None:
        with self._changing() as dispatcher:
            self._closed.set()
            dispatcher.end(dispatcher.waiting.values())
            dispatcher.end(x for member in dispatcher.members for x in member.tickets.values())
        for replica in self._replicas:
            replica.stop()
        for thread in self._threads:
            thread.join()

    @contextmanager
    def _changing(self) -> Iterator[Dispatcher]:
        """Wakes the readers of all that it gave news to, at once."""
        with self._lock:
            yield self._dispatcher
            filled, self._filled = self._filled, set()
        Inbox.wake(filled)

    def _assemble(self) -> list[Identity]:
        for _ in range(self._count):
            self._replicas.append(self._launch())
        identities = [replica.identity() for replica in self._replicas]
        self._model = min(identities, key=lambda each: each.budget.capacity)
        for replica, identity in zip(self._replicas, identities, strict=True):
            check(replica, identity, self._model, self._spelling)
        return identities

    def _join(self, identity: Identity) -> tuple[Member, SimpleQueue[Order | None]]:
        orders: SimpleQueue[Order | None] = SimpleQueue()
        prefixes = Prefixes(identity.budget.pages if self._prefix_cache else 0)
        member = Member(identity.budget.requests, prefixes, orders.put)
        with self._changing() as dispatcher:
            self._deadlines.clear()
            self._latest[member] = _idle(identity.budget.pages)
            dispatcher.join(member)
        return member, orders

    def _keep(self, slot: int, member: Member, orders: SimpleQueue[Order | None]) -> None:
        """Looks after one replica, and then after each that takes its place."""
        while True:
            replica = self._replicas[slot]
            sender = threading.Thread(
                target=self._send, args=(replica, member, orders), daemon=True
            )
            sender.start()
            self._collect(replica, member)
            orders.put(None)
            sender.join()
            if (identity := self._replace(slot)) is None:
                return
            member, orders = self._join(identity)

    def _send(self, replica: Replica, member: Member, orders: SimpleQueue[Order | None]) -> None:
        """One call at a time, so that a cancellation cannot overtake its request."""
        try:
            while None not in (batch := [orders.get() for _ in range(orders.qsize() or 1)]):
                replica.send([*filter(None, batch)])
        except Exception as error:
            self._lose(replica, member, error)

    def _collect(self, replica: Replica, member: Member) -> None:
        try:
            while True:
                news, stats = replica.collect()
                with self._changing() as dispatcher:
                    if member not in self._latest:
                        return
                    self._latest[member] = stats
                    dispatcher.hear(member, news)
        except Exception as error:
            self._lose(replica, member, error)

    def _lose(self, replica: Replica, member: Member, error: Exception) -> None:
        with self._changing() as dispatcher:
            if (stats := self._latest.pop(member, None)) is None:
                return
            self._totals.update({name: getattr(stats, name) for name in _COUNTS})
            moved = member.load
            dispatcher.lose(member)
            if not dispatcher.members:
                deadline = time.monotonic() + self._patience
                self._deadlines.extend((deadline, each) for each in dispatcher.waiting.values())
            self._totals["lost"] += (unplanned := not self._closed.is_set())
        replica.stop()
        if unplanned:
            _log.warning("%s is lost (requests on it: %d): %s", replica.name, moved, error)

    def _replace(self, slot: int) -> Identity | None:
        """Tries until it has a replica, or the fleet is closed."""
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            try:
                replica = self._replicas[slot] = self._launch()
                if self._closed.is_set():  # too early to see this one
                    replica.stop()
                check(replica, identity := replica.identity(), self._model, self._spelling)
            except Exception as error:
                self._replicas[slot].stop()
                if not self._closed.is_set():
                    _log.warning("a lost replica is not replaced yet: %s", error)
                    with self._lock:
                        self._totals["refused"] += 1
                self._closed.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                _log.warning("%s has taken the place of a lost one", replica.name)
                return identity
        return None

    def _expire(self) -> None:
        while not self._closed.wait(min(self._patience / 10, 1.0)):
            with self._changing() as dispatcher:
                while self._deadlines and self._deadlines[0][0] <= time.monotonic():
                    message = (
                        f"no replica has been alive for {self._patience:g} s.\nFix: try later."
                    )
                    dispatcher.end([self._deadlines.popleft()[1]], Failure(503, message))


def _idle(pages: int) -> Stats:
    return Stats(deferral=None, **dict.fromkeys(_FIGURES, 0) | {"pages": pages})
