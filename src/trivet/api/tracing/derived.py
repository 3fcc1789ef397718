"""The transforms, as functions from a user's function to another.

One of a function that `jit` made is kept as that is. One of a plain function traces it at each
call, so it sees what that reads around it as it is then.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trivet.api.tracing.calls import Parameters, Static, gathered, several
from trivet.api.tracing.compiled import record
from trivet.api.tracing.function import Function, options_of, run_once
from trivet.frontends.trace import calculus, mapping, trees
from trivet.frontends.trace.inlining import inline
from trivet.frontends.trace.operands import traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.recording import copied
from trivet.ir.builder import innermost

Plain = Callable[..., Any]


def _derived(function: Plain, transform: Plain, same_arguments: bool = False) -> Function:
    """`transform` takes the function, and then the new function's arguments."""
    options = replace(options_of(function), writes=False)
    if not same_arguments:
        options = replace(options, parameters=Parameters())
    elif isinstance(transform, _Mapped):
        options = replace(options, parameters=replace(options.parameters, free={}))
    made: dict[Hashable, Function] = function._derived if isinstance(function, Function) else {}
    if (key := repr(transform)) not in made:
        bound = functools.partial(transform, function)
        made[key] = Function(functools.update_wrapper(bound, function, updated=()), options)
    return made[key]


@dataclass(frozen=True)
class _Gradient:
    argnums: int | tuple[int, ...]
    has_aux: bool
    holomorphic: bool
    with_value: bool

    def __call__(self, function: Plain, /, *args: Any, **kwargs: Any) -> Any:
        numbers, places = several(self.argnums), range(-len(args), len(args))
        valid = [places.index(n) % len(args) for n in numbers if n in places]
        if not numbers or len(set(valid)) < len(numbers):
            raise invalid(
                f"argnums is {self.argnums}, and the call has {len(args)} positional arguments",
                "pass by position each that is to be differentiated, and list it once.",
            )

        def chosen(*primals: Any) -> Any:
            positional, named = copied((args, kwargs))
            given = dict(zip(valid, primals, strict=True))
            return function(*(given.get(n, x) for n, x in enumerate(positional)), **named)

        primals = [args[n] for n in valid]
        y, found, aux = calculus.value_and_grad(chosen, primals, self.has_aux, self.holomorphic)
        gradient = found if isinstance(self.argnums, tuple) else found[0]
        if self.with_value:
            return ((y, aux) if self.has_aux else y), gradient
        return (gradient, aux) if self.has_aux else gradient


def _numbers(argnums: int | Sequence[int]) -> int | tuple[int, ...]:
    return tuple(argnums) if isinstance(argnums, Iterable) else argnums


def grad(
    function: Plain,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """The gradient of a function that gives one real number, nested as the argument is.

    With several `argnums` it gives a tuple. With `has_aux` the function gives `(y, aux)`, and this
    `(gradient, aux)`. For a complex `x + iy` the gradient is `df/dx - i df/dy`, so descent follows
    its conjugate. With `holomorphic` the result may be complex, and this is its derivative.
    """
    return _derived(function, _Gradient(_numbers(argnums), has_aux, holomorphic, False), True)


def value_and_grad(
    function: Plain,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Function:
    """As `grad`, but it gives `(y, gradient)`, or `((y, aux), gradient)`."""
    return _derived(function, _Gradient(_numbers(argnums), has_aux, holomorphic, True), True)


@dataclass(frozen=True)
class _Mapped:
    in_axes: Any
    out_axes: Any

    def __call__(self, function: Plain, /, *args: Any, **kwargs: Any) -> Any:
        return mapping.vmap(function, args, kwargs, self.in_axes, self.out_axes)


def vmap(function: Plain, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """The function for each case along an axis of its arguments, with the bits that it gives alone.

    `in_axes` is one axis for all positional arguments, or a nest with an axis or None for each.
    Keyword arguments are mapped along their first axes. `out_axes` places the axis in the results,
    or is None for one that is the same in every case.
    """
    return _derived(function, _Mapped(in_axes, out_axes), True)


def jvp(function: Plain, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The result at `primals`, and its derivative along `tangents`. Both list the arguments."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise invalid("jvp's primals or tangents are not a tuple", "write (x,) for one argument.")
    primals = _marked(function, primals)
    fixed = {n: x for n, x in enumerate(primals) if isinstance(x, Static)}
    tangents = [fixed.get(n, tangent) for n, tangent in enumerate(tangents)]
    y, tangent = _derived(function, calculus.jvp)(primals, tangents)
    return y, tangent


def hvp(function: Plain, x: Any, v: Any) -> Any:
    """The Hessian of a function of one argument at `x`, times `v`. It is never formed."""
    return jvp(grad(function), (x,), (v,))[1]


def vjp(function: Plain, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result, and a function from its cotangent to a tuple with that of each argument.

    Outside a traced function, the pullback works out again what it needs from the result.
    """
    primals = copied(_marked(function, primals))
    if innermost() is not None:
        y, pull, aux = calculus.vjp(function, primals, has_aux)
    else:
        if options_of(function).kept:
            result = _derived(function, operator.call)(*primals)
        else:
            result, function = _as_it_is_now(function, primals)
        y, aux = calculus.with_aux(result) if has_aux else (result, None)
        pull = functools.partial(_derived(function, _Pulled(has_aux)), primals)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        return tuple(None if isinstance(x, Static) else x for x in pull(cotangent))

    return (y, pullback, aux) if has_aux else (y, pullback)


@dataclass(frozen=True)
class _Pulled:
    has_aux: bool

    def __call__(self, function: Plain, primals: Sequence[Any], cotangent: Any) -> Any:
        return calculus.vjp(function, primals, self.has_aux)[1](cotangent)


def _marked(function: Plain, primals: Sequence[Any]) -> tuple[Any, ...]:
    """Those that `jit` was told to compile in stay so, and have no derivative."""
    return options_of(function).parameters.marked(primals, {})[0]


def _as_it_is_now(function: Plain, primals: Sequence[Any]) -> tuple[Any, Plain]:
    """The result, and a function that later changes to the surroundings cannot reach."""
    arrays = gathered(primals)
    traceable = Parameters().traceable(function, primals, {}, lifts=True)
    recording = record(traceable)

    def fixed(*given: Any) -> Any:
        inputs = list(map(traced, [*trees.flatten(given)[0], *recording.surroundings]))
        return trees.rebuild(recording.tree, inline(recording.module, inputs))

    return run_once(traceable, recording, arrays, options_of(function).settings)[0], fixed


def stop_gradient(nest: Any) -> Any:
    """The same arrays, as constants to every derivative."""
    return nest if innermost() is None else calculus.stop_gradient(nest)
