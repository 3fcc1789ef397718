"""Hands the text of a module to LLVM."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding


@contextmanager
def parsed(text: str) -> Iterator[Any]:
    # The global context would keep every constant and type that it has ever seen.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.verify()
        yield module


@cache
def initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
