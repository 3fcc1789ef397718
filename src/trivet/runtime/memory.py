"""What a model tells of the memory that a call needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Memory:
    """The bytes that a call needs."""

    weights: int
    scratch: int
    outputs: int
    exact: bool
    at_most: bool = False
    """Whether figures that are not exact are an upper bound. Otherwise they are a lower one."""

    @property
    def total(self) -> int:
        return self.weights + self.scratch + self.outputs
