"""What a fleet needs of a replica, and what makes it refuse one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import trivet
from trivet.errors import ModelError, ResourceError
from trivet.serve.cluster.worker import Identity, Order, Report


class Replica(Protocol):
    """A `Worker` somewhere. Every call ends in bounded time, and raises only if it is lost."""

    @property
    def name(self) -> str: ...

    def identity(self) -> Identity:
        """Waits until it has loaded the model."""

    def send(self, orders: Sequence[Order]) -> None: ...

    def collect(self) -> Report: ...

    def stop(self) -> None:
        """Has the other calls raise soon. It never raises, and may be called again."""


def check(replica: Replica, its: Identity, model: Identity, spelling: str) -> None:
    """Raises unless it can go on with any answer of `model`'s. `spelling` is the server's own."""
    for what, found, wanted, whose in (
        ("version of trivet", its.version, trivet.__version__, "the server's"),
        ("fingerprint", its.fingerprint, model.fingerprint, "another replica's"),
        ("hash of the tokenizer", its.spelling, spelling, "the server's"),
        ("context", its.budget.context, model.budget.context, "another replica's"),
    ):
        if found != wanted:
            raise ModelError(
                f"{replica.name} is refused: its {what} is {found}, but {whose} is {wanted}.\n"
                f"Fix: put the same trivet and the same model files on every node."
            )
    if its.budget.capacity < model.budget.capacity:
        raise ResourceError(
            f"{replica.name} is refused: its KV cache holds {its.budget.capacity:,} tokens, "
            f"but a request may have {model.budget.capacity:,}.\nFix: lower the context."
        )
