"""Starts an engine's process, and talks to it."""

from __future__ import annotations

import importlib.util
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet import Error, ResourceError, UnsupportedError
from trivet.api.dropin.replacement import without_shim
from trivet.api.source import Source
from trivet.cli.engines import worker

TURN = 0.1
"""In seconds."""


@dataclass(frozen=True)
class Job:
    path: str
    feeds: Mapping[str, Any]
    threads: int | None = None
    """None leaves it to each engine."""
    isa: str | None = None
    target: str = "cpu"
    memory_limit: int | None = None
    timeout: float | None = None
    rewrite: bool = True
    """Whether a peer may rewrite the graph, as it does by default."""
    level: str | None = None


class Engine:
    """One that has given its first answer."""

    start_s: float
    """From importing the engine to that answer."""
    outputs: list[Any]

    def __init__(self, name: str, process: subprocess.Popen[bytes], job: Job) -> None:
        self._name, self._process = name, process
        self.start_s, self.outputs = self._ask((name, SimpleNamespace(**vars(job))))

    def turn(self, seconds: float = TURN) -> NDArray[np.float64]:
        """Runs the job for that long, and gives the seconds that each call took."""
        return np.diff(np.asarray(self._ask(seconds), np.float64))

    def peak_mb(self) -> float | None:
        """The most memory that its process has held, in units of 2**20, if the system tells."""
        with suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text(errors="replace")
            if found := re.search(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE):
                return int(found[1]) / 1024
        return None

    def _ask(self, request: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ResourceError(
                f"the process that ran {self._name} ended with status {process.wait()}.\n"
                f"Fix: if memory ran out, use smaller inputs or fewer peers."
            ) from None
        if isinstance(answer, Error | str):
            raise ResourceError(answer) if isinstance(answer, str) else answer
        return answer


def is_installed(peer: str) -> bool:
    """Under `trivet exec` our own shim goes by the name of onnxruntime, and does not count."""
    if peer == "onnxruntime":
        return PathFinder.find_spec(peer, without_shim(sys.path)) is not None
    return importlib.util.find_spec(peer) is not None


def require(peer: str, model: Source) -> None:
    """Raises an error unless the peer is there to run such a model."""
    if model.is_tosa:
        raise UnsupportedError(
            f"{peer} cannot read TOSA, which {model.files.name} is.\nFix: leave out --against."
        )
    if not is_installed(peer):
        raise ResourceError(f"{peer} is not installed.\nFix: pip install {peer}")


@contextmanager
def started(name: str, job: Job, environment: Mapping[str, str] = {}) -> Iterator[Engine]:
    variables = {**os.environ, **environment}
    if path := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(without_shim(path.split(os.pathsep)))
    # In a group of its own, Ctrl-C does not reach it. If we are killed, its input ends.
    process = subprocess.Popen(
        [sys.executable, "-P", worker.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=variables,
        process_group=0,
    )
    with suppress(BrokenPipeError), process:
        try:
            yield Engine(name, process, job)
        finally:
            process.kill()
