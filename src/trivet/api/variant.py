"""A variant: a model as compiled for the calls that pass one set of guards."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from trivet.runtime.runner import Call, Context, Runner

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.api.settings import Settings
    from trivet.runtime.arguments import Shapes
    from trivet.runtime.executable import Executable, Interface
    from trivet.runtime.memory import Memory
    from trivet.runtime.report import Plan

Arrays: TypeAlias = "Mapping[str, NDArray[Any]]"


class Engine(Protocol):
    @property
    def constants(self) -> Sequence[NDArray[Any]]:
        """Packed weights, which other variants of the model may share."""

    def prepare(self, shapes: Shapes) -> Call | None:
        """None for shapes that need another variant. Raises `InputError` for invalid ones."""

    def memory(self, call: Call) -> Memory:
        """What a call needs, with an upper bound for sizes that depend on data if there is one."""

    def measure(self, call: Call, inputs: Sequence[NDArray[Any]]) -> Memory:
        """The same for these very inputs, which it may run."""

    def run(
        self, call: Call, inputs: Sequence[NDArray[Any]], context: Context = ...
    ) -> list[NDArray[Any]]: ...


class Compiled:
    """What the compiler or the cache gives. A model that needs a call first has no code."""

    def __init__(
        self,
        interface: Interface,
        plan: Plan | Callable[[], Plan],
        executable: Executable | None = None,
        interpreter: Engine | None = None,
    ) -> None:
        self.interface, self._plan = interface, plan
        self.executable, self.interpreter = executable, interpreter

    @cached_property
    def plan(self) -> Plan:
        return self._plan() if callable(self._plan) else self._plan


class Variant:
    """Compiled code, loaded."""

    def __init__(self, compiled: Compiled, settings: Settings) -> None:
        self._compiled, interface = compiled, compiled.interface
        self.signature, self.pinned = interface.signature, interface.pinned
        self.texts, self.packing, self.holds = interface.texts, interface.packing, interface.holds
        self.advisories = interface.advisories
        self.engine: Engine
        if compiled.executable is not None:
            self.engine = Runner(compiled.executable, settings.threads, settings.memory_limit)
        else:
            assert compiled.interpreter is not None
            self.engine = compiled.interpreter

    @property
    def plan(self) -> Plan:
        return self._compiled.plan

    def prepare(self, shapes: Shapes, arrays: Arrays) -> Call | None:
        takes = self._compiled.interface.takes(shapes, arrays)
        return self.engine.prepare(shapes) if takes else None
