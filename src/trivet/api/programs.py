"""Gets the public `Program` of a front end, and a front end back from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from trivet.api.compiler import Frontend, import_for, import_usual, signature_of
from trivet.api.origin import Origin
from trivet.api.variant import Arrays
from trivet.errors import InputError, ModelError
from trivet.ir.graph import Misfit, Module, NeedsCall
from trivet.ir.sizes import Sizes
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.compiling import compiling
from trivet.runtime.native import default_float_mode
from trivet.view.describing import describe
from trivet.view.program import Program


def program_of(frontend: Frontend) -> Program:
    """The program for the usual call, with its free axes."""
    with importing(frontend):
        try:
            module = import_usual(frontend)
        except Misfit as error:
            raise ModelError(str(error)) from None
        except NeedsCall as need:
            raise InputError(
                f"this model has no program until it is called: {need}.\n"
                f"Fix: give such a call, to model.program_for or to the command's -i."
            ) from None
        return describe(module, _Shown(frontend, module, usual=True))


def program_for(frontend: Frontend, shapes: Shapes, arrays: Arrays) -> Program:
    """The program for these very shapes, which have been checked. No axis is free."""
    fixed = {(name, axis): n for name, shape in shapes.items() for axis, n in enumerate(shape)}
    with importing(frontend):
        module = import_for(frontend, shapes, arrays, fixed)
        return describe(module, _Shown(frontend, module, usual=False))


def frontend_of(program: Program) -> Frontend:
    shown = program._origin
    if not isinstance(shown, _Shown):
        raise InputError(
            "a nested program cannot be loaded by itself.\nFix: load the outermost program."
        )
    # The cache knows a model's file, and may well have its code.
    return shown.frontend if isinstance(shown.frontend, Origin) else shown


@contextmanager
def importing(frontend: Frontend) -> Iterator[None]:
    if not isinstance(frontend, Origin):  # the user's own code may wait for other threads
        with default_float_mode():
            yield
        return
    with compiling(), default_float_mode():
        try:
            yield
            frontend.confirm()
        finally:
            frontend.release()


class _Shown:
    """A front end, and the module that a program shows of it, which need not be built again."""

    def __init__(self, frontend: Frontend, module: Module, usual: bool) -> None:
        self.frontend, self._module, self._usual = frontend, module, usual

    def __call__(self, sizes: Sizes) -> Module:
        return self._module if self._usual and sizes.is_usual else self.frontend(sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._usual:
            return _shown_again, (self.frontend, None, {})
        shapes = {p.name: p.type.shape for p in self._module.parameters}
        return _shown_again, (self.frontend, shapes, self._module.pinned)

    def program_for(self, shapes: Mapping[str, Any]) -> Program:
        signature = signature_of(self._module)
        given = {name: n for name, n in shapes.items() if name not in signature.variable_shapes}
        specs = signature.inputs + signature.defaults
        arguments.check_names(specs, given)
        arguments.check_shapes(specs, given)
        ordered = {spec.name: given[spec.name] for spec in specs if spec.name in given}
        return program_for(self.frontend, ordered | signature.variable_shapes, self._module.pinned)


def _shown_again(frontend: Frontend, shapes: Shapes | None, arrays: Arrays) -> object:
    program = program_of(frontend) if shapes is None else program_for(frontend, shapes, arrays)
    return program._origin
