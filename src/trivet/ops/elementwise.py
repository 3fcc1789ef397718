"""Ops on one element of each operand. Calling one broadcasts its operands, as NumPy does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.builder import current, emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import ANY, BOOL, FLOAT, INTEGER, NUMBER, Array, DType
from trivet.ir.graph import Node, Role, TensorType, Value
from trivet.ir.indices import Index
from trivet.kir import elementary, narrow, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr
from trivet.ops.broadcasting import broadcast_to, common_shape
from trivet.ops.contract import Lowered, Site, check_dtype, check_shape
from trivet.ops.conversions import convert, widened

_HIGHEST_DEGREE = 4
"""Of a power of a size that stays a formula."""


class Elementwise(Lowered):
    """An op whose operands have one dtype and one shape.

    `evaluate` and `scalar` see narrow types widened, and their result is rounded afterwards.
    `on_dims` folds shape arithmetic, and may give None where it cannot.
    """

    role = Role.ELEMENTWISE

    def __init__(
        self,
        name: str,
        *,
        accepts: frozenset[DType],
        evaluate: Callable[..., Any],
        scalar: Callable[..., Expr],
        exact: bool = False,
        returns: DType | None = None,
        on_dims: Callable[..., Dim | None] | None = None,
    ) -> None:
        super().__init__(name)
        self.accepts, self.returns, self.folds = accepts, returns, exact
        self._evaluate, self._scalar, self._on_dims = evaluate, scalar, on_dims

    def __call__(self, *operands: Value | float) -> Value:
        return emit(self, *_aligned(*_typed(*operands)))

    def infer(self, *operands: TensorType) -> TensorType:
        dtype = check_dtype(self, self.accepts, *operands)
        for operand in operands[1:]:
            check_shape(operand.shape, operands[0].shape, "an operand")
        return TensorType(self.returns or dtype, operands[0].shape)

    def evaluate(self, *operands: Array) -> Array:
        dtype = dtypes.from_numpy(operands[-1].dtype)
        result = self._evaluate(*map(widened, operands))
        dtype = self.returns or dtype
        if dtype in dtypes.COMPACT:
            return convert.evaluate(np.asarray(result), dtype=dtype)
        return np.asarray(result, dtype.numpy)

    def evaluate_dims(self, *operands: Array) -> Array | None:
        if self._on_dims is None:
            return None
        results = list(map(self._on_dims, *(operand.flat for operand in operands)))
        return None if None in results else np.array(results, object).reshape(operands[0].shape)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        result = self._scalar(site.k, *(site.read(x, index) for x in node.inputs))
        dtype = node.output.dtype
        return narrow.rounded(site.k, result, dtype) if dtype.is_narrow else result


class Select(Elementwise):
    def __call__(self, *operands: Value | float) -> Value:
        condition, *choices = operands
        assert isinstance(condition, Value)
        return emit(self, *_aligned(condition, *_typed(*choices)))

    def infer(self, *operands: TensorType) -> TensorType:
        check_dtype(self, BOOL, operands[0])
        check_shape(operands[0].shape, operands[1].shape, "the condition")
        return super().infer(*operands[1:])


def _typed(*operands: Value | float) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return [x if isinstance(x, Value) else constant(x, dtype) for x in operands]


def _aligned(*operands: Value) -> list[Value]:
    if all(x.shape == operands[0].shape for x in operands):
        return list(operands)
    shape = common_shape(*(x.shape for x in operands))
    return [broadcast_to(x, shape) for x in operands]


def _instruction(
    name: str, op: str, on_dims: Callable[..., Dim | None] | None = None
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


def _flush(k: KernelBuilder, x: Expr) -> Expr:
    return k.select(abs(x) < float(np.finfo(x.dtype.numpy).tiny), 0.0, x)


def _flushed(x: Array) -> Array:
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x)


add = _instruction("add", "add", operator.add)
subtract = _instruction("subtract", "sub", operator.sub)
multiply = _instruction("multiply", "mul", operator.mul)
divide = _instruction("divide", "div", _on_naturals("//"))
fma = _instruction("fma", "fma")
negate = _instruction("negate", "neg", operator.neg)
absolute = _instruction("absolute", "abs", lambda a: dims.maximum(a, -a))
minimum = _instruction("minimum", "min", dims.minimum)
maximum = _instruction("maximum", "max", dims.maximum)
sqrt = _instruction("sqrt", "sqrt")
floor = _instruction("floor", "floor")
ceil = _instruction("ceil", "ceil")
round_even = _instruction("round_even", "round")
bit_and = _instruction("and", "and")
bit_or = _instruction("or", "or")
bit_xor = _instruction("xor", "xor")
bit_not = _instruction("not", "not")
shift_left = _instruction("shift_left", "shl")
shift_right = _instruction("shift_right", "shr")
leading_zeros = _instruction("leading_zeros", "clz")
equal = _instruction("equal", "eq", _dims_equal)
not_equal = _instruction("not_equal", "ne")
less = _instruction("less", "lt", lambda a, b: _dims_ordered(a + 1, b))
less_equal = _instruction("less_equal", "le", _dims_ordered)

remainder = Elementwise(
    "remainder",
    accepts=NUMBER,
    evaluate=np.fmod,
    scalar=elementary.remainder,
    exact=True,
    on_dims=_on_naturals("%"),
)
"""Has the sign of the dividend."""
modulo = Elementwise(
    "modulo",
    accepts=NUMBER,
    evaluate=np.mod,
    scalar=elementary.modulo,
    exact=True,
    on_dims=_dims_modulo,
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

select = Select(
    "select",
    accepts=ANY,
    evaluate=np.where,
    scalar=KernelBuilder.select,
    exact=True,
    on_dims=lambda condition, a, b: a if condition else b,
)
flush = Elementwise("flush", accepts=FLOAT, evaluate=_flushed, scalar=_flush, exact=True)

exp = Elementwise("exp", accepts=FLOAT, evaluate=np.exp, scalar=elementary.exp)
expm1 = Elementwise("expm1", accepts=FLOAT, evaluate=np.expm1, scalar=elementary.expm1)
log = Elementwise("log", accepts=FLOAT, evaluate=np.log, scalar=elementary.log)
log1p = Elementwise("log1p", accepts=FLOAT, evaluate=np.log1p, scalar=elementary.log1p)
power = Elementwise("power", accepts=FLOAT, evaluate=np.power, scalar=elementary.power)
sin = Elementwise("sin", accepts=FLOAT, evaluate=np.sin, scalar=elementary.sin)
cos = Elementwise("cos", accepts=FLOAT, evaluate=np.cos, scalar=elementary.cos)
atan = Elementwise("atan", accepts=FLOAT, evaluate=np.arctan, scalar=elementary.atan)
tan = Elementwise("tan", accepts=FLOAT, evaluate=np.tan, scalar=elementary.tan)
asin = Elementwise("asin", accepts=FLOAT, evaluate=np.arcsin, scalar=elementary.asin)
acos = Elementwise("acos", accepts=FLOAT, evaluate=np.arccos, scalar=elementary.acos)
sinh = Elementwise("sinh", accepts=FLOAT, evaluate=np.sinh, scalar=elementary.sinh)
cosh = Elementwise("cosh", accepts=FLOAT, evaluate=np.cosh, scalar=elementary.cosh)
asinh = Elementwise("asinh", accepts=FLOAT, evaluate=np.arcsinh, scalar=elementary.asinh)
acosh = Elementwise("acosh", accepts=FLOAT, evaluate=np.arccosh, scalar=elementary.acosh)
atanh = Elementwise("atanh", accepts=FLOAT, evaluate=np.arctanh, scalar=elementary.atanh)
tanh = Elementwise("tanh", accepts=FLOAT, evaluate=np.tanh, scalar=elementary.tanh)
erf = Elementwise(
    "erf", accepts=FLOAT, evaluate=np.frompyfunc(math.erf, 1, 1), scalar=elementary.erf
)
logistic = Elementwise(
    "logistic",
    accepts=FLOAT,
    evaluate=lambda x: np.exp(-np.logaddexp(0, -x)),
    scalar=elementary.logistic,
)
flushed_exp = Elementwise(
    "flushed_exp",
    accepts=FLOAT,
    evaluate=lambda x: _flushed(np.exp(x)),
    scalar=elementary.flushed_exp,
)
"""`flush(exp(x))`, for an `x` that is not above 0."""


def clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    return minimum(maximum(x, low), high)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)
