"""`kernel.Provider`: a user's kernels, offered for an op of a model."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from trivet.errors import InputError
from trivet.frontends.trace.extension import Extension
from trivet.ir.graph import CONTRACTS, Role
from trivet.kernel.built import Kernel
from trivet.runtime.executable import TensorSpec
from trivet.view.vocabulary import ENTRIES

_CONTROL = {name for name, op in CONTRACTS.items() if op.role is Role.CONTROL}
_OPS = sorted({entry.op for name, entry in ENTRIES.items() if name not in _CONTROL})


class Call(NamedTuple):
    """One use of an op, with every size known."""

    op: str
    attributes: Mapping[str, Any]
    """Those that the model's `program` shows, but for nested programs."""
    inputs: tuple[TensorSpec, ...]
    output: TensorSpec
    target: str


@dataclass(frozen=True, eq=False)
class Provider:
    """Give it to `trivet.load` or `trivet.jit`, in `providers`.

    Args:
        name: What plans call it.
        op: The name of an op of a `Program`, or an `Extension` with one result.
        build: `build(call)` gives a kernel for a `Call`, or a string that says why it will not.
            The kernel reads a buffer for each operand in order, and writes one for the result.
            All are row-major.
    """

    name: str
    op: str | Extension
    build: Callable[[Call], Kernel | str]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not self.name.isprintable():
            raise InputError(
                f"a provider's name is {reprlib.repr(self.name)}.\nFix: pass printable text first."
            )
        if not isinstance(self.op, Extension) and not (
            isinstance(self.op, str) and self.op in _OPS
        ):
            close = difflib.get_close_matches(str(self.op), _OPS, n=1, cutoff=0.4)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"provider {self.name!r} is for {reprlib.repr(self.op)}, which is no op that a "
                f"kernel can compute.\n"
                f"Fix: name one that print(model.program) shows, or pass an Extension.{hint}"
            )
        if not callable(self.build):
            raise InputError(
                f"the build of provider {self.name!r} is {reprlib.repr(self.build)}.\n"
                f"Fix: pass a function from a kernel.Call to a kernel, as in lambda call: k."
            )
