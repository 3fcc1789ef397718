"""Starts an engine's process, and talks to it."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trivet import Error, ResourceError


@contextmanager
def started(engine: str) -> Iterator[Callable[[object], Any]]:
    """Gives a function from a request to its answer."""
    command = [sys.executable, "-P", "-m", "trivet.cli.engines.worker"]
    # In a group of its own, Ctrl-C does not reach it. If we are killed, its input ends.
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    )

    def ask(request: object) -> Any:
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ResourceError(
                f"the process that ran {engine} ended with status {process.wait()}.\n"
                f"Fix: if memory ran out, use smaller inputs or fewer peers."
            ) from None
        if isinstance(answer, Error):
            raise answer
        return answer

    with suppress(BrokenPipeError), process:
        try:
            yield ask
        finally:
            process.kill()
