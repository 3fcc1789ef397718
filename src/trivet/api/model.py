"""`trivet.Model`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from trivet.api.settings import Settings
from trivet.api.variant import Variant
from trivet.api.variants import Variants
from trivet.errors import Error, InputError, TraceError, warn_of
from trivet.runtime import arguments, boundary
from trivet.runtime.executable import TensorSpec
from trivet.runtime.machine import machine_memory
from trivet.runtime.memory import Memory
from trivet.runtime.runner import NO_CONTEXT, Call, Context, now

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.runtime.report import Plan
    from trivet.view.program import Program

_FOREVER = 1e9


class Model:
    """A compiled model, made by `trivet.load`. Many threads may use one at the same time."""

    def __init__(self, frontend: Frontend, settings: Settings) -> None:
        self._frontend, self._settings = frontend, settings
        self._variants = Variants(frontend, settings)
        self._signature = signature = self._variants.signature
        self._specs = {spec.name: spec for spec in signature.inputs + signature.defaults}
        self._usual_names = {spec.name for spec in signature.inputs}
        self._output_names = [spec.name for spec in signature.outputs]
        plain = not signature.states and all(spec.is_numeric for spec in signature.inputs)
        self._dtypes = {spec.name: spec.dtype for spec in signature.inputs} if plain else None
        self._variables = None
        if signature.variables:
            from trivet.api.variables import Variables

            self._variables = Variables(signature, settings.memory_limit)
            self._dtypes = None
        if (usual := self._variants.usual) is not None and usual.advisories:
            warn_of(usual.advisories)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._frontend, self._settings), self.variables or None

    def __setstate__(self, variables: Mapping[str, Any]) -> None:
        assert self._variables is not None
        self._variables.restore(variables)

    @property
    def variables(self) -> dict[str, Any]:
        """Copies of what the model keeps from one run to the next, by name."""
        return {} if self._variables is None else self._variables.copies()

    def reset(self) -> None:
        """Gives each variable its initial value again."""
        if self._variables is not None:
            self._variables.reset()

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._signature.inputs)

    @property
    def defaults(self) -> list[TensorSpec]:
        """The weights that a call may replace, by passing them as inputs."""
        return list(self._signature.defaults)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._signature.outputs)

    @property
    def fingerprint(self) -> str:
        """A hash of the graph, the weights and the numerics. Equal ones give equal bits.

        So a model with an extension that runs in Python gets a new one at each load.
        """
        return self._variants.fingerprint

    @property
    def compilations(self) -> int:
        """How many times this model has generated code."""
        return self._variants.compilations

    @property
    def program(self) -> Program:
        """The model as read-only instructions, for other back ends. It keeps its free axes."""
        return self._program

    @cached_property
    def _program(self) -> Program:
        from trivet.api.programs import program_of

        return program_of(self._frontend)

    def program_for(self, feeds: Mapping[str, Any]) -> Program:
        """The program for one call, given its inputs or their shapes. No axis is free in it."""
        from trivet.api.programs import program_for

        shapes, arrays = self._outlined(feeds)
        arguments.check_shapes(list(self._specs.values()), shapes)
        return program_for(self._frontend, shapes, arrays)

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """The outputs for these inputs, by name and in the model's order. The caller owns them.

        With `outputs`, only those are returned. A `timeout`, in seconds, starts once any compiling
        is done. Raises `InputError` for a wrong name, dtype, shape or index, and `ResourceError`
        past a limit. The model stays usable after either.
        """
        wanted = None if outputs is None else self._wanted(outputs)
        try:
            inputs, shapes = self._checked(feeds)
        except TraceError:  # an input is traced, so the model becomes part of that function
            inputs = None
        if inputs is None:
            from trivet.api.tracing.models import run_traced

            results = run_traced(self._frontend, self._signature, self._given(feeds), feeds)
            return self._named(results, wanted)
        variant, call = self._variants.prepare(shapes, inputs)
        if variant.advisories:
            warn_of(variant.advisories)
        context = NO_CONTEXT if timeout is None else _timed(timeout)
        return self._named(self._execute(variant, call, inputs, context), wanted)

    @overload
    def run_batch(
        self,
        feeds: Iterable[Mapping[str, Any]],
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        *,
        return_errors: Literal[False] = False,
    ) -> list[dict[str, Any]]: ...

    @overload
    def run_batch(
        self,
        feeds: Iterable[Mapping[str, Any]],
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        *,
        return_errors: bool,
    ) -> list[dict[str, Any] | Error]: ...

    def run_batch(
        self,
        feeds: Iterable[Mapping[str, Any]],
        outputs: Sequence[str] | None = None,
        timeout: float | None = None,
        *,
        return_errors: bool = False,
    ) -> list[Any]:
        """For each caller's inputs, the very bits that `run` would give.

        Callers are packed into one call where their rows provably cannot affect each other:
        `explain().batching` tells. The `timeout` is for them all. The error of the first caller
        that fails is raised, or with `return_errors` each stands in place of its caller's outputs.
        With variables, callers run in order, and each sees what the one before it left.
        """
        from trivet.api.batching import Batch, Request

        if isinstance(feeds, Mapping | str) or not isinstance(feeds, Iterable):
            raise InputError(
                f"run_batch takes a list with a dict for each caller, not a {type(feeds).__name__}."
                f"\nFix: pass [feeds_a, feeds_b], or use run for one caller."
            )
        wanted = None if outputs is None else self._wanted(outputs)
        batch = Batch(self._execute, self._settings.memory_limit, stops=not return_errors)
        requests = []
        for number, given in enumerate(feeds):
            try:
                inputs, shapes = self._checked(given)
                requests.append(Request(number, *self._variants.prepare(shapes, inputs), inputs))
            except Error as error:
                batch.fail(number, error)
                if not return_errors:
                    break
        warn_of(dict.fromkeys(x for request in requests for x in request.variant.advisories))
        batch.run(requests, NO_CONTEXT if timeout is None else _timed(timeout))
        outcomes = batch.outcomes() if return_errors else batch.results()
        return [x if isinstance(x, Error) else self._named(x, wanted) for x in outcomes]

    def memory(self, shapes: Mapping[str, Any] | None = None, *, run: bool = False) -> Memory:
        """The bytes that a call needs, given a shape or an array for each input. Runs nothing.

        An input whose shape is fixed may be left out. Where sizes depend on data, the figures are
        not `exact`: they are an upper bound if `at_most` says so, and otherwise a lower one.
        With `run`, it takes the inputs themselves, and finds such sizes by running them once.
        """
        given = {} if shapes is None else shapes
        if not run:
            return self._memory(*self._prepare(given))
        inputs, checked = self._checked(given)
        variant, call = self._variants.prepare(checked, inputs)
        if call.memory.exact or variant.texts is not None:
            return self._memory(variant, call)
        states = self._signature.states
        arrays = [x.copy() if name in states else x for name, x in inputs.items()]
        if self._variables is not None:
            return self._variables.measure(variant.engine, call, arrays)
        return variant.engine.measure(call, arrays)

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Plan:
        """The plan. Given inputs or their shapes, it is the one for that call, with its memory."""
        if feeds is None:
            return self._variants.plan
        variant, call = self._prepare(feeds)
        return replace(variant.plan, memory=self._memory(variant, call))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<trivet.Model ({inputs}) -> ({outputs})>"

    def _wanted(self, outputs: Sequence[str]) -> list[str] | None:
        """The names in the model's order, or None for all of them."""
        names = self._output_names
        try:
            asked = [outputs] if isinstance(outputs, str) else list(outputs)
        except TypeError:
            raise arguments.unknown_name("output", outputs, names, names) from None
        if asked == names:
            return None
        for name in asked:
            if name not in names:
                raise arguments.unknown_name("output", name, names, names)
        return [name for name in names if name in asked]

    def _given(self, feeds: Mapping[str, Any]) -> Sequence[TensorSpec]:
        """The inputs that a call has, in the model's order."""
        specs: Sequence[TensorSpec] = self._signature.inputs
        if type(feeds) is not dict or feeds.keys() != self._usual_names:
            arguments.check_names(list(self._specs.values()), feeds)
            specs = [spec for spec in self._specs.values() if spec.name in feeds]
        return [spec for spec in specs if not spec.optional or feeds[spec.name] is not None]

    def _checked(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], arguments.Shapes]:
        if self._dtypes is not None and (ready := arguments.as_they_are(self._dtypes, feeds)):
            return ready
        specs, inputs, shapes = self._given(feeds), {}, {}
        if self._signature.states:
            arguments.check_states(specs, feeds, self._signature.states)
        for spec in specs:
            inputs[spec.name], shapes[spec.name] = boundary.stand_in(spec, feeds[spec.name])
        return inputs, shapes if self._variables is None else shapes | self._variables.shapes

    def _prepare(self, given: Mapping[str, Any]) -> tuple[Variant, Call]:
        return self._variants.prepare(*self._outlined(given))

    def _outlined(self, given: Mapping[str, Any]) -> tuple[arguments.Shapes, dict[str, Any]]:
        """For a call of which some inputs may be given by their shapes alone."""
        if isinstance(given, Mapping):
            fixed = (
                spec
                for spec in self._signature.inputs
                if spec.shape is not None and all(isinstance(size, int) for size in spec.shape)
            )
            given = {
                **{s.name: s.shape for s in fixed if s.kind == "tensor" and not s.optional},
                **given,
            }
        arrays, shapes = {}, {}
        for spec in self._given(given):
            item = given[spec.name]
            if spec.kind != "tensor":
                shapes[spec.name] = boundary.stand_in(spec, item)[1]
                continue
            shapes[spec.name] = _shape_of(spec, item)
            if isinstance(item, np.ndarray | np.generic) and item.dtype == spec.dtype:
                arrays[spec.name] = np.asarray(item)
        if self._variables is not None:
            shapes |= self._variables.shapes
        return shapes, arrays

    def _memory(self, variant: Variant, call: Call) -> Memory:
        if variant.texts is not None:  # strings and containers are Python's objects, of any size
            return replace(call.memory, exact=False)
        memory = variant.engine.memory(call)
        return memory if self._variables is None else self._variables.counted(memory)

    def _named(self, arrays: Sequence[Any], wanted: Sequence[str] | None) -> dict[str, Any]:
        results = {}
        for position, name in enumerate(self._output_names):  # twice as fast as a dict of a zip
            results[name] = arrays[position]
        return results if wanted is None else {name: results[name] for name in wanted}

    def _execute(
        self, variant: Variant, call: Call, inputs: Mapping[str, Any], context: Context
    ) -> list[Any]:
        if self._variables is not None:
            return self._variables.run(variant.engine, call, [*inputs.values()], context)
        if variant.texts is None:
            return variant.engine.run(call, [*inputs.values()], context)
        from trivet.runtime.objects import Objects

        room = (self._settings.memory_limit or machine_memory()) - call.memory.total
        objects = Objects(variant.texts, room)
        arrays = [
            boundary.encode(self._specs[name], item, call.shapes[name], objects)
            for name, item in inputs.items()
        ]
        results = variant.engine.run(call, arrays, context._replace(objects=objects))
        pairs = zip(variant.signature.outputs, results, strict=True)
        return [boundary.decode(spec, result, objects) for spec, result in pairs]


def _timed(timeout: Any) -> Context:
    number: Any = timeout if isinstance(timeout, numbers.Real) else 0
    seconds = float(min(number, _FOREVER))
    if not seconds > 0:  # nor is NaN
        raise InputError(
            f"timeout is {timeout!r}, but must be a positive number of seconds.\n"
            f"Fix: give such a number, or None for no limit."
        )
    return Context(None, seconds, now() + int(seconds * 1e9))


def _shape_of(spec: TensorSpec, given: Any) -> tuple[int, ...]:
    """A tuple is a shape, as is a flat list that the input could not be. Anything else has one."""
    try:
        flat_list = isinstance(given, list) and np.ndim(given) == 1 and len(spec.shape or ()) != 1
        listed = isinstance(given, tuple) or flat_list
        shape = tuple(map(operator.index, given if listed else np.shape(given)))
    except (TypeError, ValueError):
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise InputError(
            f"input {spec.name!r} is given as {given!r}, which is neither a shape nor an array.\n"
            f"Fix: pass a tuple of sizes, for {spec}."
        )
    return shape
