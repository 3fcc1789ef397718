"""A finished kernel, which remembers the line that made each of its statements."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trivet.errors import InputError
from trivet.ir import dims
from trivet.kernel.misuse import Place
from trivet.kir import checks, nodes, validator
from trivet.kir.faults import KernelError
from trivet.kir.limits import Limits
from trivet.kir.printer import format_kernel


class Parameter(NamedTuple):
    """A buffer that the caller gives, or gets back."""

    name: str
    access: str
    dtype: np.dtype[Any]
    length: int

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{self.length}]"


class Body:
    """What the rest of the package knows of a kernel, and users do not."""

    def __init__(self, ir: nodes.Kernel, places: Iterable[tuple[nodes.Statement, Place]]) -> None:
        self.ir = ir
        self._places = {id(statement): (statement, place) for statement, place in places}
        self.validate()

    def validate(self, limits: Limits | None = None) -> None:
        with self.blamed():
            validator.validate(self.ir, limits)

    @cached_property
    def checked(self) -> checks.Checked:
        """The form for machine code, in which an access that is not proved safe is tested."""
        return checks.checked(self.ir)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds to an error the lines that made its statements."""
        try:
            yield
        except KernelError as error:
            known = (self._places[id(x)][1] for x in error.statements if id(x) in self._places)
            lines = "".join(f"\n  at {place}{place.quoted()}" for place in dict.fromkeys(known))
            problem, mark, fix = str(error).partition("\nFix: ")
            error.args = (f"{problem}{lines}{mark}{fix}",)
            raise error.with_traceback(None) from None


class Kernel:
    """What `Builder.build` gives. `str(kernel)` is its text in the compiler's own form."""

    def __init__(self, body: Body) -> None:
        self._body = body

    @property
    def name(self) -> str:
        return self._body.ir.name

    @property
    def lanes(self) -> int:
        return self._body.ir.lanes

    @property
    def groups(self) -> int:
        return dims.evaluate(self._body.ir.grid, {})

    @cached_property
    def buffers(self) -> tuple[Parameter, ...]:
        """In the order that they were declared."""
        return tuple(
            Parameter(x.name, x.access.value, x.dtype.numpy, dims.evaluate(x.length, {}))
            for x in self._body.ir.buffers
        )

    def __str__(self) -> str:
        return format_kernel(self._body.ir)

    def __repr__(self) -> str:
        buffers = ", ".join(f"{x.access} {x}" for x in self.buffers)
        return f"<kernel.Kernel {self.name}({buffers}), {self.groups} x {self.lanes} lanes>"


def body_of(kernel: object) -> Body:
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{reprlib.repr(kernel)} is given as the kernel.\n"
            f"Fix: pass what Builder.build() or a function of kernel.library gives."
        )
    return kernel._body
