"""Keeps tests from the user's cache, and makes Hypothesis draw the same examples in every run.

A sweep draws others. `TRIVET_TEST_CACHE` names a cache for all tests, which is otherwise off.
"""

import os

import pytest
from hypothesis import settings
from support import sweep

os.environ["TRIVET_CACHE"] = os.environ.get("TRIVET_TEST_CACHE", "off")
os.environ.pop("TRIVET_CACHE_SIZE", None)

settings.register_profile(
    "trivet",
    max_examples=100 * sweep.ROUNDS,
    derandomize=not sweep.SEED,
    database=None,
    deadline=None,
)
settings.load_profile("trivet")


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Turns the cache on, in a folder of this test's own that does not exist yet."""
    monkeypatch.setenv("TRIVET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRIVET_ISA", raising=False)
    return tmp_path / "cache"
