"""The engine: takes requests from any thread, and advances all of them with one call a step."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from trivet.errors import Error
from trivet.llm import speculation
from trivet.llm.admission import Admission
from trivet.llm.requests import BusyError
from trivet.llm.scheduler import Scheduler, Work

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from trivet.llm.budget import Budget
    from trivet.llm.jobs import Generation, Job, Listener
    from trivet.llm.network import Network
    from trivet.llm.requests import Request
    from trivet.llm.text import Tokenizer

_NAP = 0.1
"""Seconds after which a sleeper looks for itself, in case an interrupt kept it from being woken."""
_all: weakref.WeakSet[Engine] = weakref.WeakSet()


@dataclass(frozen=True)
class Stats:
    """The first group is the present state. The others count from the start."""

    queued: int
    running: int
    deferral: str | None
    """Why the first request in the queue is waiting, if that is for room."""
    batch_requests: int
    batch_tokens: int
    """Of the last step."""
    pages: int
    pages_used: int
    pages_cached: int
    """Those that no request holds, and that keep a prefix until they are needed."""

    steps: int
    admitted: int
    rejected: int
    preemptions: int
    prefix_hits: int

    cached_tokens: int
    computed_tokens: int
    generated_tokens: int
    guessed_tokens: int
    accepted_guesses: int


class Engine:
    """Thread-safe. Either one thread calls `serve`, or those that `wait` take the steps.

    An interrupt may come between any two statements of a step. The next step then starts from what
    each request has produced, with empty pages, and so gives the same answers.
    """

    def __init__(
        self,
        network: Network,
        draft: Network | None,
        tokenizer: Tokenizer,
        budget: Budget,
        *,
        prefix_cache: bool,
        max_queue: int,
    ) -> None:
        self._network, self._draft, self._budget = network, draft, budget
        self.admission = Admission(budget, tokenizer, network.vocabulary)
        self._scheduler, self._max_queue = Scheduler(budget, prefix_cache), max_queue
        self._afresh = partial(
            Engine,
            network,
            draft,
            tokenizer,
            budget,
            prefix_cache=prefix_cache,
            max_queue=max_queue,
        )
        self._ending: deque[Job] = deque()
        self._torn = self._closed = False
        self._batch = 0, 0
        self._steps = self._computed = self._generated = self._guessed = self._accepted = 0
        self._forget_threads()
        _all.add(self)

    def _forget_threads(self) -> None:
        self._turn, self._door = threading.Lock(), threading.Lock()
        """Held to take a step, and to pass the bound on the queue."""
        self._sleepers: dict[SimpleQueue[None], Callable[[], object]] = {}
        self._called, self._served = threading.Event(), False

    def submit(self, request: Request, on_event: Listener | None = None) -> Generation:
        """Queues a request, or raises why it is rejected: `BusyError` if the queue is full.

        `on_event` gets each new `Token`, and last of all the `Completion`, on the thread that takes
        the step. It must not block. If it raises, its own request fails.
        """
        job = self.admission.generation(request, on_event)
        with self._door:
            held = self._scheduler.queued + len(self._scheduler.running)
            if self._closed or held >= self._budget.requests + self._max_queue:
                self.admission.rejected += 1
                state = "is shutting down" if self._closed else f"already has {held:,} requests"
                raise BusyError(f"the engine {state}.\nFix: try again later.")
            self.enqueue(job)
        return job

    def enqueue(self, job: Job) -> None:
        """Queues a job of `admission`'s whatever the queue's length, for a caller who will wait."""
        (self._ending if job.reason else self._scheduler.arrivals).append(job)
        self._called.set()

    def cancel(self, *jobs: Job) -> None:
        """Ends the jobs and frees their pages: now, or after the step that is under way."""
        self._ending.extend([job for job in jobs if job.completion is None])
        self._leave()

    def wait(self, ready: Callable[[], object]) -> None:
        """Takes steps until `ready()`, or sleeps while another thread takes them."""
        try:
            while not ready():
                if self._taken():
                    self._sleep(ready)
                else:
                    with self._turn:
                        self._step()
        finally:
            self._leave()

    def serve(self, after_step: Callable[[], object] = lambda: None) -> None:
        """Takes every step, until `close` has been called and all requests have ended."""
        scheduler = self._scheduler
        try:
            self._served = True
            while True:
                self._called.clear()
                closed = self._closed
                while scheduler.running or scheduler.queued or self._ending or self._torn:
                    with self._turn:
                        self._step()
                    after_step()
                if closed:
                    return
                self._called.wait()
        finally:
            self._served = False
            self._leave()

    def close(self) -> None:
        """Has `submit` refuse requests. Those that it took go on."""
        with self._door:
            self._closed = True
        self._called.set()

    def stats(self) -> Stats:
        """It does not wait for a step, so its figures may be from either side of one."""
        scheduler, pages = self._scheduler, self._scheduler.pages
        return Stats(
            scheduler.queued,
            len(scheduler.running),
            scheduler.deferral,
            *self._batch,
            pages=pages.count,
            pages_used=pages.used,
            pages_cached=pages.idle,
            steps=self._steps,
            admitted=scheduler.admitted,
            rejected=self.admission.rejected,
            preemptions=scheduler.preemptions,
            prefix_hits=scheduler.prefix_hits,
            cached_tokens=scheduler.cached_tokens,
            computed_tokens=self._computed,
            generated_tokens=self._generated,
            guessed_tokens=self._guessed,
            accepted_guesses=self._accepted,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy has no requests and no prefixes."""
        return operator.call, (self._afresh,)  # as an argument, `deepcopy` copies it too

    def _taken(self) -> bool:
        """Whether the next step is another's."""
        return self._served or self._turn.locked()

    def _sleep(self, ready: Callable[[], object]) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        try:
            self._sleepers[bell] = ready
            if self._taken() and not ready():
                with suppress(Empty):
                    bell.get(timeout=_NAP)
        finally:
            self._sleepers.pop(bell, None)

    def _leave(self) -> None:
        """Leaves nothing undone for a step that may never come, and lets another take the next."""
        while (self._ending or self._torn) and not self._taken():
            with self._turn:
                self._settle()
        if self._ending or self._torn:
            self._called.set()
        for bell in [*self._sleepers]:
            bell.put(None)

    def _step(self) -> None:
        if self._ending or self._torn:
            self._settle()
        self._torn = True
        if shares := self._scheduler.plan():
            self._compute(shares)
        self._torn = False
        if self._ending:
            self._settle()
        for bell, ready in self._sleepers.copy().items():
            if ready():
                bell.put(None)

    def _settle(self) -> None:
        """Repairs what an interrupt left, and completes the jobs that have ended."""
        scheduler, torn, self._torn = self._scheduler, self._torn, True
        if torn:
            self._replay([*scheduler.running])
            scheduler.restart()
        while self._ending:
            scheduler.remove(job := self._ending[0])
            if job.completion is None:
                job.complete()
            self._ending.popleft()
        self._torn = False

    def _replay(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            try:
                job.replay()
            except Error as error:
                job.fail(error)
            if job.reason:
                self._ending.append(job)

    def _compute(self, shares: Sequence[Work]) -> None:
        try:
            self._torn = False  # most interrupts come in here, where they undo nothing
            if self._draft is not None:
                speculation.draft(self._draft, self._network.vocabulary, shares)
            elif self._budget.guesses:
                speculation.look_up(shares)
            logits = self._network.run(shares)
            self._torn = True
        except Error as error:
            self._torn = True
            self._isolate(shares, error)
            return
        row = tokens = 0
        for work in shares:
            rows = work.rows + len(work.guesses)
            self._hand_over(work, logits[row : row + rows])
            row, tokens = row + rows, tokens + len(work.tokens) + len(work.guesses)
        self._batch = len(shares), tokens
        self._steps += 1
        self._computed += tokens

    def _isolate(self, shares: Sequence[Work], error: Error) -> None:
        """A call that failed is the fault only of those who fail alone."""
        if len(shares) > 1:
            for work in shares:
                self._compute([work])
        else:
            shares[0].job.fail(error)
            self._ending.append(shares[0].job)

    def _hand_over(self, work: Work, logits: NDArray[np.float32]) -> None:
        job, before = work.job, len(work.job.tokens)
        try:
            if work.rows:
                job.take(logits, work.guesses)
        except Exception as error:
            job.fail(error)
        made = len(job.tokens) - before
        accepted = max(made - 1, 0)
        job.computed = work.start + len(work.tokens) + accepted
        job.drafted = job.computed if self._draft is None else min(job.drafted, job.computed)
        self._scheduler.publish(job, job.drafted)
        self._generated += made
        self._guessed += len(work.guesses)
        self._accepted += accepted
        if job.reason:
            self._ending.append(job)


def _after_fork() -> None:
    """A child lacks the other threads. To it, a step that one was taking has been interrupted."""
    for engine in _all:
        engine._forget_threads()


os.register_at_fork(after_in_child=_after_fork)
