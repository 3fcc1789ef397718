"""`trivet.Extension`: an op of the user's, which is defined in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from trivet import ops
from trivet.errors import InputError
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.extension_rules import Form, Use, check_like, forms_of
from trivet.frontends.trace.operands import as_shape, spread_to, traced
from trivet.frontends.trace.places import escaped, invalid, located, untraceable
from trivet.frontends.trace.recording import parts_of, regrouped, stage
from trivet.ir import dims
from trivet.ir.builder import innermost
from trivet.ir.graph import Graph, TensorType

Rule = Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Extension:
    """An op of your own. Call it with arrays, and with hashable options by name.

    Each function below also gets those options. A result is an array or any nest of them.

    Args:
        name: What programs, plans and errors call it. It need not be unique.
        evaluate: `evaluate(*arrays)` computes it on plain arrays, and must be pure. Compiled code
            calls it if there is no lowering, and is then outside the same-bits promise.
        types: `types(*operands)` gives arrays with the result's shapes and dtypes, whose elements
            are never computed. By default the result is like the lowering's, or the first operand.
        lowering: `lowering(*operands)` computes it in NumPy code that can be traced.
        derivative: `derivative(operands, result, tangents)` gives the result's tangent, and must be
            linear in the tangents. By default it is the lowering's.
        transpose: `transpose(operands, cotangent, linear)` gives a cotangent for each operand
            whose flag in `linear` is set. Reverse mode needs it if the op is applied to tangents.
        batches: Whether the functions also take operands that all have the same further first
            axes. `vmap` then makes one call of `evaluate`, and not one per case.
        skips_zeros: Whether `derivative` gets None, not zeros, for an operand that does not move.
    """

    name: str
    evaluate: Rule | None = None
    _: KW_ONLY
    types: Rule | None = None
    lowering: Rule | None = None
    derivative: Rule | None = None
    transpose: Rule | None = None
    batches: bool = False
    skips_zeros: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"an extension's name is {self.name!r}.\nFix: pass a string first.")
        for role in ("evaluate", "types", "lowering", "derivative", "transpose"):
            if (rule := getattr(self, role)) is not None and not callable(rule):
                raise InputError(f"{role} of {self.name!r} is {rule!r}.\nFix: pass a function.")
        if self.evaluate is None and self.lowering is None:
            raise InputError(
                f"extension {self.name!r} has no definition.\nFix: pass evaluate or lowering."
            )

    def __call__(self, /, *operands: Any, **options: Any) -> Any:
        if innermost() is not None:
            return _recorded(self, operands, options)
        if any(isinstance(x, TracedArray) for x in operands):
            raise escaped()
        return cast(Rule, self.evaluate or self.lowering)(*operands, **options)

    def __repr__(self) -> str:
        return f"<trivet.Extension {self.name!r}>"


@located
def _recorded(extension: Extension, given: Sequence[Any], options: dict[str, Any]) -> Any:
    name, lowering = extension.name, extension.lowering
    for key, option in options.items():
        try:
            hash(option)
        except TypeError:
            raise invalid(
                f"the option {key} of extension {name!r} is {option!r}, which cannot be hashed",
                "pass arrays by position, and tuples in place of lists.",
            ) from None
    operands = [traced(x).snapshot() for x in given]
    inputs = parts_of(operands)
    made: Graph | list[TensorType]
    if lowering is None:
        results, tree = _declared(extension, operands, options)
        made = [part.type for part in parts_of(results)]
    else:
        made, captured, results, tree = stage(lambda xs: lowering(*xs, **options), operands)
        inputs += captured
        _check_sized(name, made)
        if extension.types is not None:
            declared, nesting = _declared(extension, operands, options)
            subject = f"the lowering of extension {name!r}"
            found = trees.matching(nesting, trees.rebuild(tree, results), subject, "its types")
            for y, like in zip(found, declared, strict=True):
                check_like(y, like, subject, same_dtype=True)
    if not results:
        raise invalid(f"extension {name!r} has no result", "give arrays in types or the lowering.")
    pairs = tuple(sorted(options.items()))
    forms = tuple(Form(y.is_complex, weak=False) for y in results)
    use = Use(extension, pairs, forms_of(operands), forms, tree)
    return trees.rebuild(tree, regrouped(ops.extension(use, inputs, pairs, made), results))


def _check_sized(name: str, lowering: Graph) -> None:
    """Whoever reads the op without its lowering must be able to tell its results' sizes."""
    found = {symbol for node in lowering.walk() for symbol in node.attributes.get("binds", ())}
    if any(dims.symbols(*y.shape) & found for y in lowering.outputs):
        raise untraceable(
            f"the lowering of extension {name!r} gives a result whose size depends on data",
            "give a result of a fixed size, and cut that outside the extension.",
        )


def _declared(
    extension: Extension, operands: Sequence[TracedArray], options: dict[str, Any]
) -> tuple[list[TracedArray], trees.Tree]:
    """Stand-ins for the results."""
    operands = [x.snapshot() for x in operands]
    rule = extension.types or (lambda *xs, **_: xs[0] if xs else None)
    leaves, tree = trees.flatten(rule(*operands, **options))
    for leaf in leaves:
        if getattr(leaf, "shape", None) is None:
            raise invalid(
                f"types of extension {extension.name!r} gives {leaf!r}, which has no shape",
                "give an array like each result, as in np.empty_like(x, shape=(2, 3)).",
            )
    zeros = [spread_to(traced(np.zeros((), x.dtype)), as_shape(x.shape)) for x in leaves]
    return zeros, tree
