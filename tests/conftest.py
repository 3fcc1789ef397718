"""Keeps tests from the user's cache, and has Hypothesis draw the same examples but in a sweep."""

import os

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


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Turns the cache on, in a folder of this test's own that does not exist yet."""
    monkeypatch.setenv("TRIVET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TRIVET_ISA", raising=False)
    return tmp_path / "cache"
