"""The adapter as it is, and as if it were a lesser one."""

import pytest
from support.webgpu import need_adapter

from trivet.targets.webgpu import device as webgpu


@pytest.fixture
def device():
    return need_adapter()


@pytest.fixture
def pretend(device, monkeypatch):
    """Changes the dialect of the device that is opened from here on."""

    def change(**differences):
        other = webgpu.WebGpu(device.queue, device.dialect._replace(**differences))
        monkeypatch.setattr(webgpu, "opened", lambda: other)
        return other

    return change
