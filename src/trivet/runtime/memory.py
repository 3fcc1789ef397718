"""What a model tells of the memory that a call needs, and the errors for too much."""

from dataclasses import dataclass

from trivet.errors import ResourceError
from trivet.runtime.machine import machine_memory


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
    def shares(self) -> dict[str, int]:
        """What the total is made of, in words."""
        return {"weights": self.weights, "scratch": self.scratch, "outputs": self.outputs}

    @property
    def total(self) -> int:
        return self.weights + self.scratch + self.outputs


def check_memory(memory: Memory, limit: int | None) -> None:
    if memory.total > machine_memory():
        raise out_of_memory(memory.total)
    check_limit(memory, limit)


def check_limit(memory: Memory, limit: int | None) -> None:
    if limit is not None and memory.total > limit:
        raise ResourceError(
            f"this needs {memory.total:,} bytes ({memory.weights:,} of weights, {memory.scratch:,} "
            f"of scratch and {memory.outputs:,} of outputs), but memory_limit is {limit:,}.\n"
            f"Fix: raise the limit, or pass smaller inputs."
        )


def over_limit(size: int, limit: int) -> ResourceError:
    return ResourceError(
        f"a size that depends on this call's data needs {size:,} bytes, which would pass "
        f"memory_limit={limit:,}.\nFix: raise the limit, or pass less data."
    )


def out_of_memory(size: int) -> ResourceError:
    return ResourceError(
        f"this call needs {size:,} bytes or more at once, which this machine cannot give.\n"
        f"Fix: pass smaller inputs. Model.memory() tells what a shape needs."
    )
