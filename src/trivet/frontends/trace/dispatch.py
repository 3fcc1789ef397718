"""Tables of the NumPy functions and ufuncs that can be traced, and the way from a call to a row."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import cast, common_shape, kind_of, spread_to, traced
from trivet.frontends.trace.places import invalid, located, untraceable, updates_a_local
from trivet.frontends.trace.trees import NUMBERS, is_leaf
from trivet.ir.graph import Value
from trivet.ops.complexes import Complex

_F = TypeVar("_F", bound=Callable[..., Any])

Form = Callable[..., Any]
"""From values, or `Complex` pairs, to one or a tuple. Narrow floats are widened around it."""
Rule = Callable[[Sequence[Any], Sequence[np.dtype[Any]]], Any]
"""Takes a ufunc's operands as they were given, and the dtypes that NumPy would cast them to."""

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Each takes its NumPy function's arguments, but for `out`."""
UFUNCS: dict[np.ufunc, Rule] = {}
SPECIAL: dict[str, Rule] = {}
"""The ufuncs of `scipy.special`, by name, since only the user imports it."""
METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and the like. Each takes the ufunc, and then the method's arguments."""
_ELSEWHERE = "write it with the functions in docs/tracing.md, or register a trivet.Extension."
_IGNORED = ("order", "subok")


def implements(*functions: Any) -> Callable[[_F], _F]:
    def register(implementation: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def ufunc_of(
    name: str,
    real: Form | None = None,
    *,
    boolean: Form | None = None,
    integer: Form | None = None,
    complex: Form | None = None,
) -> Rule:
    """A row from a form for each kind of first operand. `real` serves bools and integers too."""
    forms = {"b": boolean or real, "i": integer or real, "u": integer or real, "c": complex}

    def apply(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> Any:
        arrays = list(map(traced, operands, loop))
        shape, dtype = common_shape(*arrays), arrays[0].part_type
        if (form := forms.get(loop[0].kind, real)) is None:
            raise untraceable(f"{name} of {loop[0]} cannot be traced", _ELSEWHERE)

        def finished(result: Value | Complex) -> TracedArray:
            if isinstance(result, Complex):
                return TracedArray(*(ops.broadcast_to(part, shape) for part in result))
            result = ops.convert(result, dtype) if result.dtype is dtype.computed else result
            return TracedArray(ops.broadcast_to(result, shape))

        results = form(*map(_opened, arrays))
        return tuple(map(finished, results)) if isinstance(results, tuple) else finished(results)

    return apply


def _opened(x: TracedArray) -> Value | Complex:
    return Complex(*x.parts) if x.is_complex else ops.convert(x.value, x.part_type.computed)


def elementwise(ufunc: np.ufunc, real: Form | None = None, **forms: Form | None) -> Rule:
    UFUNCS[ufunc] = ufunc_of(_name(ufunc), real, **forms)
    return UFUNCS[ufunc]


def _rule_for(ufunc: np.ufunc) -> Rule | None:
    special = sys.modules.get("scipy.special")
    return UFUNCS.get(ufunc) or next(
        (rule for name, rule in SPECIAL.items() if getattr(special, name, None) is ufunc), None
    )


def _name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "the ufunc "
    return f"{module.replace('numpy', 'np')}.{function.__name__}".replace(" .", " ")


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if (implementation := FUNCTIONS.get(function)) is None:
        raise untraceable(f"{_name(function)} cannot be traced", _ELSEWHERE)
    kwargs, signature = dict(kwargs), _signature(implementation)
    if len(args) > (place := _place_of_out(function)) and "out" not in signature.parameters:
        kwargs.update(zip([*_signature(function).parameters][place:], args[place:], strict=False))
        args = args[:place]
    out = None if "out" in signature.parameters else kwargs.pop("out", None)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        what = f"{_name(function)} cannot be traced with these arguments ({error})"
        raise untraceable(what, "leave that out, or give it by name.") from None
    result = implementation(*args, **kwargs)
    return result if out is None else _stored(result, out)


_signature = cache(inspect.signature)


@cache
def _place_of_out(function: Any) -> int:
    """How many arguments may come before `out`. It and those after it go on by name."""
    try:
        out = (parameters := _signature(function).parameters)["out"]
    except (KeyError, ValueError):
        return sys.maxsize
    return [*parameters].index("out") if out.kind is out.POSITIONAL_OR_KEYWORD else sys.maxsize


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A Python operator. Between Python's numbers, it gives one."""
    if not all(is_leaf(x) or isinstance(x, list | tuple) for x in operands):
        return NotImplemented
    if not all(type(x) in NUMBERS or (isinstance(x, TracedArray) and x.weak) for x in operands):
        return _apply(ufunc, operands)
    logical = ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    numbers = [x if logical or kind_of(x) != np.bool_ else _counted(x) for x in operands]
    if ufunc is np.power and type(operands[1]) is int and operands[1] < 0:
        numbers[1] = float(operands[1])
    results = _apply(ufunc, numbers)
    for result in results if isinstance(results, tuple) else [results]:
        result.weak = True
    return results


def _counted(flag: Any) -> Any:
    return TracedArray(cast(traced(flag), int).value, weak=True)


def call_ufunc(
    ufunc: np.ufunc, method: str, operands: Sequence[Any], options: dict[str, Any]
) -> Any:
    outs = options.pop("out", (None,) * ufunc.nout)
    plain = type(outs[0]) is np.ndarray and method == "__call__" and not options
    rebinds = plain and outs[0] is operands[0] and _only_name_is_rebound(outs[0])
    if method != "__call__":
        if method not in METHODS:
            raise untraceable(f"{_name(ufunc)}.{method} cannot be traced", _ELSEWHERE)
        result = METHODS[method](ufunc, *operands, **options)
        return result if outs[0] is None else _stored(result, outs[0])
    where, casting = options.pop("where", True), options.get("casting", "same_kind")
    results = _apply(ufunc, operands, **{k: v for k, v in options.items() if k not in _IGNORED})
    outs = (traced(outs[0]),) if rebinds else outs
    results = [
        result if out is None else _stored(result, out, where, casting)
        for result, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _apply(
    ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None, casting: Any = None, **more: Any
) -> Any:
    rule = _rule_for(ufunc)
    if rule is None or any(name not in _signature(rule).parameters for name in more):
        options = f" with {', '.join(more)}" if rule else ""
        raise untraceable(f"{_name(ufunc)} cannot be traced{options}", _ELSEWHERE)
    operands = [traced(x) if isinstance(x, list | tuple) else x for x in operands]
    wanted = (*[None] * ufunc.nin, *[dtype and np.dtype(dtype)] * ufunc.nout)
    kinds = [*map(kind_of, operands), *[None] * ufunc.nout]
    try:
        loop = ufunc.resolve_dtypes(tuple(kinds), signature=wanted, casting=casting or "same_kind")
    except TypeError as error:
        raise invalid(str(error).rstrip("."), "convert an operand with .astype.") from None
    return rule(operands, loop[: ufunc.nin], **more)


def _stored(result: TracedArray, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    if not isinstance(out, TracedArray):
        raise untraceable(
            "a traced result is written into a plain array that other code may see",
            "pass that array to the compiled function as an argument, or make it with like=x, as "
            "in np.zeros(3, like=x).",
        )
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise invalid(f"a result of {result.dtype} cannot be stored in an array of {out.dtype}")
    new = spread_to(cast(result, out.dtype), out.sizes)
    chosen = new if where is True else call_function(np.where, (where, new, out), {})
    out.overwrite(spread_to(chosen, out.sizes))
    return out


def _only_name_is_rebound(array: Any) -> bool:
    """Whether this is `a += traced`, for a plain array that nothing but one local name can reach.

    The array cannot be changed, but then nobody can tell that `a` is given a traced one instead.
    """
    alone = array.base is None and sys.getrefcount(array) <= _references_to_a_local()
    return alone and updates_a_local()


@cache
def _references_to_a_local() -> int:
    """What `_only_name_is_rebound` counts for one, by taking the same steps on this Python."""

    class Probe:
        @located
        def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> int:
            return call(operands, options)

    def call(operands: Sequence[Any], options: dict[str, Any]) -> int:
        outs = options.pop("out")
        return (lambda array: sys.getrefcount(array))(outs[0])

    local: Any = np.zeros(1)
    local += Probe()
    return int(local)
