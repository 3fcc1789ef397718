"""What an operator may need to know of the import that it is part of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from trivet import ops
from trivet.frontends.onnx.values import Strings
from trivet.ir.graph import Value

_current: ContextVar[Context] = ContextVar("context")


@dataclass
class Context:
    texts: dict[str, int] = field(default_factory=dict)
    """The number of each string that the graph mentions."""
    turns: list[Value] = field(default_factory=list)
    """The i64 turn of each loop around the node, outermost first."""
    seed: Value | None = None
    """A u64 that the caller gives, for every random operator to draw by."""
    opset: int = 0
    """Of the node's own domain."""
    place: tuple[int, ...] = ()
    """The node's position in its graph, after that of each node around it. It is unique."""

    def strings(self, texts: Iterable[str], shape: Sequence[int] | None = None) -> Strings:
        """A constant tensor of strings, which is a vector unless it is given a shape."""
        numbers = [self.texts.setdefault(text, len(self.texts)) for text in texts]
        return Strings(
            ops.constant(np.array(numbers, np.int64).reshape(-1 if shape is None else shape))
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def in_loop(self, turn: Value) -> Iterator[None]:
        self.turns.append(turn)
        try:
            yield
        finally:
            self.turns.pop()


def context() -> Context:
    return _current.get()
