"""Reads a request for inference, and writes its response."""

from __future__ import annotations

import reprlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray
from starlette.responses import Response

from trivet.runtime.executable import TensorSpec
from trivet.serve import bodies
from trivet.serve.inference import tensors
from trivet.serve.inference.metadata import VERSION, Ports
from trivet.serve.inference.tensors import compact, invalid
from trivet.serve.limits import Limits

_T = TypeVar("_T")
_Json = dict[str, Any]
_HEADER = "Inference-Header-Content-Length"
_KINDS: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}
_EXTENSIONS = "classification", "sequence_id", "shared_memory_region"
"""Triton's parameters that would change an answer, and so cannot be passed over."""
_AXES, _LARGEST = 32, 2**31 - 1


@dataclass(frozen=True)
class Inference:
    id: str | None
    feeds: dict[str, NDArray[Any]]
    outputs: dict[str, bool]
    """Those to give, in order, and whether each is wanted as bytes."""


def read(body: bytes, headers: Mapping[str, str], ports: Ports, limits: Limits) -> Inference:
    length = headers.get(_HEADER, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and 0 <= int(length) <= len(body)):
        raise invalid(_HEADER, f"is {reprlib.repr(length)}, but the body has {len(body):,} bytes")
    request = bodies.parsed(body[: int(length)], limits, finite=False)
    binary = _optional(_parameters(request, ""), "parameters.", "binary_data_output", bool)
    outputs = {}
    for at, output, spec in _named(request, "outputs", ports.outputs):
        own = _optional(_parameters(output, at), f"{at}parameters.", "binary_data", bool)
        outputs[spec.name] = bool(binary if own is None else own)
    return Inference(
        _optional(request, "", "id", str),
        _feeds(request, memoryview(body)[int(length) :], ports),
        outputs or dict.fromkeys(ports.outputs, bool(binary)),
    )


def written(
    inference: Inference, results: Mapping[str, Any], ports: Ports, limits: Limits, accepted: str
) -> Response:
    """`accepted` is the request's Accept-Encoding."""
    _check_sizes(inference.outputs, results, limits)
    outputs, blocks = [], []
    for name, binary in inference.outputs.items():
        array, datatype = results[name], str(tensors.datatype_of(ports.outputs[name]))
        output = {"name": name, "datatype": datatype, "shape": array.shape}
        if binary:
            blocks.append(tensors.as_bytes(array, datatype))
            outputs.append(compact(output | {"parameters": {"binary_data_size": len(blocks[-1])}}))
        else:
            outputs.append(_with(output, "data", tensors.as_json(array, datatype)))
    answer = {"model_name": ports.name, "model_version": VERSION}
    if inference.id is not None:
        answer["id"] = inference.id
    head = _with(answer, "outputs", f"[{','.join(outputs)}]").encode()
    body, headers = b"".join([head, *blocks]), {_HEADER: str(len(head))} if blocks else {}
    # Tensors shrink little and slowly, so this is not for a client that lists all it can read.
    if accepted in bodies.WINDOWS:
        body = zlib.compress(body, 1, bodies.WINDOWS[accepted])
        headers["Content-Encoding"] = accepted
    return Response(
        body, 200, headers, "application/octet-stream" if blocks else "application/json"
    )


def _with(members: _Json, key: str, text: str) -> str:
    """An object whose last member is JSON already."""
    return f'{compact(members)[:-1]},"{key}":{text}}}'


def _feeds(request: _Json, rest: memoryview, ports: Ports) -> dict[str, NDArray[Any]]:
    feeds = {}
    for at, given, spec in _named(request, "inputs", ports.inputs):
        datatype, shape = _required(given, at, "datatype", str), _shape(given, at)
        if datatype != (wanted := tensors.datatype_of(spec)):
            found = reprlib.repr(datatype)
            raise invalid(f"{at}datatype", f"is {found}, but input {spec.name!r} is {wanted}")
        size = _optional(_parameters(given, at), f"{at}parameters.", "binary_data_size", int)
        if size is None:
            field = f"{at}data"
            flat = tensors.from_json(_required(given, at, "data", list), datatype, shape, field)
        else:
            field = f"{at}parameters.binary_data_size"
            if given.get("data") is not None:
                raise invalid(f"{at}data", "is given as well as binary_data_size")
            if not 0 <= size <= len(rest):
                left = f"{len(rest):,} bytes are left after {_HEADER} and the inputs before it"
                raise invalid(field, f"is {reprlib.repr(size)}, but {left}")
            flat, rest = tensors.from_bytes(rest[:size], datatype, shape, field), rest[size:]
        try:
            feeds[spec.name] = tensors.narrowed(flat, spec.dtype, field).reshape(shape)
        except ValueError:  # it is empty, but its other sizes overflow
            raise invalid(f"{at}shape", f"is {shape}, which is too large") from None
    if missing := [x for x, spec in ports.inputs.items() if x not in feeds and not spec.optional]:
        raise invalid("inputs", f"lacks {', '.join(map(repr, missing))}")
    if rest:
        raise invalid("body", f"has {len(rest):,} bytes that no binary_data_size accounts for")
    return feeds


def _named(
    request: _Json, key: str, specs: Mapping[str, TensorSpec]
) -> Iterator[tuple[str, _Json, TensorSpec]]:
    """Each entry of a list, after the prefix of its fields' names and before its port."""
    seen = set()
    for index, entry in enumerate(_optional(request, "", key, list) or ()):
        at = f"{key}[{index}]."
        name = _required(_typed(entry, at[:-1], dict), at, "name", str)
        if name not in specs:
            known = ", ".join(map(repr, specs))
            raise invalid(f"{at}name", f"is {reprlib.repr(name)}, but the {key} are {known}")
        if name in seen:
            raise invalid(f"{at}name", f"is {name!r} again")
        seen.add(name)
        yield at, entry, specs[name]


def _shape(given: _Json, at: str) -> list[int]:
    shape = _required(given, at, "shape", list)
    if len(shape) > _AXES or not all(type(n) is int and 0 <= n <= _LARGEST for n in shape):
        wanted = f"up to {_AXES} integers from 0 to {_LARGEST}"
        raise invalid(f"{at}shape", f"is {reprlib.repr(shape)}, but must be {wanted}")
    return shape


def _parameters(holder: _Json, at: str) -> _Json:
    parameters = _optional(holder, at, "parameters", dict) or {}
    for name in _EXTENSIONS:
        if parameters.get(name):
            raise invalid(f"{at}parameters.{name}", "is of an extension that this server lacks")
    return parameters


def _optional(holder: _Json, at: str, key: str, kind: type[_T]) -> _T | None:
    return None if holder.get(key) is None else _typed(holder[key], at + key, kind)


def _required(holder: _Json, at: str, key: str, kind: type[_T]) -> _T:
    if (value := _optional(holder, at, key, kind)) is None:
        raise invalid(at + key, "is missing")
    return value


def _typed(value: Any, field: str, kind: type[_T]) -> _T:
    if type(value) is not kind:
        raise invalid(field, f"is {reprlib.repr(value)}, but must be {_KINDS[kind]}")
    return value


def _check_sizes(outputs: Mapping[str, bool], results: Mapping[str, Any], limits: Limits) -> None:
    if (size := sum(results[name].nbytes for name in outputs)) > limits.tensors:
        raise invalid("outputs", f"take {size:,} bytes, but the limit is {limits.tensors:,}")
    count = sum(results[name].size for name, binary in outputs.items() if not binary)
    if count > limits.elements:
        raise invalid(
            "outputs",
            f"have {count:,} elements, but the limit in JSON is {limits.elements:,}.\n"
            f"Fix: ask for binary_data",
        )
