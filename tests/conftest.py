"""Keeps tests from the user's cache, and has Hypothesis draw the same examples but in a sweep."""

import os
from functools import cache

import pytest
from hypothesis import settings
from support import sweep

os.environ["TRIVET_CACHE"] = "off"
os.environ.pop("TRIVET_CACHE_SIZE", None)

settings.register_profile(
    "trivet",
    max_examples=100 * sweep.ROUNDS,
    derandomize=not sweep.SEED,
    database=None,
    deadline=None,
)
settings.load_profile("trivet")


def pytest_addoption(parser):
    parser.addoption("--need-gpu", action="store_true", help="fail `cuda` tests that have no GPU")


def pytest_runtest_setup(item):
    may_skip = item.get_closest_marker("cuda") and not item.config.getoption("--need-gpu")
    if may_skip and (lack := _lack_of_a_gpu()):
        pytest.skip(lack)


@cache
def _lack_of_a_gpu():
    from trivet import ResourceError
    from trivet.targets import devices

    try:
        devices.named("cuda")
    except ResourceError as error:
        return str(error).splitlines()[0]
    return None


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Turns the cache on, in a folder of this test's own that does not exist yet."""
    monkeypatch.setenv("TRIVET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRIVET_ISA", raising=False)
    return tmp_path / "cache"
