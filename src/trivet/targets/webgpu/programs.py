"""Compiles a kernel for an adapter, and again for a launch that its first shader cannot serve."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from trivet.ir.dims import Symbol
from trivet.kir.nodes import Kernel
from trivet.targets.webgpu import wgsl
from trivet.targets.webgpu.adapters import guarded
from trivet.targets.webgpu.dialect import Dialect
from trivet.targets.webgpu.ranges import Ranges, sources_of, unrolling

_SPARE_TURNS = 64
"""For the driver's own loops, and for the one that finds out whether any was cut short."""
_MOST_REMEMBERED = 256


class Pipeline(NamedTuple):
    shader: wgsl.Shader
    unrolling: int
    layout: Any
    compiled: Any


class Program:
    def __init__(self, kernel: Kernel, device: Any, dialect: Dialect) -> None:
        self._kernel, self._device, self._dialect = kernel, device, dialect
        self._sources = sources_of(kernel)
        self._pipelines: list[Pipeline] = []
        self._chosen: dict[tuple[int, ...], Pipeline] = {}
        self.pipeline(wgsl.least_scalars(kernel))

    def pipeline(self, scalars: Mapping[Symbol, int]) -> Pipeline:
        key = tuple(scalars[symbol] for symbol in self._kernel.scalars)
        if key not in self._chosen:
            if len(self._chosen) == _MOST_REMEMBERED:
                self._chosen.clear()
            self._chosen[key] = self._choose(Ranges(self._sources, scalars))
        return self._chosen[key]

    def _choose(self, ranges: Ranges) -> Pipeline:
        turns = self._dialect.iterations
        factor = 1 if turns is None else unrolling(self._kernel.body, ranges, turns - _SPARE_TURNS)
        for known in self._pipelines:
            if known.unrolling >= factor and all(map(ranges.fits, known.shader.assumed)):
                return known
        shader = wgsl.write(self._kernel, self._dialect, ranges, factor)
        self._pipelines.append(Pipeline(shader, factor, *self._compile(shader)))
        return self._pipelines[-1]

    def _compile(self, shader: wgsl.Shader) -> tuple[Any, Any]:
        device = self._device
        kinds = ["uniform", *["storage"] * (1 + len(shader.bound) + bool(shader.pooled))]
        entries = [
            {"binding": n, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for n, kind in enumerate(kinds)
        ]
        with guarded(f"compile kernel '{self._kernel.name}'"):
            layout = device.create_bind_group_layout(entries=entries)
            stage = {"module": device.create_shader_module(code=shader.text), "entry_point": "main"}
            layouts = device.create_pipeline_layout(bind_group_layouts=[layout])
            return layout, device.create_compute_pipeline(layout=layouts, compute=stage)
