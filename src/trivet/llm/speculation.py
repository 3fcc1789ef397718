"""Guesses the next tokens, so that one step can check several.

A guess is kept only if it is the token that the request's sampler chooses in its place. So the
guesses change how many steps an answer takes, and nothing else.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from trivet.llm.network import Network
from trivet.llm.scheduler import Work

_MATCHES = 4, 3, 2
"""The lengths of the endings that lookup searches for, in this order."""


def look_up(shares: Sequence[Work]) -> None:
    """Guesses that a text goes on as it did the last time that it ended this way."""
    for work in shares:
        if not work.room:
            continue
        job = work.job
        new = job.tokens[len(job.spelled) :]
        job.spelled = text = job.spelled + "".join([chr(x % sys.maxunicode) for x in new])
        for length in _MATCHES:
            if (at := text.rfind(text[-length:], 0, -1)) >= 0:
                sequel = job.tokens[at + length : at + length + work.room]
                work.guesses = (sequel * work.room)[: work.room]  # a short one is a loop
                break


def draft(network: Network, vocabulary: int, shares: Sequence[Work]) -> None:
    """Guesses what a smaller model finds likeliest. Its cache has the model's page numbers."""
    drafts, last = [], network.vocabulary - 1
    for work in shares:
        job, end = work.job, work.start + len(work.tokens)
        start = min(job.drafted, work.start)
        tokens = [min(token, last) for token in job.tokens[start:end]]
        drafts.append((work, Work(job, start, tokens, rows=int(work.room > 0))))
        work.guesses = []
    while drafts:
        logits = network.run([own for _, own in drafts])
        for _, own in drafts:
            own.job.drafted = own.start + len(own.tokens)
        guessing = [work for work, own in drafts if own.rows]
        for work, guess in zip(guessing, logits[:, :vocabulary].argmax(1).tolist(), strict=False):
            work.guesses = [*work.guesses, guess]
        drafts = [
            (work, Work(work.job, work.job.drafted, [work.guesses[-1]], rows=1))
            for work in guessing
            if len(work.guesses) < work.room
        ]
