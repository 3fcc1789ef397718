"""Goes through a plan's steps for one call, and gathers its launches into batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import TensorType
from trivet.plan import steps
from trivet.plan.plan import Layout
from trivet.plan.steps import Storage
from trivet.runtime import failures
from trivet.runtime.arguments import Shapes
from trivet.runtime.host import steps as host_steps
from trivet.runtime.runner import Context, now, timed_out
from trivet.targets import reference
from trivet.targets.gpu.device import Batch, Code, Launch, Span
from trivet.targets.gpu.homes import Homes, as_bytes, sizes_of

_SIZE, _FLAG = TensorType(dtypes.i64, ()), TensorType(dtypes.boolean, ())
_Checks = Sequence[tuple[steps.IndexUse, int]]
"""A launch's index checks, each with the length of its axis."""


class Recording(NamedTuple):
    batch: Batch
    checks: Sequence[_Checks]
    given: Sequence[Array | int]
    """What it copies in: an array, or the position of one of the call's inputs."""
    results: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]

    def run(self, inputs: Sequence[Array], results: Sequence[Array], context: Context) -> None:
        if 0 < context.deadline < now():
            raise timed_out(context)
        uploads = [as_bytes(inputs[x] if isinstance(x, int) else x) for x in self.given]
        if (failure := self.batch(uploads, list(map(as_bytes, results)))) is not None:
            use, extent = self.checks[failure.launch][failure.check]
            raise failures.index_out_of_range(use.origin, use.source, failure.found, extent)


class Walk:
    def __init__(
        self,
        layout: Layout,
        homes: Homes,
        code: Code,
        shapes: Shapes,
        inputs: Sequence[Array],
        context: Context,
    ) -> None:
        self._layout, self._homes, self._code = layout, homes, code
        self._shapes, self._inputs, self._context = shapes, inputs, context
        self._sizes = sizes_of(layout, shapes)
        homes.begin(self._sizes)
        self._launches: list[tuple[Launch, _Checks]] = []
        self._uploads: list[tuple[Span, Array | int]] = [
            (homes.span(storage, inputs[n].nbytes), n)
            for n, storage in enumerate(layout.schedule.inputs)
        ]

    def to_end(self, once: bool) -> Recording:
        """The last batch, which brings the outputs back. Any before it have run."""
        schedule = self._layout.schedule
        self._steps(schedule.steps)
        return self._record(schedule.outputs, self._layout.module.output_types, once)

    def _size(self, size: Dim) -> int:
        return dims.evaluate(size, self._sizes)

    def _steps(self, sequence: Sequence[steps.Step]) -> None:
        for step in sequence:
            match step:
                case steps.Launch():
                    self._launch(step)
                case steps.Reserve(storage, size):
                    self._homes.reserve(storage, self._size(size))
                case steps.Check(guard) if not guard.holds(self._sizes):
                    self._fetch([], [])  # an index that failed earlier is the cause
                    raise reference.broken(self._layout.module, guard, self._sizes, self._shapes)
                case steps.ReadSize(symbol, storage):
                    self._sizes[symbol] = int(self._scalar(storage, _SIZE))
                case steps.SetSizes(values):
                    self._sizes |= {symbol: self._size(size) for symbol, size in values.items()}
                case steps.Swap(first, second):
                    self._homes.swap(first, second)
                case steps.Branch(flag, then, otherwise):
                    self._steps(then if self._scalar(flag, _FLAG) else otherwise)
                case steps.Repeat(flag, body):
                    while self._scalar(flag, _FLAG):
                        self._steps(body)
                case steps.HostCall():
                    self._host(step)

    def _launch(self, step: steps.Launch) -> None:
        kernel = step.lowering.kernel
        scalars = {symbol: self._size(step.lowering.size(symbol)) for symbol in kernel.scalars}
        if (grid := dims.evaluate(kernel.grid, scalars)) < 1:
            return
        spans = tuple(
            self._homes.span(storage, dims.evaluate(buffer.length, scalars) * buffer.dtype.size)
            for storage, buffer in zip(step.buffers, kernel.buffers, strict=True)
        )
        checks = [(use, self._size(use.extent)) for use in step.checks]
        self._launches.append((Launch(kernel, grid, spans, scalars), checks))

    def _host(self, step: steps.HostCall) -> None:
        node, objects = step.node, self._context.objects
        assert objects is not None
        operands = self._fetch(step.operands, [x.type for x in node.inputs])
        options = dict(node["options"])
        results = host_steps.call(node["function"], node.origin, objects, operands, options)
        for storage, y, result in zip(step.results, node.outputs, results, strict=True):
            array = np.empty(tuple(map(self._size, y.shape)), y.dtype.numpy)
            array[...] = result
            self._uploads.append((self._homes.span(storage, array.nbytes), array))

    def _scalar(self, storage: Storage, type: TensorType) -> Any:
        return self._fetch([storage], [type])[0].item()

    def _fetch(self, storages: Sequence[Storage], types: Sequence[TensorType]) -> list[Array]:
        recording = self._record(storages, types, once=True)
        arrays = [np.empty(*result) for result in recording.results]
        recording.run(self._inputs, arrays, self._context)
        return arrays

    def _record(
        self, storages: Sequence[Storage], types: Sequence[TensorType], once: bool
    ) -> Recording:
        """All that has gathered since the last batch, and then a copy of these to the host."""
        uploads, launches = self._uploads, self._launches
        self._uploads, self._launches = [], []
        pairs = zip(storages, types, strict=True)
        downloads = [self._homes.span(storage, self._size(x.nbytes)) for storage, x in pairs]
        return Recording(
            self._code.record([x for x, _ in uploads], [x for x, _ in launches], downloads, once),
            checks=[checks for _, checks in launches],
            given=[data for _, data in uploads],
            results=[(tuple(map(self._size, x.shape)), x.dtype.numpy) for x in types],
        )
