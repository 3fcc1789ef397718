"""Nested tuples, lists, dicts and dataclasses, taken apart into their arrays and put together."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from trivet.frontends.trace.places import invalid
from trivet.runtime.executable import TensorSpec

NUMBERS = (bool, int, float, complex)


class Leaf:
    """The place of an array or a number."""


class Static(NamedTuple):
    """Anything else, which is part of the structure."""

    item: Any


class Branch(NamedTuple):
    example: Any
    """A container of this kind with nothing of the caller's in it."""
    keys: tuple[Any, ...]
    children: tuple[Tree, ...]


Tree = type[Leaf] | Static | Branch


def is_leaf(item: Any) -> bool:
    return isinstance(item, (*NUMBERS, np.ndarray, TensorSpec)) or (
        hasattr(type(item), "__array__") and not isinstance(item, str | bytes)
    )


def opened(item: Any) -> tuple[Iterable[Any], Iterable[Any]] | None:
    """A container's keys and items. Other classes' instances are not looked into."""
    if isinstance(item, dict):
        return item.keys(), item.values()
    if type(item) in (tuple, list) or (isinstance(item, tuple) and hasattr(item, "_make")):
        return range(len(item)), item
    if dataclasses.is_dataclass(type(item)) and not isinstance(item, TensorSpec):
        names = [field.name for field in dataclasses.fields(item) if hasattr(item, field.name)]
        names += [name for name in getattr(item, "__dict__", ()) if name not in names]
        return names, [getattr(item, name) for name in names]
    return None


def flatten(item: Any, leaf: Callable[[Any], bool] = is_leaf) -> tuple[list[Any], Tree]:
    leaves: list[Any] = []

    def tree(item: Any) -> Tree:
        if (found := opened(item)) is not None:
            keys = tuple(found[0])
            return Branch(_filled(item, keys, [None] * len(keys)), keys, tuple(map(tree, found[1])))
        if not leaf(item):
            return Static(item)
        leaves.append(item)
        return Leaf

    return leaves, tree(item)


def rebuild(tree: Tree, leaves: Iterable[Any]) -> Any:
    return builder(tree)(iter(leaves))


def builder(tree: Tree) -> Callable[[Iterator[Any]], Any]:
    """`rebuild` for one tree, with its decisions made in advance."""
    if isinstance(tree, Static):
        return lambda _: tree.item
    if not isinstance(tree, Branch):
        return next
    example, keys, parts = tree.example, tree.keys, list(map(builder, tree.children))
    if (kind := type(example)) in (tuple, list):
        return lambda leaves: kind([part(leaves) for part in parts])
    return lambda leaves: _filled(example, keys, [part(leaves) for part in parts])


def _filled(example: Any, keys: Sequence[Any], items: list[Any]) -> Any:
    if isinstance(example, tuple | list):
        return getattr(example, "_make", type(example))(items)
    if type(example) is dict:
        return dict(zip(keys, items, strict=True))
    made = copy.copy(example)
    for key, item in zip(keys, items, strict=True):
        (type(made).__setitem__ if isinstance(made, dict) else object.__setattr__)(made, key, item)
    return made


def paths(tree: Tree, stem: str) -> Iterator[str]:
    """How to reach each leaf, as Python would write it."""
    if isinstance(tree, Branch):
        for key, child in zip(tree.keys, tree.children, strict=True):
            plain = isinstance(tree.example, dict | tuple | list)
            yield from paths(child, f"{stem}[{key!r}]" if plain else f"{stem}.{key}")
    elif not isinstance(tree, Static):
        yield stem


def check_open(tree: Tree, subject: str, kinds: type | tuple[type, ...]) -> None:
    """Refuses an object that is not looked into, if it keeps arrays that would be missed."""
    if isinstance(tree, Branch):
        for child in tree.children:
            check_open(child, subject, kinds)
    elif isinstance(tree, Static) and flatten(_held(tree.item), lambda x: isinstance(x, kinds))[0]:
        raise invalid(
            f"{subject} has arrays out of reach, inside a {type(tree.item).__name__}",
            "keep them in tuples, lists, dicts or dataclasses.",
        )


def _held(item: Any) -> Any:
    if isinstance(item, type | ModuleType):
        return None
    if isinstance(item, Mapping):
        return dict(item)
    return list(item) if isinstance(item, list | tuple | deque) else getattr(item, "__dict__", None)


def count(tree: Tree) -> int:
    return sum(1 for _ in paths(tree, ""))


def matching(tree: Tree, item: Any, subject: str, model: str, prefix: bool = False) -> list[Any]:
    """What another nest has in the place of each leaf. Its dicts may be in any order.

    In a `prefix`, one item may stand for all the leaves of a container.
    """
    found = opened(item)
    if prefix and (found is None or not isinstance(tree, Branch)):
        return [item] * count(tree)
    if isinstance(tree, Branch):
        given = dict(zip(*found, strict=True)) if found else {}
        if found and given.keys() == set(tree.keys):
            pairs = zip(tree.keys, tree.children, strict=True)
            return [
                leaf
                for key, child in pairs
                for leaf in matching(child, given[key], f"{subject}[{key!r}]", model, prefix)
            ]
        wanted = _described(tree.example)
    elif isinstance(tree, Static):
        if item is tree.item or (not is_leaf(item) and item == tree.item):
            return []
        wanted = repr(tree.item)
    elif is_leaf(item):
        return [item]
    else:
        wanted = "an array"
    raise invalid(
        f"{subject} is {_described(item)}, but must be {wanted}, as in {model}",
        "give the two the same nesting.",
    )


def _described(item: Any) -> str:
    if (found := opened(item)) is None:
        return "an array" if is_leaf(item) else repr(item)
    keys = list(found[0])
    listed = len(keys) if isinstance(item, tuple | list) else ", ".join(map(repr, keys))
    return f"a {type(item).__name__} of {listed}"
