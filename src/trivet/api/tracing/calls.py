"""Takes a call's arguments apart: the arrays to run on, and a key for all that is compiled in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trivet.errors import InputError
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.places import escaped, invalid
from trivet.frontends.trace.recording import Traceable
from trivet.ir.dtypes import Array
from trivet.runtime.executable import TensorSpec

_DTYPES = {kind: np.dtype(kind) for kind in trees.NUMBERS}
_READABLE = 0x101
"""NumPy's flags for an array that is C-contiguous and aligned."""
Place = int | str
"""An argument's position or name."""


def gather(items: Iterable[Any], key: list[Any], arrays: list[Array]) -> None:
    """As `trees.flatten` would, and faster."""
    for item in items:
        kind = type(item)
        if kind is np.ndarray and item.flags.num & _READABLE == _READABLE:
            key += item.dtype, item.shape
            arrays.append(item)
        elif kind in _DTYPES:
            key.append(kind)
            arrays.append(np.array(item, _DTYPES[kind]))
        elif kind is tuple or kind is list:
            key += kind, len(item)
            gather(item, key, arrays)
        elif (found := trees.opened(item)) is not None:
            key += kind, tuple(found[0])
            gather(found[1], key, arrays)
        elif trees.is_leaf(item):
            arrays.append(array := _readable(item))
            key += array.dtype, array.shape
        else:
            key += kind, item


def gathered(items: Iterable[Any]) -> list[Array]:
    arrays: list[Array] = []
    try:
        gather(items, [], arrays)
    except OverflowError as error:
        raise unfit(error) from None
    return arrays


def unfit(error: Exception) -> InputError:
    return invalid(
        f"an argument can be neither traced nor compiled in ({error})",
        "pass arrays, numbers of 64 bits or hashable objects, in tuples, lists or dicts.",
    )


def _readable(item: Any) -> Array:
    if isinstance(item, TracedArray):
        raise escaped()
    if isinstance(item, np.ma.MaskedArray | np.matrix | TensorSpec):
        raise invalid(f"an argument is a {type(item).__name__}", "pass a plain array.")
    return np.array(item, order="C")


class Static:
    """An argument that is compiled in. Equal ones give equal code, so 1 is not 1.0."""

    __slots__ = ("_key", "item")

    def __init__(self, item: Any) -> None:
        self.item: Any = unmarked(item)
        self._key = _contents(self.item)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key


def _contents(item: Any) -> object:
    if (found := trees.opened(item)) is not None:
        return type(item), tuple(found[0]), tuple(map(_contents, found[1]))
    if isinstance(item, float | complex | np.ndarray | np.generic):
        array = np.asarray(item)
        return type(item), array.dtype, array.shape, array.tobytes()
    return type(item), item


@dataclass(frozen=True)
class Parameters:
    """What was said of a function's arguments, each under both its position and its name."""

    names: tuple[str, ...] = ()
    static: frozenset[Place] = frozenset()
    free: Mapping[Place, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, function: Callable[..., Any], static: Iterable[Place] = (), free: Any = None
    ) -> Parameters:
        try:
            declared = inspect.signature(function).parameters
        except (TypeError, ValueError):  # a builtin, which may take anything
            declared = inspect.signature(lambda *args, **kwargs: None).parameters
        names = tuple(p.name for p in declared.values() if p.kind < p.VAR_POSITIONAL)
        kinds = {p.kind for p in declared.values()}

        def aliases(place: Place) -> list[Place]:
            if place in names:
                return [place, names.index(place)]
            if isinstance(place, int) and 0 <= place < len(names):
                return [place, names[place]]
            rest = inspect.Parameter.VAR_KEYWORD if isinstance(place, str) else _MORE
            if place not in declared and (rest not in kinds or str(place).startswith("-")):
                raise invalid(
                    f"the function has no argument {place!r}",
                    f"name one of {', '.join(declared)}, or count them from 0.",
                )
            return [place]

        free = {} if free is None else free
        if not isinstance(free, Mapping) or not all(
            isinstance(axis, int | np.integer) for some in free.values() for axis in several(some)
        ):
            raise invalid(f"free_axes is {free!r}", "pass a dict of axes, as in {'x': 0}.")
        axes = {alias: several(n) for place, n in free.items() for alias in aliases(place)}
        return cls(names, frozenset(alias for place in static for alias in aliases(place)), axes)

    def marked(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        static = self.static
        return (
            tuple([Static(x) if n in static else x for n, x in enumerate(args)]),
            {name: Static(x) if name in static else x for name, x in kwargs.items()},
        )

    def traceable(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        **options: bool,
    ) -> Traceable:
        """For arguments that are `marked`. Any of their arrays may be a spec."""
        specs: list[TensorSpec] = []
        weak: set[int] = set()
        shapes: dict[Place, trees.Tree] = {}
        given: list[tuple[Place, Any]] = [*enumerate(args), *kwargs.items()]
        for place, argument in given:
            leaves, shapes[place] = trees.flatten(argument)
            _check_free(leaves, self.free.get(place, ()), self._name(place))
            paths = trees.paths(shapes[place], self._name(place))
            for leaf, path in zip(leaves, paths, strict=True):
                weak |= {len(specs)} if type(leaf) in _DTYPES else set()
                specs.append(_spec(leaf, path, self.free.get(place, ())))
        if len({spec.name for spec in specs}) < len(specs):
            raise invalid("two inputs have one name", "give each TensorSpec a name of its own.")
        return Traceable(_Body(function, shapes), tuple(specs), frozenset(weak), **options)

    def _name(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self.names[place] if place < len(self.names) else f"args[{place - len(self.names)}]"


_MORE = inspect.Parameter.VAR_POSITIONAL


@dataclass(frozen=True)
class _Body:
    function: Callable[..., Any]
    arguments: Mapping[Place, trees.Tree]

    def __call__(self, arrays: Sequence[TracedArray]) -> Any:
        leaves = iter(arrays)
        given = {place: unmarked(trees.rebuild(x, leaves)) for place, x in self.arguments.items()}
        named = {place: given.pop(place) for place in self.arguments if isinstance(place, str)}
        return self.function(*given.values(), **named)


def unmarked(argument: Any) -> Any:
    return argument.item if isinstance(argument, Static) else argument


def several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _check_free(leaves: Sequence[Any], axes: Sequence[int], name: str) -> None:
    """In a nest, an axis is free in each array that has it."""
    for axis in axes:
        ranks = [len(x.shape or ()) if isinstance(x, TensorSpec) else np.ndim(x) for x in leaves]
        if ranks and not -max(ranks) <= axis < max(ranks):
            raise invalid(f"free_axes has axis {axis} for {name}, which lacks it", "leave it out.")


def _spec(leaf: Any, path: str, free: Sequence[int]) -> TensorSpec:
    if isinstance(leaf, TensorSpec):
        axes = leaf.shape
        if axes is None or not all(n is None or isinstance(n, str) or _is_size(n) for n in axes):
            raise invalid(
                f"the shape of {leaf.name!r} is {axes}", "give a size or a name per axis."
            )
        return TensorSpec(
            leaf.name, np.dtype(leaf.dtype), tuple(int(n) if _is_size(n) else n for n in axes)
        )
    array = np.asarray(leaf, _DTYPES.get(type(leaf)))
    # Code for a free axis takes it to be at least 1.
    freed = {n % array.ndim for n in free if -array.ndim <= n < array.ndim and array.shape[n]}
    shape = tuple(
        f"{path}.shape[{n}]" if n in freed else size for n, size in enumerate(array.shape)
    )
    return TensorSpec(path, array.dtype.newbyteorder("="), shape)


def _is_size(item: Any) -> bool:
    return isinstance(item, int | np.integer) and bool(item >= 0)
