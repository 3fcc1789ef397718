"""Tiny language models that compile once for all the tests of a process."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import trivet
from support.chatbots import write_chatbot

CONTEXT, VOCABULARY = 256, 272


@cache
def _home():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def chatbot(seed=0):
    return write_chatbot(_home() / f"chatbot{seed}", seed=seed)


def shared_cache():
    return mock.patch.dict(os.environ, TRIVET_CACHE=str(_home() / "cache"))


def tiny_llm(source=None, **options):
    with shared_cache():
        return trivet.LLM(source or chatbot(), **{"threads": 1} | options)


def prompts(count, longest=70, seed=0):
    """Of many lengths. Some start alike, and some repeat themselves."""
    rng = np.random.default_rng(seed)
    start = rng.integers(3, VOCABULARY, 37).tolist()
    drawn = [rng.integers(3, VOCABULARY, rng.integers(1, longest)).tolist() for _ in range(count)]
    return [[x, start + x[:20], (x[:5] * 8)][n % 3] for n, x in enumerate(drawn)]


def assert_idle(llm):
    stats = llm.stats()
    assert (stats.pages_used, stats.running, stats.queued) == (0, 0, 0)
