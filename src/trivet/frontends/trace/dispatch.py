"""Tables of the NumPy functions and ufuncs that can be traced, and the way from a call to a row."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import cast, common_shape, kind_of, spread_to, traced
from trivet.frontends.trace.places import invalid, located, untraceable, user_frame
from trivet.frontends.trace.trees import NUMBERS, is_leaf
from trivet.ir.dtypes import Kind
from trivet.ir.graph import Value

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""Each takes its NumPy function's arguments, but for `out`."""
UFUNCS: dict[np.ufunc, Callable[..., Any]] = {}
"""Each takes the operands as they were given, and the dtypes that NumPy would cast them to."""
METHODS: dict[str, Callable[..., Any]] = {}
"""`reduce`, `at` and the like. Each takes the ufunc, and then the method's arguments."""
_ELSEWHERE = "write it with the functions in docs/tracing.md, or register a trivet.Extension."
_IGNORED = ("order", "subok")


def implements(*functions: Any) -> Callable[[_F], _F]:
    def register(implementation: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def elementwise(
    ufunc: np.ufunc,
    real: Callable[..., Value] | None = None,
    *,
    boolean: Callable[..., Value] | None = None,
    integer: Callable[..., Value] | None = None,
    complex: Callable[..., Any] | None = None,
) -> None:
    """Adds a ufunc. The real forms take values, and `real` serves the kinds that have none.

    The complex form takes traced arrays. Operands arrive cast, and can be broadcast together.
    """
    forms = {Kind.BOOL: boolean, Kind.SIGNED: integer, Kind.UNSIGNED: integer}

    def apply(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> Any:
        arrays = list(map(traced, operands, loop))
        shape = common_shape(*arrays)
        if arrays[0].is_complex and complex:
            return spread_to(complex(*arrays), shape).snapshot()
        if arrays[0].is_complex or (form := forms.get(arrays[0].part_type.kind) or real) is None:
            raise untraceable(f"np.{ufunc.__name__} of {loop[0]} cannot be traced", _ELSEWHERE)
        return spread_to(TracedArray(form(*(x.value for x in arrays))), shape)

    UFUNCS[ufunc] = apply


def _name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "the ufunc "
    return f"{module.replace('numpy', 'np')}.{function.__name__}".replace(" .", " ")


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if (implementation := FUNCTIONS.get(function)) is None:
        raise untraceable(f"{_name(function)} cannot be traced", _ELSEWHERE)
    kwargs, signature = dict(kwargs), _signature(implementation)
    out = None if "out" in signature.parameters else kwargs.pop("out", None)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        what = f"{_name(function)} cannot be traced with these arguments ({error})"
        raise untraceable(what, "leave that out, or give it by name.") from None
    result = implementation(*args, **kwargs)
    return result if out is None else _stored(result, out)


_signature = cache(inspect.signature)


def operate(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """A Python operator. Between Python's numbers, it gives one."""
    if not all(is_leaf(x) or isinstance(x, list | tuple) for x in operands):
        return NotImplemented
    if not all(type(x) in NUMBERS or (isinstance(x, TracedArray) and x.weak) for x in operands):
        return _apply(ufunc, operands)
    logical = ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
    numbers = [x if logical or kind_of(x) != np.bool_ else _counted(x) for x in operands]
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
    if ufunc not in UFUNCS or more:
        options = f" with {', '.join(more)}" if ufunc in UFUNCS else ""
        raise untraceable(f"{_name(ufunc)} cannot be traced{options}", _ELSEWHERE)
    operands = [traced(x) if isinstance(x, list | tuple) else x for x in operands]
    wanted = (*[None] * ufunc.nin, *[dtype and np.dtype(dtype)] * ufunc.nout)
    kinds = [*map(kind_of, operands), *[None] * ufunc.nout]
    try:
        loop = ufunc.resolve_dtypes(tuple(kinds), signature=wanted, casting=casting or "same_kind")
    except TypeError as error:
        raise invalid(str(error).rstrip("."), "convert an operand with .astype.") from None
    return UFUNCS[ufunc](operands, loop[: ufunc.nin])


def _stored(result: TracedArray, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    if not isinstance(out, TracedArray):
        raise untraceable(
            "a traced result is written into a plain array that has other names or users",
            "write `a = a + x`, or make the array with like=x, as in np.zeros(3, like=x).",
        )
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise invalid(f"a result of {result.dtype} cannot be stored in an array of {out.dtype}")
    new = spread_to(cast(result, out.dtype), out.sizes)
    chosen = new if where is True else call_function(np.where, (where, new, out), {})
    out.overwrite(spread_to(chosen, out.sizes))
    return out


def _only_name_is_rebound(array: Any) -> bool:
    """Whether this is `a += traced`, for a plain array that nothing but that one name can reach.

    The array cannot be changed, but then nobody can tell that `a` is given a traced one instead.
    """
    frame = user_frame()
    statement = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"
    return statement and array.base is None and sys.getrefcount(array) <= _references_to_a_local()


@cache
def _references_to_a_local() -> int:
    """What `_only_name_is_rebound` counts for one, found by taking the same steps on this Python."""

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
