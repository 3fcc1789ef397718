"""Chooses an adapter, opens it, and finds out by trial how its driver computes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from trivet.errors import ResourceError
from trivet.targets.webgpu.dialect import Dialect

_BACKENDS = ("Vulkan", "Metal", "D3D12")
_KINDS = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_OTHER_KIND = 2
_CHOICE = "WGPUPY_WGPU_ADAPTER_NAME"
"""wgpu's own way to name an adapter."""
_DOUBLES = {"shader-f64", "shader-int64"}
_MESA_LANES = 16
"""The most that its software driver runs in step."""

_TURNS, _SAMPLES = 100_000, 64
_TRIAL = """
@group(0) @binding(0) var<storage, read_write> rows: array<vec4<f32>>;
@compute @workgroup_size(1) fn main(@builtin(workgroup_id) place: vec3<u32>) {
  let x = rows[place.x];
  var turns = 0.0;
  if place.x == 0u { while turns < x.w { turns += 1.0; } }
  rows[place.x] = vec4(fma(x.x, x.y, x.z), x.x / x.y, sqrt(x.x), turns);
}"""


def open_best() -> Any:
    """A `wgpu` device with all that its adapter allows. A real GPU comes before a software one."""
    try:
        import wgpu
        from wgpu.backends.wgpu_native import extras
    except (ImportError, OSError, RuntimeError) as error:
        raise ResourceError(
            f"the webgpu target needs the wgpu package ({error}).\n"
            f"Fix: pip install 'trivet[webgpu]'"
        ) from None
    with contextlib.suppress(RuntimeError):  # the program has started wgpu already
        extras.set_instance_extras(backends=["Primary"])
    with _quiet_display():
        found = [
            x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] in _BACKENDS
        ]
    if not found:
        raise ResourceError(
            "there is no WebGPU adapter: no Vulkan, Metal or DirectX 12 driver was found.\n"
            "Fix: install the GPU's driver, or Debian's mesa-vulkan-drivers for one in software."
        )
    if not (named := [x for x in found if os.environ.get(_CHOICE, "") in x.summary]):
        raise ResourceError(
            f"no WebGPU adapter is named {os.environ[_CHOICE]!r}.\n"
            f"Fix: unset {_CHOICE}, or set it to part of one of {[x.summary for x in found]}."
        )
    adapter = min(named, key=lambda x: _KINDS.get(x.info["adapter_type"], _OTHER_KIND))
    with guarded(f"open {adapter.summary}"):
        features = sorted(_DOUBLES) if adapter.features >= _DOUBLES else []
        return adapter.request_device_sync(required_features=features)


def dialect_of(device: Any) -> Dialect:
    a, b = np.random.default_rng(0).uniform(1, 2, (2, _SAMPLES)).astype(np.float32)
    rows = np.stack([a, b, -(a * b), np.full_like(a, _TURNS)], axis=1)
    with guarded("run a shader"):
        buffer = device.create_buffer_with_data(data=rows, usage="STORAGE|COPY_SRC")
        stage = {"module": device.create_shader_module(code=_TRIAL), "entry_point": "main"}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        entries = [{"binding": 0, "resource": {"buffer": buffer}}]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(_SAMPLES)
        compute.end()
        device.queue.submit([encoder.finish()])
        results = np.frombuffer(device.queue.read_buffer(buffer), np.float32)
    errors, quotients, roots, turns = results.reshape(rows.shape).T
    return Dialect(
        bindings=device.limits["max-storage-buffers-per-shader-stage"],
        doubles=device.features >= _DOUBLES,
        fuses=np.array_equal(errors, a.astype(np.float64) * b - a * b),
        divides=np.array_equal(quotients, a / b) and np.array_equal(roots, np.sqrt(a)),
        iterations=None if turns[0] == _TURNS else int(turns[0]),
        padding=_MESA_LANES if "llvmpipe" in device.adapter.summary else 1,
    )


@contextlib.contextmanager
def guarded(action: str) -> Iterator[None]:
    """Gives what the driver reports as a `ResourceError`."""
    import wgpu

    try:
        yield
    except (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError, MemoryError) as error:
        reason = " ".join(str(error).split())
        raise ResourceError(
            f"the WebGPU device could not {action}: {reason}\n"
            f"Fix: pass smaller inputs or free some of its memory. If it was lost, start the "
            f"program again."
        ) from None


@contextlib.contextmanager
def _quiet_display() -> Iterator[None]:
    """Mesa looks for Wayland's socket, and complains on stderr if it is not told where."""
    if "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    os.environ["XDG_RUNTIME_DIR"] = os.devnull
    try:
        yield
    finally:
        del os.environ["XDG_RUNTIME_DIR"]
