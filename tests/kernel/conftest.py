import pytest
from support.webgpu import need_adapter

TARGETS = ["interpreter", "cpu", "webgpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(params=TARGETS)
def target(request):
    """Each target that is there."""
    if request.param == "webgpu":
        need_adapter()
    return request.param
