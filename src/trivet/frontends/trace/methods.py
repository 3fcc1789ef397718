"""The operators, methods and protocols of a traced array, which go to NumPy's functions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from trivet.errors import TraceError
from trivet.frontends import trace
from trivet.frontends.trace.places import invalid, located, passes_keyword, untraceable, user_frame

_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split()  # noqa: SIM905
"""The methods that are the function of the same name."""
_STATIC = "If it is an argument, list it in static_argnums."


def _settled(function: Any, result: Any, *arguments: Any) -> Any:
    in_c_order = function in (np.matmul, np.dot) and np.ndim(result) == 2
    return trace.array.settled(result, arguments, keeps_order=not in_c_order)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    @located
    def apply(*operands: Any) -> Any:
        result = trace.dispatch.operate(ufunc, operands[::-1] if reflected else operands)
        return _settled(ufunc, result, operands)

    return apply


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    """As it stands, reflected, and in place. NumPy's scalars cannot be changed."""
    plain = _operator(ufunc)

    def in_place(self: Any, other: Any) -> Any:
        return plain(self, other) if self.is_scalar else ufunc(self, other, out=self)

    return plain, _operator(ufunc, reflected=True), in_place


def _number(kind: Callable[[Any], Any], use: str, fix: str) -> Callable[..., Any]:
    """Only arithmetic on fixed sizes has a value while it is traced."""

    def convert(self: Any) -> Any:
        if self.weak and not self.is_complex and self.value.array is not None:
            return kind(self.value.array.item())
        raise untraceable(f"{self!r} is used as {use}, but has no value until the call runs", fix)

    return convert


class ArrayMethods:
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operator(np.divmod), _operator(np.divmod, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)

    __bool__ = _number(
        bool,
        "a Python bool, as `if`, `while`, `and`, `or`, `min` and `max` do",
        f"use np.where, &, |, np.minimum, trivet.cond or trivet.while_loop. {_STATIC}",
    )
    _index = _number(
        int,
        "a Python int",
        f"loop with trivet.scan, and make arrays with like=x, as in np.zeros(n, like=x). {_STATIC}",
    )
    __int__ = _number(int, "a Python int", f"use .astype(int). {_STATIC}")
    __float__ = _number(
        float,
        "a Python float",
        "use NumPy's functions and not those of math. To store it in an array, make that with "
        f"like=x, as in np.zeros(3, like=x). {_STATIC}",
    )
    __complex__ = _number(complex, "a Python complex", f"use .astype(complex). {_STATIC}")

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        rounded = np.round(self, ndigits or 0).astype(int if ndigits is None else self.dtype)
        rounded.weak = self.weak or (ndigits is None and not self.ndim)
        return rounded

    def __index__(self) -> int:
        try:
            return int(self._index())
        except TraceError:
            # np.zeros converts a shape before it looks at `like`, and then hands on the original.
            # If it should use this number instead, it fails.
            if sys._getframe(1) is user_frame() and passes_keyword("like"):
                return -1
            raise

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise untraceable(
            f"{self!r} is turned into a NumPy array, but has no elements until the call runs",
            "leave out np.asarray, and use np.stack to join traced arrays. To assign into a plain "
            "array or index one, make it with like=x, as in np.asarray(table, like=x).",
        )

    @located
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        outs = [out for out in options.get("out", ()) if isinstance(out, ArrayMethods)]
        result = trace.dispatch.call_ufunc(ufunc, method, operands, options)
        return _settled(ufunc, result, operands, outs)

    @located
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = trace.dispatch.call_function(function, args, kwargs)
        return _settled(function, result, args, [*kwargs.values()])

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        np.empty(()).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return trace.namespace.NAMESPACE

    @located
    def __getitem__(self: Any, key: Any) -> Any:
        return trace.indexing.get(self, key)

    @located
    def __setitem__(self: Any, key: Any, new: Any) -> None:
        self.overwrite(trace.indexing.put(self, key, new))

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        if not isinstance(length := self.sizes[0], int):
            raise untraceable(
                f"the length of {self!r} is not known until the call runs",
                "use x.shape[0] in place of len(x), and trivet.scan in place of a `for` over x.",
            )
        return length

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self: Any, *_: Any) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def copy(self: Any, order: Any = "C") -> Any:
        return self.snapshot() if self.is_scalar else np.copy(self, order)

    def __format__(self, _: str) -> str:
        return repr(self)

    def __getattr__(self: Any, name: str) -> Any:
        if name in _FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise _Missing(
                str(untraceable(f"a traced array has no .{name}", "do that outside the function."))
            )
        raise AttributeError(f"a traced array has no attribute {name!r}")

    @property
    def T(self: Any) -> Any:
        return np.transpose(self)

    @property
    def mT(self: Any) -> Any:
        return np.swapaxes(self, -1, -2)

    @property
    def real(self: Any) -> Any:
        return np.real(self)

    @real.setter
    def real(self: Any, new: Any) -> None:
        np.real(self)[...] = new

    @property
    def imag(self: Any) -> Any:
        return np.imag(self)

    @imag.setter
    def imag(self: Any, new: Any) -> None:
        np.imag(self)[...] = new

    @property
    def flat(self: Any) -> Any:
        return _Flat(self)

    @flat.setter
    def flat(self: Any, new: Any) -> None:
        self[...] = np.resize(np.asarray(new, like=self), self.shape)

    @property
    def itemsize(self: Any) -> Any:
        return self.dtype.itemsize

    @property
    def nbytes(self: Any) -> Any:
        return self.size * self.itemsize

    device = "cpu"

    def to_device(self, device: str, *, stream: None = None) -> Any:
        return self

    def conj(self: Any) -> Any:
        return np.conjugate(self) if self.is_complex else self

    conjugate = conj

    @located
    def astype(
        self: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", **more: Any
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise invalid(f"{self.dtype} cannot be cast to {np.dtype(dtype)} as {casting!r}")
        same = self.dtype == dtype and not more.get("copy", True)
        return self if same else _settled(None, trace.operands.cast(self, dtype), self)

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self: Any, *axes: Any) -> Any:
        whole = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
        return np.transpose(self, axes[0] if whole else axes or None)

    def flatten(self: Any, order: Any = "C") -> Any:
        return self.ravel(order).snapshot()

    def clip(self: Any, min: Any = None, max: Any = None, **options: Any) -> Any:
        return np.clip(self, min, max, **options)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, *args, **kwargs)

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return np.compress(condition, self, *args, **kwargs)


class _Flat:
    """`x.flat`, which reads copies and writes through, whatever the layout."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @located
    def __getitem__(self, key: Any) -> Any:
        return trace.views.flattened(self._array)[key].snapshot()

    @located
    def __setitem__(self, key: Any, new: Any) -> None:
        trace.views.flattened(self._array)[key] = new

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]

    def __len__(self) -> int:
        return len(self[:])


class _Missing(TraceError, AttributeError):
    """`hasattr` must still answer."""
