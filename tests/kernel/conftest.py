import pytest

import trivet
from trivet.targets import devices

TARGETS = ["interpreter", "cpu", "webgpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(params=TARGETS)
def target(request):
    """Each target that is there."""
    if request.param == "webgpu":
        try:
            devices.named("webgpu")
        except trivet.ResourceError as error:
            pytest.skip(str(error))
    return request.param
