"""Ops on one element of each operand. Calling one broadcasts its operands, as NumPy does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import ANY, FLOAT, INTEGER, NUMBER, Array
from trivet.ir.graph import Value
from trivet.kir import elementary, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr
from trivet.ops.pointwise import Elementwise, Select

_HIGHEST_DEGREE = 4
"""Of a power of a size that stays a formula."""


def _instruction(
    name: str, op: str, on_dims: Callable[..., Dim | None] | None = None, **rules: Any
) -> Elementwise:
    """An op that is one op of kernel IR, whose definition it shares."""
    rule = semantics.OPS[op]
    accepts = rule.accepts | FLOAT if dtypes.f32 in rule.accepts else rule.accepts
    return Elementwise(
        name,
        accepts=ANY if rule.accepts == semantics.ANY else accepts,
        evaluate=rule.evaluate,
        scalar=lambda k, *operands: k.apply(op, *operands),
        exact=True,
        returns=dtypes.boolean if rule.compares else None,
        on_dims=on_dims,
        **rules,
    )


def _on_naturals(name: str) -> Callable[[Dim, Dim], Dim | None]:
    """Dims round down and tensors round toward zero, which agree where nothing is negative."""

    def apply(a: Dim, b: Dim) -> Dim | None:
        natural = current().decide(0, a, usually=True) and current().decide(1, b, usually=True)
        return dims.OPERATIONS[name](a, b) if natural else None

    return apply


def _dims_modulo(a: Dim, b: Dim) -> Dim | None:
    return dims.modulo(a, b) if current().decide(1, b, usually=True) else None


def _dims_power(a: Dim, b: Dim) -> Dim | None:
    return dims.product([a] * b) if isinstance(b, int) and 0 <= b <= _HIGHEST_DEGREE else None


def _integer_power(x: Array, y: Array) -> Array:
    result = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, result)


def _dims_ordered(a: Dim, b: Dim) -> bool | None:
    return True if dims.at_most(a, b) else False if dims.at_most(b + 1, a) else None


def _dims_equal(a: Dim, b: Dim) -> bool | None:
    return (
        True if a == b else False if False in (_dims_ordered(a, b), _dims_ordered(b, a)) else None
    )


def _dims_differ(a: Dim, b: Dim) -> bool | None:
    return None if (same := _dims_equal(a, b)) is None else not same


def _flush(k: KernelBuilder, x: Expr) -> Expr:
    return k.select(abs(x) < float(np.finfo(x.dtype.numpy).tiny), 0.0, x)


def _flushed(x: Array) -> Array:
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x)


def _same(d: Value, *_: Value) -> Value:
    return d


def _opposite(d: Value, *_: Value) -> Value:
    return -d


def _flat(d: Value, *_: Value) -> None:
    return None


def _if_above(d: Value, a: Value, b: Value) -> Value:
    """Operands that tie share the change."""
    return select(less(b, a), d, select(equal(a, b), d * 0.5, 0))


def _by_base(d: Value, x: Value, exponent: Value, y: Value) -> Value:
    return d * (exponent * power(x, select(equal(exponent, 0), 1, exponent - 1)))


def _by_exponent(d: Value, x: Value, exponent: Value, y: Value) -> Value:
    return d * (log(select(equal(x, 0), 1, x)) * y)


def _by_divisor(d: Value, a: Value, b: Value, rest: Value) -> Value:
    return d * round_even((rest - a) / b)


_PRODUCT_RULE = [lambda d, a, b, *_: d * b, lambda d, a, b, *_: a * d]
_QUOTIENT_RULE = [lambda d, a, b, y: d / b, lambda d, a, b, y: d * -(y / b)]
_LARGER = [lambda d, a, b, y: _if_above(d, a, b), lambda d, a, b, y: _if_above(d, b, a)]
_SMALLER = [lambda d, a, b, y: _if_above(d, b, a), lambda d, a, b, y: _if_above(d, a, b)]

add = _instruction("add", "add", operator.add, partials=[_same, _same], linear=[{0, 1}])
subtract = _instruction(
    "subtract", "sub", operator.sub, partials=[_same, _opposite], linear=[{0, 1}]
)
multiply = _instruction("multiply", "mul", operator.mul, partials=_PRODUCT_RULE, linear=[{0}, {1}])
divide = _instruction("divide", "div", _on_naturals("//"), partials=_QUOTIENT_RULE, linear=[{0}])
fma = _instruction("fma", "fma", partials=[*_PRODUCT_RULE, _same])
negate = _instruction("negate", "neg", operator.neg, partials=[_opposite], linear=[{0}])
absolute = _instruction(
    "absolute",
    "abs",
    lambda a: dims.maximum(a, -a),
    partials=[lambda d, x, y: select(less(x, 0), -d, d)],
)
minimum = _instruction("minimum", "min", dims.minimum, partials=_SMALLER)
maximum = _instruction("maximum", "max", dims.maximum, partials=_LARGER)
sqrt = _instruction("sqrt", "sqrt", derivative=lambda x, y: 0.5 / y)
floor = _instruction("floor", "floor", partials=[_flat])
ceil = _instruction("ceil", "ceil", partials=[_flat])
round_even = _instruction("round_even", "round", partials=[_flat])
bit_and = _instruction("and", "and")
bit_or = _instruction("or", "or")
bit_xor = _instruction("xor", "xor")
bit_not = _instruction("not", "not")
shift_left = _instruction("shift_left", "shl")
shift_right = _instruction("shift_right", "shr")
leading_zeros = _instruction("leading_zeros", "clz")
equal = _instruction("equal", "eq", _dims_equal)
not_equal = _instruction("not_equal", "ne", _dims_differ)
less: Elementwise = _instruction("less", "lt", lambda a, b: _dims_ordered(a + 1, b))
less_equal = _instruction("less_equal", "le", _dims_ordered)

remainder = Elementwise(
    "remainder",
    accepts=NUMBER,
    evaluate=np.fmod,
    scalar=elementary.remainder,
    exact=True,
    on_dims=_on_naturals("%"),
    partials=[_same, _by_divisor],
)
"""Has the sign of the dividend."""
modulo = Elementwise(
    "modulo",
    accepts=NUMBER,
    evaluate=np.mod,
    scalar=elementary.modulo,
    exact=True,
    on_dims=_dims_modulo,
    partials=[_same, _by_divisor],
)
"""Has the sign of the divisor."""
integer_power = Elementwise(
    "integer_power",
    accepts=INTEGER,
    evaluate=_integer_power,
    scalar=elementary.integer_power,
    exact=True,
    on_dims=_dims_power,
)

select: Select = Select(
    "select",
    accepts=ANY,
    evaluate=np.where,
    scalar=KernelBuilder.select,
    exact=True,
    on_dims=lambda condition, a, b: a if condition else b,
    partials=[_flat, lambda d, c, *_: select(c, d, 0), lambda d, c, *_: select(c, 0, d)],
    linear=[{1, 2}],
)
flush = Elementwise(
    "flush", accepts=FLOAT, evaluate=_flushed, scalar=_flush, exact=True, partials=[_same]
)
stop_gradient = Elementwise(
    "stop_gradient",
    accepts=FLOAT,
    evaluate=np.positive,
    scalar=lambda k, x: x,
    exact=True,
    partials=[_flat],
)


def _function(name: str, evaluate: Callable[..., Any], **rules: Any) -> Elementwise:
    scalar = getattr(elementary, name)
    return Elementwise(name, accepts=FLOAT, evaluate=evaluate, scalar=scalar, **rules)


exp = _function("exp", np.exp, derivative=lambda x, y: y)
expm1 = _function("expm1", np.expm1, derivative=lambda x, y: y + 1)
log = _function("log", np.log, partials=[lambda d, x, y: d / x])
log1p = _function("log1p", np.log1p, partials=[lambda d, x, y: d / (x + 1)])
log2 = _function("log2", np.log2, partials=[lambda d, x, y: d / (x * math.log(2))])
log10 = _function("log10", np.log10, partials=[lambda d, x, y: d / (x * math.log(10))])
power = _function("power", np.power, partials=[_by_base, _by_exponent])
sin = _function("sin", np.sin, derivative=lambda x, y: cos(x))
cos: Elementwise = _function("cos", np.cos, derivative=lambda x, y: -sin(x))
tan = _function("tan", np.tan, derivative=lambda x, y: 1 + y * y)
asin = _function("asin", np.arcsin, derivative=lambda x, y: 1 / sqrt((1 - x) * (1 + x)))
acos = _function("acos", np.arccos, derivative=lambda x, y: -1 / sqrt((1 - x) * (1 + x)))
atan = _function("atan", np.arctan, derivative=lambda x, y: 1 / (1 + x * x))
sinh = _function("sinh", np.sinh, derivative=lambda x, y: cosh(x))
cosh: Elementwise = _function("cosh", np.cosh, derivative=lambda x, y: sinh(x))
tanh = _function("tanh", np.tanh, derivative=lambda x, y: 1 - y * y)
asinh = _function("asinh", np.arcsinh, derivative=lambda x, y: 1 / sqrt(x * x + 1))
acosh = _function("acosh", np.arccosh, derivative=lambda x, y: 1 / sqrt((x - 1) * (x + 1)))
atanh = _function("atanh", np.arctanh, derivative=lambda x, y: 1 / ((1 - x) * (1 + x)))
erf = _function(
    "erf",
    np.frompyfunc(math.erf, 1, 1),
    derivative=lambda x, y: exp(-x * x) * (2 / math.sqrt(math.pi)),
)
logistic = _function(
    "logistic", lambda x: np.exp(-np.logaddexp(0, -x)), derivative=lambda x, y: y * (1 - y)
)
flushed_exp = _function("flushed_exp", lambda x: _flushed(np.exp(x)), derivative=lambda x, y: y)
"""`flush(exp(x))`, for an `x` that is not above 0."""


def clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    return minimum(maximum(x, low), high)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)
