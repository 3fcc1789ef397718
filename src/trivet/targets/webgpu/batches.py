"""Launches that are bound once, and then run as one submission as often as is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.kir.nodes import Access
from trivet.targets.gpu.device import ALIGNMENT, Failure, Launch, Span
from trivet.targets.webgpu.programs import Pipeline
from trivet.targets.webgpu.queue import Copy, Dispatch, Queue, starts
from trivet.targets.webgpu.wgsl import CUT_SHORT, STATUS

_MOST_WORKGROUPS = 2**31 - 1
_BINDING_STEP = 16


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
        self._own = [(self._status, np.zeros(STATUS.size, np.uint8))]
        """Uploads that are the same in each run."""
        self._commands: list[Dispatch | Copy] = []
        if launches:
            self._bind(launches, pipelines)

    def _bind(self, launches: Sequence[Launch], pipelines: Sequence[Pipeline]) -> None:
        queue, shaders = self._queue, [pipeline.shader for pipeline in pipelines]
        spans = [dict(zip(x.kernel.buffers, x.buffers, strict=True)) for x in launches]
        pools = [starts(spans[n][x].size for x in s.pooled) for n, s in enumerate(shaders)]
        for launch, offsets in zip(launches, pools, strict=True):
            self._check(launch, offsets[-1])
        pool = queue.buffer(size) if (size := max(offsets[-1] for offsets in pools)) else None
        texts = [
            shaders[n].describe(n, launch.grid, launch.scalars, pools[n][:-1])
            for n, launch in enumerate(launches)
        ]
        places = starts(map(len, texts))
        uniforms = queue.buffer(places[-1], "UNIFORM|COPY_DST")
        joined = b"".join(text + bytes(-len(text) % ALIGNMENT) for text in texts)
        self._own.append((Span(uniforms, 0, len(joined)), np.frombuffer(joined, np.uint8)))
        for n, (shader, _, layout, compiled) in enumerate(pipelines):
            bound = [Span(uniforms, places[n], len(texts[n])), self._status]
            bound += [spans[n][buffer] for buffer in shader.bound]
            bound += [Span(pool, 0, pools[n][-1])] if shader.pooled else []
            entries = [{"binding": i, "resource": self._resource(x)} for i, x in enumerate(bound)]
            group = queue.device.create_bind_group(layout=layout, entries=entries)
            copies = {
                buffer: Copy(spans[n][buffer], Span(pool, start, spans[n][buffer].size))
                for buffer, start in zip(shader.pooled, pools[n], strict=False)
            }
            self._commands += copies.values()
            self._commands.append(Dispatch(compiled, group, self._extent(launches[n].grid)))
            changed = (copy for x, copy in copies.items() if x.access is not Access.READ)
            self._commands += [Copy(target, source) for source, target in changed]

    def _check(self, launch: Launch, pooled: int) -> None:
        self._queue.check_binding(
            launch.kernel.name, max([pooled, *(x.size for x in launch.buffers)])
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
        status = np.empty(STATUS.size, np.uint8)
        sent = [*self._own, *zip(self._uploads, uploads, strict=True)]
        received = list(zip(self._downloads, (status, *downloads), strict=True))
        with self._queue.turn("run"):
            self._queue.run(sent, self._commands, received)
        failed, _, number, check, found = STATUS.unpack(status.tobytes())
        if failed and check == CUT_SHORT:
            raise ResourceError(
                f"kernel '{self._names[number]}' loops more than {self._turns:,} times in one "
                f"lane, which is where this WebGPU driver stops.\n"
                f"Fix: pass smaller inputs, spread the loop over more lanes, or use a real GPU "
                f"or another target."
            )
        return Failure(number, check, found) if failed else None
