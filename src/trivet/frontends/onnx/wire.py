"""Takes a model's large weights out of its encoding, so that protobuf never copies them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from google.protobuf.message import EncodeError
from onnx import GraphProto, ModelProto, TensorProto

Span = tuple[int, int]
"""Where some bytes start and end."""

_PATH = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_LARGE = 1 << 14
_VARINT, _DELIMITED = 0, 2
_FIXED = {1: 8, 5: 4}


def serialized(model: ModelProto) -> bytes:
    with suppress(EncodeError, ValueError):  # protobuf stops at 2 GiB
        return model.SerializeToString(deterministic=True)
    return serialized_in_parts(model)


def serialized_in_parts(model: ModelProto) -> bytes:
    """A parser merges messages that follow one another, so each weight can be one."""
    rest = ModelProto()
    rest.CopyFrom(model)
    rest.graph.ClearField("initializer")
    parts = [rest.SerializeToString(deterministic=True)]
    del rest
    for tensor in model.graph.initializer:
        parts.append(_field(_PATH[0], _field(_PATH[1], tensor.SerializeToString())))
    return b"".join(parts)


def without_weights(content: memoryview) -> tuple[bytes | memoryview, list[Span | None]]:
    """The model less its large initializers' raw data, and where each initializer's was.

    What is malformed is left as it is, for protobuf to judge.
    """
    spans: list[Span | None] = []
    try:
        return _without(content, (0, len(content)), 0, spans), spans
    except LookupError:
        return content, []


def _without(content: memoryview, message: Span, depth: int, spans: list[Span | None]) -> bytes:
    """A model, a graph or a tensor, by its depth along `_PATH`."""
    start, end = message
    parts: list[bytes | memoryview] = []
    for number, first, payload in _delimited(content, start, end):
        if number != _PATH[depth]:
            continue
        if depth == 1:
            spans.append(None)
            if payload[1] - payload[0] < _LARGE:
                continue
        parts.append(content[start:first])
        start = payload[1]
        if depth == 2:
            spans[-1] = payload
        else:
            parts.append(_field(number, _without(content, payload, depth + 1, spans)))
    return b"".join([*parts, content[start:end]])


def _delimited(content: memoryview, start: int, end: int) -> Iterator[tuple[int, int, Span]]:
    """For each field that has a length: its number, where its tag starts, and its payload."""
    while start < end:
        tag, position = _varint(content, start)
        if (kind := tag & 7) in (_VARINT, _DELIMITED):
            length, position = _varint(content, position)
            length *= kind == _DELIMITED
        else:
            length = _FIXED[kind]
        if position + length > end:
            raise IndexError
        if kind == _DELIMITED:
            yield tag >> 3, start, (position, position + length)
        start = position + length


def _varint(content: memoryview, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, position = content[position], position + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise IndexError


def _field(number: int, payload: bytes) -> bytes:
    head, length = bytearray([number << 3 | _DELIMITED]), len(payload)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + payload
