"""Decides which tokens each step computes: first come, first served, within the pages."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trivet.llm.pages import Pages, pages_for
from trivet.ops.paged import PAGE

if TYPE_CHECKING:
    from trivet.llm.budget import Budget
    from trivet.llm.jobs import Job


@dataclass(slots=True)
class Work:
    """A job's share of a step: `tokens` from `start` on, and then any guesses."""

    job: Job
    start: int
    tokens: list[int]
    rows: int
    """How many of the last `tokens` get logits. Every guess does."""
    room: int = 0
    """How many guesses may follow."""
    guesses: Sequence[int] = ()


class Scheduler:
    """Any thread may append to `arrivals`.

    A job joins one collection before it leaves another, so that `restart` finds each, wherever an
    interrupt came.
    """

    def __init__(self, budget: Budget, prefix_cache: bool) -> None:
        self._budget, self._prefix_cache = budget, prefix_cache
        self.pages = Pages(budget.pages)
        self.arrivals: deque[Job] = deque()
        self.waiting: OrderedDict[Job, None] = OrderedDict()
        self.running: dict[Job, None] = {}
        """The oldest comes first."""
        self.deferral: str | None = None
        """Why the first that waits could not be admitted."""
        self.admitted = self.preemptions = self.prefix_hits = self.cached_tokens = 0

    @property
    def queued(self) -> int:
        return len(self.waiting) + len(self.arrivals)

    def plan(self) -> list[Work]:
        """One token of every job that decodes, and a chunk of the prompts of the others."""
        for job in [*self.running]:
            while job in self.running and len(job.pages) * PAGE < len(job.tokens):
                if self.pages.available:
                    job.pages.append(self.pages.take())
                else:
                    self._preempt(next(reversed(self.running)))
        self._chunk, self._scored = self._budget.chunk, self._budget.scored
        shares = [self._share(job) for job in self.running]
        self._absorb()
        self.deferral = None
        while self.waiting and self._chunk and self._admit(job := next(iter(self.waiting))):
            shares.append(self._share(job))
        if self._budget.guesses:
            for work in shares:
                self._make_room(work)
        return [work for work in shares if work.tokens]

    def publish(self, job: Job, computed: int) -> None:
        """Offers the prefix cache the pages that a job's first tokens fill."""
        while self._prefix_cache and job.published < computed // PAGE:
            self.pages.publish(job.pages, job.tokens, job.published)
            job.published += 1

    def remove(self, job: Job) -> None:
        self._absorb()
        self.pages.give_back(job.pages)
        job.pages = []
        self.running.pop(job, None)
        self.waiting.pop(job, None)
        self.deferral = self.deferral if self.waiting else None

    def restart(self) -> None:
        """Forgets what every page holds, and has all jobs wait again."""
        for job in reversed([*self.running]):
            self._requeue(job)
        self.pages = Pages(self._budget.pages)

    def _absorb(self) -> None:
        while self.arrivals:
            self.waiting[self.arrivals[0]] = None
            self.arrivals.popleft()

    def _share(self, job: Job) -> Work:
        start, end = job.computed, len(job.tokens)
        if end - start > 1:
            most = end if end - job.first_wanted == 1 else job.first_wanted + self._scored
            end = min(end, start + self._chunk, most)
            self._chunk -= end - start
            if len(job.tokens) - job.first_wanted > 1:
                self._scored -= max(end - job.first_wanted, 0)
        return Work(job, start, job.tokens[start:end], max(end - job.first_wanted, 0))

    def _make_room(self, work: Work) -> None:
        """Guesses take pages that nobody needs, and preempt no one."""
        job, length = work.job, len(work.job.tokens)
        if work.start + len(work.tokens) == length:
            wanted = max(min(self._budget.guesses, job.limit - length - 1), 0)
            while len(job.pages) * PAGE < length + wanted and self._spare() > 0:
                job.pages.append(self.pages.take())
            work.room = min(wanted, len(job.pages) * PAGE - length)

    def _spare(self) -> int:
        """The available pages, less one for each running job to grow into."""
        return self.pages.available - len(self.running)

    def _admit(self, job: Job) -> bool:
        if len(self.running) >= self._budget.requests:
            self.deferral = f"max_requests is {len(self.running)}, and that many are running"
            return False
        found = self.pages.find(job.tokens, job.first_wanted)
        count = pages_for(len(job.tokens))
        if (needed := count - self.pages.held(found)) > self._spare():
            self.deferral = (
                f"its {len(job.tokens):,} tokens need {needed:,} more pages, and "
                f"{max(self._spare(), 0):,} of the cache's {self.pages.count:,} can be spared"
            )
            return False
        self.running[job] = None
        del self.waiting[job]
        self.pages.share(found)
        job.pages = found + [self.pages.take() for _ in range(count - len(found))]
        job.published = len(found)
        job.computed = job.drafted = len(found) * PAGE
        if job.cached is None:
            job.cached = job.computed
            self.admitted += 1
            self.prefix_hits += bool(found)
            self.cached_tokens += job.cached
        return True

    def _preempt(self, job: Job) -> None:
        """Its full pages stay in the prefix cache until they are needed, so little may be lost."""
        self.pages.give_back(job.pages)
        self._requeue(job)
        self.preemptions += 1

    def _requeue(self, job: Job) -> None:
        job.pages = []
        self.waiting[job] = None
        self.waiting.move_to_end(job, last=False)
        del self.running[job]
