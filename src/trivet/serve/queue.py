"""The bound on the requests that the server holds, in number and in bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trivet.llm.requests import BusyError
from trivet.serve.limits import Limits


class Queue:
    """For the event loop alone. A request has a place from the end of its body to its last byte."""

    def __init__(self, limits: Limits) -> None:
        self.limit, self._room = limits.queue, limits.bodies
        self.requests = self.bytes = 0

    def check(self) -> None:
        if self.requests >= self.limit:
            raise BusyError(
                f"the queue is full, with {self.limit:,} requests.\nFix: try again later."
            )

    @contextmanager
    def place(self) -> Iterator[None]:
        self.check()
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes so many more bytes, until the block ends."""
        taken = 0

        def take(count: int) -> None:
            nonlocal taken
            if self.bytes + count > self._room:
                raise BusyError(
                    f"the queue is full, with {self.bytes:,} bytes.\nFix: try again later."
                )
            self.bytes, taken = self.bytes + count, taken + count

        try:
            yield take
        finally:
            self.bytes -= taken
