"""The WebGPU device, and kernels that run on it alone."""

import os

import pytest

import trivet
from support import lanes
from trivet.targets import devices


def need_adapter():
    """Skips a test on a developer's machine that has none. CI must have one."""
    try:
        return devices.named("webgpu")
    except trivet.ResourceError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def launch(device, kernel, *arrays, scalars=None):
    """Gives what each buffer holds afterwards."""
    failure, results = lanes.launch(kernel, arrays, device, scalars)
    assert failure is None
    return results
