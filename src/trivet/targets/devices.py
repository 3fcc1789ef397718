"""The devices by name. Each is imported and opened when it is first wanted."""

from __future__ import annotations

import importlib

from trivet.targets.gpu.device import Device

_MODULES = {
    "cpu": "cpu.device",
    "cuda": "cuda.device",
    "webgpu": "webgpu.device",
    "interpreter": "gpu.interpreter",
}


def named(target: str) -> Device:
    """Raises `ResourceError` if there is none, or if the package that drives it is missing."""
    device: Device = importlib.import_module(f"trivet.targets.{_MODULES[target]}").opened()
    return device
