"""Kernels that the driver has loaded, and the batches that launch them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.kir.nodes import Access, Kernel
from trivet.targets.cuda import emitter, ptx
from trivet.targets.cuda.commands import Call, Copy, Graph
from trivet.targets.cuda.driver import Context, Stream, api, call, failure
from trivet.targets.cuda.memory import DeviceMemory, PinnedMemory, address
from trivet.targets.cuda.widths import Widths
from trivet.targets.gpu.device import ALIGNMENT, Batch, Failure, Launch, Span

_MOST_WORKGROUPS = 2**31 - 1
_LARGEST_COPY = 1 << 30
"""A graph's copy is one row of a box, and a row's pitch must fit in 31 bits."""
_LEAST_STAGING = 1 << 16
_LOG_BYTES = 1 << 12
_WIDEST_WAVE = 8
_REMEMBERED = 1 << 12
_REPORT = np.dtype([("launch", "<u4"), ("check", "<u4"), ("found", "<i8")])
"""What `Fail` writes. Its check counts from 1, so that all zeros mean no failure."""


class Code:
    """Its batches take turns at one stream and one piece of pinned memory."""

    def __init__(self, context: Context, kernels: Sequence[Kernel]) -> None:
        self._context, self._lock = context, threading.Lock()
        self._stream = Stream(context)
        self._widths = {kernel: Widths(kernel) for kernel in kernels}
        self._failing = set(filter(emitter.can_fail, kernels))
        self._report = Span(DeviceMemory(context, ALIGNMENT), 0, _REPORT.itemsize)
        self._staging: PinnedMemory | None = None
        self._functions: dict[tuple[Kernel, bool], Any] = {}
        self._chosen: dict[tuple[Kernel, tuple[int, ...]], Any] = {}
        if kernels:
            self._load([*self._widths], [widths.ever_narrow() for widths in self._widths.values()])

    def record(
        self,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
        once: bool,
    ) -> Batch:
        report = [self._report] if any(x.kernel in self._failing for x in launches) else []
        spans = [*uploads, *report, *downloads]
        rooms = (-(-span.size // ALIGNMENT) * ALIGNMENT for span in spans)
        *starts, size = itertools.accumulate(rooms, initial=0)
        with self._lock:
            calls = [self._call(launch, number) for number, launch in enumerate(launches)]
            staging = self._stage(size)
        views = [staging.bytes[at : at + x.size] for at, x in zip(starts, spans, strict=True)]
        # The report lies between the two, since it goes in as zeros and then comes back.
        first, last = len(uploads), len(uploads) + len(report)
        pairs = list(zip(spans, views, strict=True))
        before, after = _copies(pairs[:last], inward=True), _copies(pairs[first:], inward=False)
        commands: list[Copy | Call | Graph] = [*before, *calls, *after]
        if commands and not once:
            order: list[Sequence[Copy | Call]] = [[copy] for copy in before]
            order += (calls[wave] for wave in waves(launches, self._failing))
            commands = [Graph(self._context, [*order, *([copy] for copy in after)])]
        return _Batch(
            self._stream,
            self._lock,
            commands,
            report=views[first] if report else None,
            uploads=views[:first],
            downloads=views[last:],
            held=(self, staging, spans, tuple(launches)),
        )

    def _load(self, kernels: Sequence[Kernel], narrow: Sequence[bool]) -> None:
        text, log = ptx.translate(kernels, narrow).encode() + b"\0", bytearray(_LOG_BYTES)
        kinds = api.CUjit_option
        options = [kinds.CU_JIT_ERROR_LOG_BUFFER, kinds.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with self._context.current():
            status, module = api.cuModuleLoadDataEx(text, len(options), options, [log, len(log)])
            if status != api.CUresult.CUDA_SUCCESS:
                said = log.partition(b"\0")[0].decode(errors="replace").strip()
                raise failure(status, f"in loading the kernels{': ' if said else ''}{said}")
            self._context.free_with(self, api.cuModuleUnload, module)
            for position, key in enumerate(zip(kernels, narrow, strict=True)):
                name = emitter.entry_name(key[0], position).encode()
                self._functions[key] = call(api.cuModuleGetFunction, module, name)

    def _call(self, launch: Launch, number: int) -> Call:
        kernel = launch.kernel
        if launch.grid > _MOST_WORKGROUPS:
            raise ResourceError(
                f"kernel '{kernel.name}' needs {launch.grid:,} workgroups, but CUDA launches at "
                f"most {_MOST_WORKGROUPS:,}.\nFix: pass smaller inputs."
            )
        scalars = tuple(launch.scalars[symbol] for symbol in kernel.scalars)
        if (kernel, scalars) not in self._chosen:
            narrow = self._widths[kernel].narrow(launch.scalars)
            if (kernel, narrow) not in self._functions:
                self._load([kernel], [narrow])
            if len(self._chosen) == _REMEMBERED:
                self._chosen.clear()
            self._chosen[kernel, scalars] = self._functions[kernel, narrow]
        arguments = [*map(address, launch.buffers), *scalars]
        if kernel in self._failing:
            arguments += address(self._report), number
        return Call(self._chosen[kernel, scalars], launch.grid, kernel.lanes, arguments)

    def _stage(self, size: int) -> PinnedMemory:
        """Batches keep the piece that they were recorded on, so each new one is twice as large."""
        held = 0 if self._staging is None else self._staging.bytes.size
        if self._staging is None or held < size:
            self._staging = None
            self._staging = PinnedMemory(self._context, max(size, 2 * held, _LEAST_STAGING))
        return self._staging


class _Batch(NamedTuple):
    stream: Stream
    lock: threading.Lock
    commands: Sequence[Copy | Call | Graph]
    report: Array | None
    uploads: Sequence[Array]
    downloads: Sequence[Array]
    """These three are views of pinned memory."""
    held: object
    """Whatever owns the memory and the functions that the commands name."""

    def __call__(self, uploads: Sequence[Array], downloads: Sequence[Array]) -> Failure | None:
        with self.lock:
            for staged, data in zip(self.uploads, uploads, strict=True):
                staged[...] = data
            if self.report is not None:
                self.report[...] = 0
            with self.stream.drained() as stream:
                for command in self.commands:
                    command.queue(stream)
            if self.report is not None:
                launch, check, found = self.report.view(_REPORT).item()
                if check:
                    return Failure(launch, check - 1, found)
            for staged, data in zip(self.downloads, downloads, strict=True):
                data[...] = staged
        return None


def waves(launches: Sequence[Launch], failing: set[Kernel]) -> Iterator[slice]:
    """Runs of launches that need not wait for each other. Of failures, the earliest must win."""
    first = 0
    for n, launch in enumerate(launches):
        earlier = launches[first:n]
        alone = len(earlier) == _WIDEST_WAVE or launch.kernel in failing
        if earlier and (alone or any(_clash(launch, x) or _clash(x, launch) for x in earlier)):
            yield slice(first, n)
            first = n
    if launches:
        yield slice(first, None)


def _clash(writer: Launch, other: Launch) -> bool:
    pairs = zip(writer.buffers, writer.kernel.buffers, strict=True)
    return any(
        x.memory is y.memory and x.offset < y.offset + y.size and y.offset < x.offset + x.size
        for x, buffer in pairs
        if buffer.access is not Access.READ
        for y in other.buffers
    )


def _copies(pairs: Sequence[tuple[Span, Array]], inward: bool) -> list[Copy]:
    return [
        Copy(view.ctypes.data + at, address(span) + at, min(span.size - at, _LARGEST_COPY), inward)
        for span, view in pairs
        for at in range(0, span.size, _LARGEST_COPY)
    ]
