"""What a server needs of a language model, and the one that runs in its own process."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from trivet.llm.requests import Completion, Event, Request

if TYPE_CHECKING:
    from trivet.llm.chat import Chat
    from trivet.llm.engine import Stats
    from trivet.llm.jobs import Job
    from trivet.llm.model import LLM
    from trivet.llm.text import Tokenizer

_log = logging.getLogger(__name__)


class Stream(Protocol):
    """Each `Token` of an answer, and then its `Completion`, which also tells of a failure."""

    def __aiter__(self) -> AsyncIterator[Event]: ...

    def cancel(self) -> None:
        """Frees what the request holds. Any thread may call it, at any time. It does not wait."""


class Generator(Protocol):
    """Answers requests, wherever its engines are."""

    @property
    def context(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def chat(self) -> Chat: ...

    @property
    def ready(self) -> bool: ...

    def stats(self) -> Stats: ...

    def start(self, request: Request) -> Stream:
        """Raises for a request that is refused. Call it off the loop: it may compile a grammar."""

    def close(self) -> None:
        """Cancels the requests that are left, and waits for the engines to stop."""


class Inbox:
    """A stream that another thread fills. It never makes that thread wait for its reader."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self._cancel, self._over = cancel, False
        self._events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        """A reader that is asleep sees it after `wake`."""
        self._events.append(event)

    @staticmethod
    def wake(inboxes: Iterable[Inbox]) -> None:
        """Costs their loop one wake-up, however many they are."""
        waiters = defaultdict(list)
        for inbox in inboxes:
            if (waiter := inbox._waiter) is not None:
                waiters[waiter.get_loop()].append(waiter)
        for loop, own in waiters.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_resolve, own)

    def cancel(self) -> None:
        self._cancel()

    def __aiter__(self) -> Inbox:
        return self

    async def __anext__(self) -> Event:
        if self._over:
            raise StopAsyncIteration
        while not self._events:
            self._waiter = asyncio.get_running_loop().create_future()
            try:
                if not self._events:  # or else it came before `wake` could see the waiter
                    await self._waiter
            finally:
                self._waiter = None
        event = self._events.popleft()
        self._over = isinstance(event, Completion)
        return event


class Local:
    """Takes an `LLM`'s steps on a thread of its own."""

    def __init__(self, llm: LLM) -> None:
        self.llm, self.context, self.fingerprint = llm, llm.context, llm.fingerprint
        self.tokenizer, self.chat = llm.tokenizer, llm.chat_format
        self._open: set[Inbox] = set()
        self._filled: deque[Inbox] = deque()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="trivet-engine", daemon=True)
        self._thread.start()

    @property
    def ready(self) -> bool:
        return not self._closed

    def stats(self) -> Stats:
        return self.llm.stats()

    def start(self, request: Request) -> Stream:
        engine = self.llm.engine
        jobs: list[Job] = []
        inbox = Inbox(lambda: engine.cancel(*jobs))

        def listen(event: Event) -> None:
            inbox.put(event)
            self._filled.append(inbox)
            if isinstance(event, Completion):
                self._open.discard(inbox)
                jobs.clear()  # which would keep the job and its listener in a cycle

        self._open.add(inbox)
        try:
            jobs.append(engine.submit(request, listen))
        except BaseException:
            self._open.discard(inbox)
            raise
        return inbox

    def close(self) -> None:
        self._closed = True
        self.llm.engine.close()
        for inbox in self._open.copy():
            inbox.cancel()
        self._thread.join()

    def _serve(self) -> None:
        try:
            self.llm.engine.serve(self._deliver)
        except Exception as error:
            _log.exception("the engine of %s has stopped", self.llm.name)
            self._closed = True
            self.llm.engine.close()
            for inbox in self._open.copy():
                inbox.put(Completion("", [], [], "error", error=error))
                self._filled.append(inbox)
        self._deliver()

    def _deliver(self) -> None:
        Inbox.wake({self._filled.popleft() for _ in range(len(self._filled))})


def _resolve(waiters: Iterable[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
