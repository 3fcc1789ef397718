"""`kernel.Builder`: declarations and control."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from trivet.ir import dims, dtypes
from trivet.kernel.buffers import Buffer
from trivet.kernel.built import Body, Kernel
from trivet.kernel.draft import Draft
from trivet.kernel.misuse import Place, checked_count, checked_dtype, checked_name, misuse, within
from trivet.kernel.values import Operand, Value, Variable, as_dim, as_index, common_dtype, typed
from trivet.kir.nodes import Access, Expr

_T = TypeVar("_T")
_ACCESSES = ("read", "write", "update")
_LONGEST = 2**40
_MOST_IDS = 2**31 - 1


class Builder:
    """Builds a kernel, which runs once for each of `lanes` lanes in each of `groups` workgroups.

    Python's own loops and conditions run now, and those that the methods give run with the kernel.
    Misuse raises `ModelError`, with the line and the fix.
    """

    def __init__(self, name: str, *, lanes: int = 1, groups: int = 1) -> None:
        lanes = checked_count("lanes", lanes, _MOST_IDS)
        self._draft = draft = Draft(checked_name("a kernel", name), lanes)
        (group,) = draft.grid(checked_count("groups", groups, 2**32 - 1))
        self._lane, self._group = Value(draft, draft.lane), Value(draft, group)
        self._buffers: dict[str, Buffer] = {}
        self._unentered: dict[object, Place] = {}
        self._open = 0

    @property
    def lanes(self) -> int:
        return self._draft.lanes

    @property
    def lane(self) -> Value:
        """This lane's number in its workgroup."""
        return self._lane

    @property
    def group(self) -> Value:
        """The number of this lane's workgroup. `divmod` makes a grid of two axes from it."""
        return self._group

    # Memory

    def buffer(self, name: str, access: str, dtype: DTypeLike, length: int) -> Buffer:
        """An array of the caller's, which the kernel will "read", "write" or "update"."""
        if not isinstance(access, str) or access not in _ACCESSES:
            what = f"a buffer's access is {reprlib.repr(access)}"
            raise misuse(
                what, "call buffer(name, access, dtype, length) with read, write or update"
            )
        if checked_name("a buffer", name) in self._buffers:
            raise misuse(f"two buffers are named {name!r}", "give each a name of its own")
        return self._declared(name, Access(access), dtype, length)

    def shared(self, name: str, dtype: DTypeLike, length: int) -> Buffer:
        """Memory for the lanes of one workgroup. It starts with nothing in it."""
        return self._declared(self._unused(name), Access.SHARED, dtype, length)

    def local(self, name: str, dtype: DTypeLike, length: int) -> Buffer:
        """Memory for one lane. It starts with nothing in it."""
        return self._declared(self._unused(name), Access.LOCAL, dtype, length)

    def _unused(self, name: str) -> str:
        """A function that declares scratch may be called twice."""
        found, count = checked_name("a buffer", name), 1
        while found in self._buffers:
            found = f"{name}_{(count := count + 1)}"
        return found

    def _declared(self, name: str, access: Access, dtype: DTypeLike, length: int) -> Buffer:
        self._draft.check_open()
        length = checked_count(f"the length of {name!r}", length, _LONGEST)
        declared = self._draft.buffer(name, checked_dtype(dtype), length, access)
        return self._buffers.setdefault(name, Buffer(self._draft, declared))

    # Values

    def constant(self, number: float, dtype: DTypeLike) -> Value:
        return Value(self._draft, typed(self._draft, number, checked_dtype(dtype), "the constant"))

    def variable(self, initial: Operand, dtype: DTypeLike | None = None) -> Variable:
        """Without a dtype, a Python float makes a float32, and a Python int an index."""
        found, is_index = common_dtype((initial,), "variable")
        if dtype is not None:
            found, is_index = checked_dtype(dtype), False
        return Variable(self._draft, typed(self._draft, initial, found, "the variable"), is_index)

    def select(self, condition: Operand, then: Operand, otherwise: Operand) -> Value:
        """Both sides are computed. Guard a load that may be out of bounds with `when`."""
        draft, (dtype, is_index) = self._draft, common_dtype((then, otherwise), "select")
        sides = typed(draft, then, dtype), typed(draft, otherwise, dtype)
        return Value(draft, draft.select(self._condition(condition), *sides), is_index)

    def _condition(self, condition: Operand) -> Expr:
        return typed(self._draft, condition, dtypes.boolean, "a condition")

    # Control

    def loop(
        self, start: Operand, stop: Operand | None = None, step: int = 1
    ) -> AbstractContextManager[Value]:
        """`with k.loop(...) as i` repeats its block for each `i` of such a `range`."""
        return _Block(self, self._loop(Place.here(), start, stop, step))

    @contextmanager
    def _loop(
        self, place: Place, start: Operand, stop: Operand | None, step: int
    ) -> Iterator[Value]:
        draft = self._draft
        if not isinstance(step, int | np.integer) or not 0 < abs(step := int(step)) <= _MOST_IDS:
            what = f"a loop's step is {reprlib.repr(step)}"
            raise misuse(what, f"use a Python int within ±{_MOST_IDS:,} but 0, or else k.repeat")
        ends = (0, start) if stop is None else (start, stop)
        first, end = (as_index(draft, x, "a loop's bound") for x in ends)
        span = end - first if step > 0 else first - end
        turns = as_dim(draft, (span + (abs(step) - 1)) // abs(step), "a loop's length")
        with draft.loop(0, turns if dims.bounds(turns)[1] > 0 else 0) as turn, draft.nested(place):
            yield first + Value(draft, turn) * step

    def repeat(self, condition: Callable[[], Operand]) -> AbstractContextManager[None]:
        """`with k.repeat(lambda: i < n)` repeats its block for as long as that is true."""
        if not callable(condition):
            what = "repeat is given a value, which could never change"
            raise misuse(what, "give it a function, as in k.repeat(lambda: i < n)")
        return _Block(self, self._repeat(Place.here(), condition))

    @contextmanager
    def _repeat(self, place: Place, condition: Callable[[], Operand]) -> Iterator[None]:
        running = self._draft.variable(self._condition(condition()))
        with self._draft.repeat(running), self._draft.nested(place):
            yield
            running.value = self._condition(condition())

    def when(self, condition: Operand) -> AbstractContextManager[None]:
        """`with k.when(...)` runs its block in the lanes for which the condition is true."""
        return _Block(self, self._when(Place.here(), condition))

    @contextmanager
    def _when(self, place: Place, condition: Operand) -> Iterator[None]:
        with self._draft.when(self._condition(condition)), self._draft.nested(place):
            yield
        self._draft.follows_when = True

    def otherwise(self) -> AbstractContextManager[None]:
        """`with k.otherwise()` is the other branch of the `when` that has just ended."""
        return _Block(self, self._otherwise(Place.here()))

    @contextmanager
    def _otherwise(self, place: Place) -> Iterator[None]:
        if not self._draft.follows_when:
            what = "otherwise does not come straight after the block of a when"
            raise misuse(what, "move it there, or give it a condition with k.when(~...)")
        with self._draft.otherwise(), self._draft.nested(place):
            yield

    def barrier(self) -> None:
        """Waits for all lanes of the workgroup. Each then sees what the others have stored."""
        self._draft.barrier()

    def region(self, name: str) -> AbstractContextManager[None]:
        """`with k.region(name)` names a part, for errors and profiles. Values outlive it."""
        if not isinstance(name, str) or not name or not name.isprintable() or "/" in name:
            what = f"the name of a region is {reprlib.repr(name)}"
            raise misuse(what, "use printable text with no /, which joins the names of nested ones")
        return _Block(self, self._region(name))

    @contextmanager
    def _region(self, name: str) -> Iterator[None]:
        with self._draft.region(name), within(name):
            yield

    def build(self) -> Kernel:
        """Ends the kernel, and validates all that holds for every target."""
        draft = self._draft
        draft.check_open()
        for place in self._unentered.values():
            raise misuse("a block is made and never entered", "put `with` before the call", place)
        if self._open:
            raise misuse("build is called inside a block", "call it after the `with` has ended")
        if not any(x.access in ("write", "update") for x in self._buffers.values()):
            what = f"kernel {draft.name!r} has no result"
            raise misuse(what, "declare a buffer with the access 'write' or 'update'")
        draft.ended = "is already built"
        return Kernel(Body(draft.finish(), draft.places))


class _Block(Generic[_T]):
    """Notices a `with` that is forgotten, repeated, or left by an exception."""

    def __init__(self, builder: Builder, inner: AbstractContextManager[_T]) -> None:
        self._builder, self._inner = builder, inner
        builder._unentered[self] = Place.here()

    def __enter__(self) -> _T:
        self._builder._draft.check_open()
        if self._builder._unentered.pop(self, None) is None:
            raise misuse("a block is entered twice", "call the builder again for each `with`")
        given = self._inner.__enter__()
        self._builder._open += 1
        return given

    def __exit__(self, kind: type[BaseException] | None, *others: Any) -> None:
        self._builder._open -= 1
        if kind is not None:
            self._builder._draft.ended = f"was left unfinished by a {kind.__name__} in a block"
        self._inner.__exit__(kind, *others)

    def __iter__(self) -> NoReturn:
        raise misuse("a block is used with `for`", "write `with k.loop(...) as i:`")
