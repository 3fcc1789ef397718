"""Launches that are bound once, and then run as one submission as often as is wanted."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.kir.nodes import Access
from trivet.targets.gpu.device import ALIGNMENT, Failure, Launch, Span
from trivet.targets.webgpu.programs import Pipeline
from trivet.targets.webgpu.queue import WORD, Queue
from trivet.targets.webgpu.wgsl import CUT_SHORT, STATUS

_MOST_WORKGROUPS = 2**31 - 1
_BINDING_STEP = 16


class _Dispatch(NamedTuple):
    pipeline: Any
    group: Any
    extent: tuple[int, int]


class _Copy(NamedTuple):
    source: Span
    target: Span


class Batch:
    def __init__(
        self,
        queue: Queue,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        pipelines: Sequence[Pipeline],
        downloads: Sequence[Span],
        turns: int | None,
    ) -> None:
        self._queue, self._uploads, self._turns = queue, uploads, turns
        self._names = [launch.kernel.name for launch in launches]
        self._status = Span(queue.buffer(2 * ALIGNMENT), 0, STATUS.size)
        self._downloads = (self._status, *downloads)
        self._starts = _starts(span.size for span in self._downloads)
        self._mapped: Any = None
        self._commands: list[_Dispatch | _Copy] = []
        if launches:
            self._bind(launches, pipelines)

    def _bind(self, launches: Sequence[Launch], pipelines: Sequence[Pipeline]) -> None:
        queue, shaders = self._queue, [pipeline.shader for pipeline in pipelines]
        spans = [dict(zip(x.kernel.buffers, x.buffers, strict=True)) for x in launches]
        pools = [_starts(spans[n][x].size for x in s.pooled) for n, s in enumerate(shaders)]
        for launch, starts in zip(launches, pools, strict=True):
            self._check(launch, starts[-1])
        pool = queue.buffer(size) if (size := max(starts[-1] for starts in pools)) else None
        texts = [
            shaders[n].describe(n, launch.grid, launch.scalars, pools[n][:-1])
            for n, launch in enumerate(launches)
        ]
        places = _starts(map(len, texts))
        uniforms = queue.buffer(places[-1], "UNIFORM|COPY_DST")
        joined = b"".join(text + bytes(-len(text) % ALIGNMENT) for text in texts)
        queue.write(Span(uniforms, 0, len(joined)), np.frombuffer(joined, np.uint8))
        for n, (shader, _, layout, compiled) in enumerate(pipelines):
            bound = [Span(uniforms, places[n], len(texts[n])), self._status]
            bound += [spans[n][buffer] for buffer in shader.bound]
            bound += [Span(pool, 0, pools[n][-1])] if shader.pooled else []
            entries = [{"binding": i, "resource": self._resource(x)} for i, x in enumerate(bound)]
            group = queue.device.create_bind_group(layout=layout, entries=entries)
            copies = {
                buffer: _Copy(spans[n][buffer], Span(pool, start, spans[n][buffer].size))
                for buffer, start in zip(shader.pooled, pools[n], strict=False)
            }
            self._commands += copies.values()
            self._commands.append(_Dispatch(compiled, group, self._extent(launches[n].grid)))
            changed = (copy for x, copy in copies.items() if x.access is not Access.READ)
            self._commands += [_Copy(target, source) for source, target in changed]

    def _check(self, launch: Launch, pooled: int) -> None:
        size, most = max([pooled, *(x.size for x in launch.buffers)]), self._queue.binding_bytes
        if size > most:
            raise ResourceError(
                f"kernel '{launch.kernel.name}' needs a buffer of {size:,} bytes, and this WebGPU "
                f"adapter binds at most {most:,}.\n"
                f"Fix: pass smaller inputs, or use another adapter or target."
            )
        if launch.grid > _MOST_WORKGROUPS:
            raise ResourceError(
                f"kernel '{launch.kernel.name}' needs {launch.grid:,} workgroups, and WebGPU runs "
                f"at most {_MOST_WORKGROUPS:,}.\nFix: pass smaller inputs."
            )

    def _resource(self, span: Span) -> dict[str, Any]:
        """A binding cannot be empty, so the room after the status stands in for one that is."""
        memory, offset, size = span if span.size else (self._status.memory, ALIGNMENT, 1)
        return {"buffer": memory, "offset": offset, "size": size + -size % _BINDING_STEP}

    def _extent(self, grid: int) -> tuple[int, int]:
        rows = -(-grid // self._queue.device.limits["max-compute-workgroups-per-dimension"])
        return -(-grid // rows), rows

    def __call__(self, uploads: Sequence[Array], downloads: Sequence[Array]) -> Failure | None:
        queue, status = self._queue, np.empty(STATUS.size, np.uint8)
        with queue.turn("run"):
            # If the wait is interrupted, the buffer is in no state to be used again.
            mapped, self._mapped = self._mapped, None
            mapped = mapped or queue.buffer(self._starts[-1], "MAP_READ|COPY_DST")
            for span, data in zip(self._uploads, uploads, strict=True):
                queue.write(span, data)
            queue.submit(self._encode(mapped))
            mapped.map_sync("READ_NOSYNC")  # plain READ makes a submission of its own
            contents = mapped.read_mapped(copy=False)
            for start, data in zip(self._starts, (status, *downloads), strict=False):
                data[...] = np.frombuffer(contents, np.uint8, data.size, start)
            mapped.unmap()
            self._mapped = mapped
        failed, _, number, check, found = STATUS.unpack(status.tobytes())
        if failed and check == CUT_SHORT:
            raise ResourceError(
                f"kernel '{self._names[number]}' loops more than {self._turns:,} times in one "
                f"lane, which is where this WebGPU driver stops.\n"
                f"Fix: pass smaller inputs, spread the loop over more lanes, or use a real GPU "
                f"or another target."
            )
        return Failure(number, check, found) if failed else None

    def _encode(self, mapped: Any) -> Any:
        """WebGPU cannot submit a command buffer twice."""
        encoder = self._queue.device.create_command_encoder()
        encoder.clear_buffer(self._status.memory)
        pairs = zip(self._downloads, self._starts, strict=False)
        last = [_Copy(span, Span(mapped, start, span.size)) for span, start in pairs]
        compute = None
        for command in (*self._commands, *last):
            if isinstance(command, _Dispatch):
                compute = compute or encoder.begin_compute_pass()
                compute.set_pipeline(command.pipeline)
                compute.set_bind_group(0, command.group)
                compute.dispatch_workgroups(*command.extent)
            elif size := command.source.size:
                if compute:
                    compute.end()
                compute, (source, target) = None, command
                encoder.copy_buffer_to_buffer(*source[:2], *target[:2], size + -size % WORD)
        return encoder


def _starts(sizes: Iterable[int]) -> list[int]:
    """Where each piece starts when they are laid end to end, and then where the last ends."""
    return [0, *itertools.accumulate(size + -size % ALIGNMENT for size in sizes)]
