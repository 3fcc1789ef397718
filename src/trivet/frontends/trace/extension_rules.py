"""Turns an extension's rules, which take traced arrays, into those that the transforms ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from trivet import ops
from trivet.errors import InputError, UnsupportedError
from trivet.frontends.trace import mapping, trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.calculus import conjugate
from trivet.frontends.trace.operands import traced
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Graph, InvalidNode, Node, NoRule, Tangents, TensorType, Value
from trivet.ops.contract import check_shape
from trivet.ops.extensions import Options
from trivet.ops.views import all_mapped, or_zeros
from trivet.runtime.host.extensions import evaluate
from trivet.transforms.replay import staged
from trivet.transforms.vectorize import Vectorizer

if TYPE_CHECKING:
    from trivet.frontends.trace.extension import Extension

_T = TypeVar("_T")


class Form(NamedTuple):
    """What a traced array has beside its parts."""

    is_complex: bool
    weak: bool


def forms_of(arrays: Iterable[TracedArray]) -> tuple[Form, ...]:
    return tuple(Form(x.is_complex, x.weak) for x in arrays)


@dataclass(frozen=True, eq=False, repr=False)
class Use:
    """The definition of one node. That may have further inputs, which its lowering reads."""

    extension: Extension
    options: Options
    operands: tuple[Form, ...]
    results: tuple[Form, ...]
    tree: trees.Tree
    """Of the results."""
    depth: int = 0
    """How many first axes `vmap` has added that the rules cannot take."""

    @property
    def name(self) -> str:
        return self.extension.name

    def __repr__(self) -> str:
        return repr(self.name)

    def _identity(self) -> tuple[Any, ...]:
        """The options' text tells 1 from 1.0, and 0.0 from -0.0."""
        forms = self.operands, self.results
        return self.extension, self.options, repr(self.options), forms, self.depth

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Use) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def on_host(self, node: Node) -> Sequence[Value]:
        results = _arrays(self.results, node.outputs)
        sizes = current().dims([size for y in results for size in y.sizes])
        types, kinds = [y.type for y in node.outputs], tuple((y.dtype, y.ndim) for y in results)
        return ops.host(evaluate, [sizes, *node.inputs], types, extension=self, kinds=kinds)

    def evaluated(self, parts: Sequence[Array]) -> Sequence[Any]:
        assert self.extension.evaluate is not None
        operands = map(_plain, self.operands, _grouped(self.operands, parts))
        result = self.extension.evaluate(*operands, **dict(self.options))
        if isinstance(self.tree, trees.Branch) and not isinstance(self.tree.example, tuple):
            return trees.matching(self.tree, result, "the result", "its types")
        return trees.flatten(result)[0]

    def tangents(self, node: Node, tangents: Tangents) -> Tangents:
        if (rule := self.extension.derivative) is None:
            raise NoRule
        self._check_closed(node, tangents)
        operands, results = _arrays(self.operands, node.inputs), _arrays(self.results, node.outputs)
        given: list[TracedArray | None] = [
            TracedArray(*map(or_zeros, changes, x.parts), weak=x.weak)
            if any(changes) or not self.extension.skips_zeros
            else None
            for x, changes in zip(operands, _grouped(self.operands, tangents), strict=True)
        ]

        def push(xs: Sequence[Any], ys: Sequence[Any], changes: Sequence[Any]) -> Any:
            result = trees.rebuild(self.tree, ys)
            found = rule(tuple(xs), result, tuple(changes), **dict(self.options))
            return self._fitted(node, "derivative", self.tree, found, ys)

        return _parts(self._for_each_case(push, operands, results, given), results)

    def cotangents(self, node: Node, cotangents: Tangents, linear: Sequence[bool]) -> Tangents:
        if (rule := self.extension.transpose) is None:
            raise NoRule
        self._check_closed(node, linear)
        flags = tuple(map(any, _grouped(self.operands, linear)))
        known = (
            or_zeros(None if is_ else x, x) for x, is_ in zip(node.inputs, linear, strict=True)
        )
        operands = _arrays(self.operands, known)
        given = _arrays(self.results, map(or_zeros, cotangents, node.outputs))

        def pull(xs: Sequence[Any], changes: Sequence[Any]) -> Any:
            found = rule(tuple(xs), trees.rebuild(self.tree, changes), flags, **dict(self.options))
            found = (found,) if isinstance(found, TracedArray) else found
            return self._fitted(node, "transpose", trees.flatten(tuple(xs))[1], found, xs)

        pulled = self._for_each_case(pull, operands, list(map(conjugate, given)))
        found = _parts([None if x is None else conjugate(x) for x in pulled], operands)
        return [*found, *[None] * (len(linear) - len(found))]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Sequence[Value]:
        """It stays one node, so that its own derivative is still used afterwards."""
        extension, lowering = self.extension, node["lowering"]
        if lowering is None and not extension.batches:
            raise NoRule
        uniform = lowering is None or extension.derivative or extension.transpose
        count = sum(1 + form.is_complex for form in self.operands) if uniform else 0
        inputs = [*all_mapped(node.inputs[:count], mapped[:count], size), *node.inputs[count:]]
        made: Graph | list[TensorType]
        if lowering is None:
            made = [TensorType(y.dtype, (size, *y.shape)) for y in node.outputs]
        else:
            flags, types = [*[True] * count, *mapped[count:]], [x.type for x in inputs]
            made, _ = staged(lambda *xs: Vectorizer(size).map(lowering, xs, flags), types)
        use = self if extension.batches else replace(self, depth=self.depth + 1)
        return ops.extension(use, inputs, self.options, made)

    def _for_each_case(self, rule: Callable[..., Any], *arguments: Sequence[Any]) -> Any:
        def within(depth: int, *arguments: Sequence[Any]) -> Any:
            if depth == self.depth:
                return rule(*arguments)
            return mapping.vmap(lambda *cases: within(depth + 1, *cases), arguments, {}, 0, 0)

        return within(0, *arguments)

    def _check_closed(self, node: Node, moving: Sequence[object]) -> None:
        if any(moving[sum(1 + form.is_complex for form in self.operands) :]):
            raise UnsupportedError(
                f"at {node.origin}, the lowering of extension {self.name!r} reads an array that is "
                f"being differentiated, and its rules cannot know of it.\n"
                f"Fix: pass it as an operand."
            )

    def _fitted(
        self, node: Node, role: str, tree: trees.Tree, found: Any, like: Sequence[TracedArray]
    ) -> list[TracedArray | None]:
        """What a rule gave, as an array or None for each of `like`."""
        subject = f"the {role} of extension {self.name!r}"
        leaves, _ = trees.flatten(found, lambda item: item is None or trees.is_leaf(item))
        if found is None:
            leaves = [None] * len(like)
        elif isinstance(found, dict):
            leaves = trees.matching(tree, found, subject, "the result", prefix=True)
        try:
            if len(leaves) != len(like):
                raise InvalidNode(f"{subject} gives {len(leaves)} arrays, not {len(like)}")
            return [
                None if leaf is None or not x.part_type.is_float else check_like(leaf, x, subject)
                for leaf, x in zip(leaves, like, strict=True)
            ]
        except InvalidNode as error:
            raise InputError(f"at {node.origin}, {error}.\nFix: correct that rule.") from None


def check_like(item: Any, like: TracedArray, subject: str, same_dtype: bool = False) -> TracedArray:
    """The item in the other's dtype. A real array takes the real part of a complex one."""
    x = traced(item)
    if x.ndim != like.ndim or (same_dtype and x.dtype != like.dtype):
        raise InvalidNode(f"{subject} gives {x!r}, but must give {like!r}")
    check_shape(x.sizes, like.sizes, f"what {subject} gives")
    return x if same_dtype else traced(x, like.dtype)


def _grouped(forms: Sequence[Form], parts: Iterable[_T]) -> list[list[_T]]:
    given = iter(parts)
    return [list(islice(given, 1 + form.is_complex)) for form in forms]


def _arrays(forms: Sequence[Form], parts: Iterable[Value]) -> list[TracedArray]:
    pairs = zip(forms, _grouped(forms, parts), strict=True)
    return [TracedArray(*group, weak=form.weak) for form, group in pairs]


def _parts(changes: Sequence[TracedArray | None], like: Sequence[TracedArray]) -> Tangents:
    pairs = zip(changes, like, strict=True)
    return [part for d, x in pairs for part in ([None] * len(x.parts) if d is None else d.parts)]


def _plain(form: Form, parts: Sequence[Array]) -> Any:
    """A copy, since the function may keep or change it, and the parts lie in the run's scratch."""
    if form.is_complex:
        array = np.empty(parts[0].shape, np.promote_types(parts[0].dtype, np.complex64))
        array.real, array.imag = parts
    else:
        array = np.array(parts[0], order="C")
    return array.item() if form.weak and not array.ndim else array
