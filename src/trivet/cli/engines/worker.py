"""One engine in a process of its own. Requests and answers are pickles on stdin and stdout."""

from __future__ import annotations

import itertools
import os
import pickle
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from trivet import Error, ResourceError
from trivet.cli.engines.openers import ENGINES, Infer

_TURN = 0.1
_NAP = 0.02
"""In seconds. Longer than a scheduler tick, at which other threads' CPU time is counted."""
_MOST_NAPS = 50


def _serve() -> None:
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # what an engine prints must not pass for an answer
        for answer in _answers():
            _wait_until_quiet()
            pickle.dump(answer, pipe)
            pipe.flush()


def _answers() -> Iterator[object]:
    """The start-up time with the outputs, then a latency for each request. An error ends them."""
    try:
        engine, job = pickle.load(sys.stdin.buffer)
        began = time.perf_counter()
        infer = ENGINES[engine](job)
        outputs = infer()
        yield time.perf_counter() - began, outputs
        while pickle.load(sys.stdin.buffer):
            yield _take_turn(infer)
    except EOFError:
        return
    except Error as error:
        yield error
    except Exception as error:  # each peer has classes of its own
        yield ResourceError(f"{type(error).__name__}: {' '.join(str(error).split())}")


def _take_turn(infer: Infer) -> float:
    infer()  # wakes the threads, and takes the caches back from the last engine
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + _TURN:
        infer()
        marks.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(marks))


def _wait_until_quiet() -> None:
    """Threads spin for a while after a call, and would take cores from the next engine."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - used < _NAP / 20:
            return


if __name__ == "__main__":
    _serve()
