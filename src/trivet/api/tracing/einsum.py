"""`trivet.einsum`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from trivet.api.tracing.function import Function, jit
from trivet.frontends.trace.functions.einsum import Equation, evaluate, parse
from trivet.frontends.trace.functions.einsum import einsum as of_traced
from trivet.frontends.trace.places import invalid, located
from trivet.ir.builder import innermost

_MOST_EQUATIONS = 256


def einsum(*arguments: Any, optimize: Any = True) -> Any:
    """`np.einsum`, in the order that `opt_einsum` finds, whatever `optimize` says.

    Outside a traced function it compiles once for each equation, shapes and dtypes.
    """
    if innermost() is not None:
        return located(of_traced)(*arguments)
    operands: Sequence[Any]
    if arguments and type(arguments[0]) is str:
        function, operands = _of_subscripts(arguments[0], len(arguments) - 1), arguments[1:]
    else:
        equation, operands = parse(arguments)
        function = _of_equation(equation)
    try:
        arrays = list(map(np.asanyarray, operands))
    except ValueError as error:
        raise invalid(f"an operand of einsum is no array ({error})") from None
    return function(*arrays)


@lru_cache(_MOST_EQUATIONS)
def _of_subscripts(subscripts: str, count: int) -> Function:
    return _of_equation(parse([subscripts, *[None] * count])[0])


@lru_cache(_MOST_EQUATIONS)
def _of_equation(equation: Equation) -> Function:
    return jit(lambda *operands: located(evaluate)(equation, operands))
