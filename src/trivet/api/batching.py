"""Runs several callers' inputs: packed into one call where that is proved safe, else one by one."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.api.variant import Variant
from trivet.errors import Error
from trivet.runtime.packing import Packing
from trivet.runtime.runner import Call, Context, now, timed_out

PACK_BYTES = 32 << 20
"""The most that a pack's copies, scratch and outputs may take. Larger ones fall out of cache."""
_COMPARED_WHOLE = 1024

Outcome = list[Any] | Error
Execute = Callable[[Variant, Call, Mapping[str, Any], Context], list[Any]]


@dataclass(frozen=True, slots=True)
class Request:
    """One caller's checked inputs, and the code that would run them alone."""

    number: int
    variant: Variant
    call: Call
    inputs: dict[str, Any]


class Batch:
    """What became of each caller. With `stops`, none is run that comes after one that failed."""

    def __init__(self, alone: Execute, memory_limit: int | None, stops: bool) -> None:
        self._alone, self._limit, self._stops = alone, memory_limit, stops
        self._outcomes: dict[int, Outcome] = {}
        self._first_failure: tuple[int, Error] | None = None

    def outcomes(self) -> list[Outcome]:
        return [self._outcomes[number] for number in range(len(self._outcomes))]

    def results(self) -> list[Outcome]:
        """The outcomes, if no caller failed. Otherwise it raises the first one's error."""
        if self._first_failure is None:
            return self.outcomes()
        number, error = self._first_failure
        error.args = (f"caller {number} of the batch: {error}",)
        raise error

    def fail(self, number: int, error: Error) -> None:
        self._outcomes[number] = error.with_traceback(None)  # its frames hold everyone's arrays
        if self._first_failure is None or number < self._first_failure[0]:
            self._first_failure = number, error

    def run(self, requests: Sequence[Request], context: Context) -> None:
        pending = _groups(requests)[::-1]
        while pending:
            group = pending.pop()
            if self._stops and self._first_failure is not None:
                group = [request for request in group if request.number < self._first_failure[0]]
            if 0 < context.deadline < now():
                for request in group:
                    self.fail(request.number, timed_out(context))
            elif len(group) == 1:
                self._run_alone(group[0], context)
            elif group:
                pending += reversed(self._run_packed(group, context))

    def _run_alone(self, request: Request, context: Context) -> None:
        try:
            results = self._alone(request.variant, request.call, request.inputs, context)
            self._outcomes[request.number] = results
        except Error as error:
            self.fail(request.number, error)

    def _run_packed(self, group: list[Request], context: Context) -> list[list[Request]]:
        """Gives the smaller groups to try instead, if this one is too large or fails."""
        first, packing = group[0], group[0].variant.packing
        assert packing is not None
        name, axis = next(iter(packing.inputs.items()))
        counts = [request.call.shapes[name][axis] for request in group]
        shapes = dict(first.call.shapes)
        for name, axis in packing.inputs.items():
            shapes[name] = (*shapes[name][:axis], sum(counts), *shapes[name][axis + 1 :])
        try:
            if (call := first.variant.prepare(shapes, first.inputs)) is None:
                return _divided(group, 2)
            copied = sum(request.inputs[x].nbytes for request in group for x in packing.inputs)
            if (parts := self._parts(call, copied)) > 1:
                return _divided(group, parts)
            results = first.variant.engine.run(call, _packed_inputs(group, packing), context)
            columns = [
                [result.copy() for _ in group] if rows is None else rows.split(result, counts)
                for rows, result in zip(packing.outputs, results, strict=True)
            ]
        except (Error, MemoryError):  # halving finds whose fault it is
            return _divided(group, 2)
        for position, request in enumerate(group):
            self._outcomes[request.number] = [column[position] for column in columns]
        return []

    def _parts(self, call: Call, copied: int) -> int:
        memory, room = call.memory, PACK_BYTES
        if self._limit is not None:
            room = max(1, min(room, self._limit - memory.weights))
        # The outputs are there twice while they are split among the callers.
        return -(-(copied + memory.scratch + 2 * memory.outputs) // room)


def _groups(requests: Sequence[Request]) -> list[list[Request]]:
    """Callers that differ only in their rows, in order of the first of each."""
    digests: dict[int, bytes] = {}

    def contents(array: NDArray[Any]) -> bytes:
        if array.nbytes <= _COMPARED_WHOLE:
            return array.tobytes()
        if id(array) not in digests:
            digests[id(array)] = hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
        return digests[id(array)]

    def kind(request: Request) -> Hashable:
        if (packing := request.variant.packing) is None or len(requests) == 1:
            return request.number
        shapes = dict(request.call.shapes)
        for name, axis in packing.inputs.items():
            shapes[name] = shapes[name][:axis] + shapes[name][axis + 1 :]
        values = [contents(request.inputs[name]) for name in packing.shared]
        return request.variant, *shapes.values(), *values

    groups: dict[Hashable, list[Request]] = {}
    for request in requests:
        groups.setdefault(kind(request), []).append(request)
    return list(groups.values())


def _packed_inputs(group: Sequence[Request], packing: Packing) -> list[NDArray[Any]]:
    inputs = dict(group[0].inputs)
    for name, axis in packing.inputs.items():
        joined = np.concatenate([request.inputs[name] for request in group], axis)
        inputs[name] = np.ascontiguousarray(joined)
    return list(inputs.values())


def _divided(group: list[Request], parts: int) -> list[list[Request]]:
    parts = min(parts, len(group))
    ends = (len(group) * part // parts for part in range(parts + 1))
    return [group[first:end] for first, end in pairwise(ends)]
