"""`trivet.jit` and `trivet.trace`."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from trivet.api.programs import program_of
from trivet.api.settings import Settings, settings
from trivet.api.tracing import reuse
from trivet.api.tracing.calls import (
    Parameters,
    Place,
    Static,
    gather,
    gathered,
    several,
    unfit,
    unmarked,
)
from trivet.api.tracing.compiled import Compiled, Run, finisher, keep, record
from trivet.frontends.trace import trees
from trivet.frontends.trace.operands import traced
from trivet.frontends.trace.places import checked, invalid, located, untraceable
from trivet.frontends.trace.recording import Recording, Traceable
from trivet.ir.builder import innermost
from trivet.ir.dtypes import Array
from trivet.runtime.compiling import compiling
from trivet.runtime.report import Plan
from trivet.view.program import Program

_MOST_COMPILED = 64
_MOST_CALLS = 1024

if TYPE_CHECKING:
    from trivet.kernel import Provider


@dataclass(frozen=True)
class Options:
    parameters: Parameters = field(default_factory=Parameters)
    choices: tuple[Any, ...] = ("cpu", None, None, None)
    """The arguments for `settings`."""
    kept: bool = False
    """Whether one trace serves later calls, with all that it read from its surroundings."""
    writes: bool = False
    """Whether what it assigns to an argument reaches the caller's array."""

    @property
    def settings(self) -> Settings:
        return settings(*self.choices)


class Function:
    """A function that runs as machine code. `trivet.jit` and the transforms make them."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._marks = bool(options.parameters.static) or not options.kept
        self._calls: dict[Hashable, tuple[Run, Callable[..., Any], Sequence[int]]] = {}
        self._compiled: dict[Hashable, Compiled] = {}
        self._derived: dict[Hashable, Function] = {}
        self._dropped = 0
        """The compilations of code that it does not hold."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if innermost() is not None:
            return self._inline(args, kwargs)
        if self._marks:
            args, kwargs = self._marked(args, kwargs)
        key: list[Hashable] = []
        arrays: list[Array] = []
        try:
            gather((args, kwargs) if kwargs else args, key, arrays)
            known = self._calls.get(found := (not kwargs, *key))
        except (TypeError, OverflowError, RecursionError) as error:
            raise unfit(error) from None
        if known is None:
            if not self._options.kept:
                return self._once(args, kwargs, arrays)
            compiled = self._code_for(args, kwargs, arrays)
            known = compiled.runner(arrays), finisher(compiled.tree), compiled.changed
            keep(self._calls, found, known, _MOST_CALLS)
        run, finish, changed = known
        if not changed:
            return finish(run(arrays))
        targets = _writable(trees.flatten((args, kwargs))[0], changed)
        outputs = run(arrays)
        for target, output in zip(targets, outputs[-len(changed) :], strict=True):
            target[...] = output
        return finish(outputs)

    @property
    def compilations(self) -> int:
        """How many times it has generated code."""
        return self._dropped + sum(x.variants.compilations for x in list(self._compiled.values()))

    def explain(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan for such a call, with the memory that it needs. It runs nothing."""
        args, kwargs = self._marked(args, kwargs)
        arrays = gathered((args, kwargs))
        if self._options.kept:
            return self._code_for(args, kwargs, arrays).explain(arrays)
        traceable = self._options.parameters.traceable(self._function, args, kwargs, lifts=True)
        compiled, more, _ = reuse.code_for(traceable, record(traceable), self._options.settings)
        return compiled.explain([*arrays, *more])

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Function, (self._function, self._options))

    def __repr__(self) -> str:
        return f"<trivet.Function {getattr(self, '__qualname__', self._function)}>"

    def _code_for(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], arrays: Sequence[Array]
    ) -> Compiled:
        options = self._options
        traceable = options.parameters.traceable(
            self._function, args, kwargs, keeps_changes=options.writes
        )
        skeleton: list[Hashable] = []
        leaves, tree = trees.flatten((args, kwargs))
        gather([trees.rebuild(tree, [None] * len(leaves))], skeleton, [])
        key = (*skeleton, *traceable.specs, traceable.weak)
        if (compiled := self._compiled.get(key)) is None:
            recording = record(traceable, arrays)
            with compiling():
                if (compiled := self._compiled.get(key)) is None:
                    compiled = Compiled(traceable, recording, options.settings)
                    if dropped := keep(self._compiled, key, compiled, _MOST_COMPILED):
                        self._dropped += dropped.variants.compilations
                        self._calls.clear()
        return compiled

    def _once(self, args: Sequence[Any], kwargs: Mapping[str, Any], arrays: list[Array]) -> Any:
        """Traces it anew. What it reads around it is input, so that new values compile nothing."""
        traceable = self._options.parameters.traceable(self._function, args, kwargs, lifts=True)
        result, count = run_once(traceable, record(traceable), arrays, self._options.settings)
        self._dropped += count
        return result

    def _marked(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
        """A function that is traced at every call may as well see its ints and bools."""
        args, kwargs = self._options.parameters.marked(args, kwargs)
        if self._options.kept:
            return args, kwargs
        return tuple(map(_counted, args)), {name: _counted(x) for name, x in kwargs.items()}

    @located
    def _inline(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Inside another trace, it adds its nodes to that."""
        leaves, tree = trees.flatten(self._options.parameters.marked(args, kwargs))
        given = [traced(x) if isinstance(x, np.ndarray) else x for x in leaves]
        plain = [(y, y.parts) for x, y in zip(leaves, given, strict=True) if x is not y]
        args, kwargs = trees.rebuild(tree, given)
        result = self._function(*map(unmarked, args), **{k: unmarked(x) for k, x in kwargs.items()})
        if self._options.writes and any(x.parts is not before for x, before in plain):
            raise untraceable(
                "a compiled function assigns to a plain array, inside another that is being traced",
                "make that array with like=x, as in np.zeros(3, like=x).",
            )
        return result


def run_once(
    traceable: Traceable, recording: Recording, arrays: Sequence[Array], chosen: Settings
) -> tuple[Any, int]:
    """The result, and how many times code was generated for it."""
    compiled, more, fresh = reuse.code_for(traceable, recording, chosen)
    outputs = compiled.runner(arrays := [*arrays, *more])(arrays)
    return finisher(recording.tree)(outputs), compiled.variants.compilations if fresh else 0


def _counted(argument: Any) -> Any:
    return Static(argument) if type(argument) in (int, bool) else argument


def _writable(leaves: Sequence[Any], changed: Sequence[int]) -> list[Array]:
    for n in changed:
        if not isinstance(target := leaves[n], np.ndarray) or not target.flags.writeable:
            raise invalid("the function assigns to an argument that is read-only", "pass a copy.")
        others = (x for m, x in enumerate(leaves) if m != n and isinstance(x, np.ndarray))
        if any(np.shares_memory(target, other) for other in others):
            raise invalid(
                "the function assigns to an argument that shares memory with another",
                "pass a copy for one of them.",
            )
    return [leaves[n] for n in changed]


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    free_axes: Mapping[Place, int | Iterable[int]] | None = None,
    threads: int | None = None,
    target: str = "cpu",
    isa: str | None = None,
    memory_limit: int | None = None,
    providers: Sequence[Provider] = (),
) -> Any:
    """Compiles a function of NumPy arrays, once for each set of shapes and dtypes.

    The function runs once on traced arrays, so all else that it reads is then fixed.

    Args:
        static_argnums: Arguments that are compiled in, so that Python may branch on them.
        static_argnames: The same, by name.
        free_axes: For an argument's name or position, the axes that may take any size without a
            new compile.
        threads, target, isa, memory_limit, providers: As for `trivet.load`.
    """
    own = settings(target, isa, threads, memory_limit, providers=providers).providers
    choices = target, isa, threads, memory_limit, True, own

    def compiled(function: Callable[..., Any]) -> Function:
        static = (*several(static_argnums), *several(static_argnames))
        parameters = Parameters.of(checked(function), static, free_axes)
        if isinstance(function, Function):
            inner = function._options.parameters
            parameters = replace(parameters, static=parameters.static | inner.static)
        return Function(function, Options(parameters, choices, kept=True, writes=True))

    return compiled if function is None else compiled(function)


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """The program that a function is for such arguments. Any array may be given as a `TensorSpec`.

    An axis of a spec that is a string is free, and those with one name are equal.
    """
    parameters = options_of(function).parameters
    return program_of(parameters.traceable(function, *parameters.marked(args, kwargs)))


def options_of(function: Callable[..., Any]) -> Options:
    if isinstance(function, Function):
        return function._options
    return Options(Parameters.of(checked(function)))
