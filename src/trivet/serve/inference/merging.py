"""Merges the requests that wait for a graph into one `run_batch`."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trivet.errors import InputError
from trivet.runtime.report import Plan
from trivet.serve.catalogue import Served
from trivet.serve.limits import Limits

_MOST = 64
"""Requests in a batch."""
_Arrays = Mapping[str, Any]


@dataclass(eq=False)
class _Caller:
    feeds: _Arrays
    form: str
    size: int
    """Bytes of its outputs, as far as they can be foreseen."""
    alone: bool
    answer: asyncio.Future[_Arrays] = field(default_factory=asyncio.Future)


class Merger:
    """One batch runs at a time, and the next is whoever came meanwhile. Nobody waits for company.

    `observe` is told the form and the size of each batch.
    """

    def __init__(self, served: Served, limits: Limits, observe: Callable[[str, int], None]) -> None:
        self._served, self._limits, self._observe = served, limits, observe
        self._stateful = bool(served.model.variables)  # so that no call can be tried twice
        self._waiting: list[_Caller] = []
        self._task: asyncio.Task[None] | None = None

    async def run(self, feeds: _Arrays, plan: Plan) -> _Arrays:
        size = plan.memory.outputs if plan.memory else 0
        caller = _Caller(feeds, plan.batching.form, size, self._stateful)
        self._waiting.append(caller)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        try:
            return await caller.answer
        finally:
            if caller in self._waiting:
                self._waiting.remove(caller)

    async def _work(self) -> None:
        while self._waiting:
            await self._answer(self._next())

    def _next(self) -> list[_Caller]:
        first, count = self._waiting[0], 1
        size = first.size
        for caller in self._waiting[1:_MOST]:
            if first.alone or caller.alone or (size := size + caller.size) > self._limits.tensors:
                break
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    async def _answer(self, batch: Sequence[_Caller]) -> None:
        for form, size in Counter(caller.form for caller in batch).items():
            self._observe(form, size)
        run, feeds = self._served.model.run_batch, [caller.feeds for caller in batch]
        outcomes: list[_Arrays | Exception]
        try:
            outcomes = await self._served.call(
                run, feeds, None, self._limits.run, return_errors=True
            )
        except Exception as error:
            outcomes = [error] * len(batch)
        again = []
        for caller, outcome in zip(batch, outcomes, strict=True):
            if caller.answer.done():
                continue
            if not isinstance(outcome, Exception):
                caller.answer.set_result(outcome)
            elif len(batch) == 1 or isinstance(outcome, InputError):
                caller.answer.set_exception(outcome)
            else:  # it may be another who used up the time or the memory
                caller.alone = True
                again.append(caller)
        self._waiting[:0] = again
