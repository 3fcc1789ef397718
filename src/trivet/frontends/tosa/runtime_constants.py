"""Checks the values that a caller gives for a graph's run-time constants."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from trivet.errors import InputError
from trivet.frontends.tosa import elements
from trivet.frontends.tosa.breaches import breaches
from trivet.frontends.tosa.graph import Block, Operator, brief
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.report import BAD_ENCODING, MISSING, OUT_OF_ORDER, Problem
from trivet.frontends.tosa.rules.rule import Use
from trivet.ir.dtypes import Array

Values = Mapping[str, Any] | Mapping[int, Any] | Iterable[tuple[int | str, Any]]


class RuntimeConstants:
    """The inputs of a graph that some operator takes as a constant."""

    def __init__(self, main: Block, level: Level) -> None:
        self._main, self._level = main, level
        self._arrivals: dict[Operator, tuple[Use, Mapping[str, str]]] = {}
        self._readers: dict[str, Operator] = {}

    def add(self, use: Use, inputs: Mapping[str, str]) -> None:
        """`inputs` has the graph's input that each of some operands is."""
        self._arrivals[use.operator] = use, inputs
        for name in inputs.values():
            self._readers.setdefault(name, use.operator)

    def of(self, reader: Operator) -> Mapping[str, str]:
        return self._arrivals[reader][1] if reader in self._arrivals else {}

    def names(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self._main.inputs) if name in self._readers)

    def problems(self, values: Values, wanted: Iterable[str]) -> Iterator[Problem]:
        """No value is so much as fetched unless it is wanted."""
        given: Mapping[Any, Any]
        if isinstance(values, Mapping):
            given = values
        else:
            pairs = _pairs(values)
            for (before, _), (identity, _) in pairwise(pairs):
                if not before < identity:
                    what = f"has id {brief(identity)} after {brief(before)}, but ids must ascend"
                    yield self._problem(OUT_OF_ORDER, self._named(identity), what)
                    return
            given = dict(pairs)
        ids: dict[str, Any] = {
            self._named(x): x for x in given if isinstance(x, str | int | np.integer)
        }
        arrays: dict[str, Array] = {}
        for name in wanted:
            if name not in ids:
                yield self._problem(MISSING, name, "is a run-time constant, and has no value")
                continue
            try:
                tensor = self._main.tensors[name]
                arrays[name] = elements.given(tensor, given[ids[name]], self._level.log2_size)
            except elements.BadEncoding as error:
                yield self._problem(BAD_ENCODING, name, str(error))
        for use, inputs in self._arrivals.values():
            if late := {operand: arrays[x] for operand, x in inputs.items() if x in arrays}:
                arrived = {operand: inputs[operand] for operand in late}
                yield from breaches(replace(use, values=use.values | late), arrived)

    def _named(self, identity: Any) -> str:
        inputs = self._main.inputs
        if isinstance(identity, str):
            return identity
        return inputs[identity] if 0 <= identity < len(inputs) else f"input {brief(identity)}"

    def _problem(self, kind: str, name: str, what: str) -> Problem:
        return Problem.of(kind, self._readers.get(name), name, f"{brief(name)} {what}")


def _pairs(values: Any) -> list[tuple[Any, Any]]:
    """With ids of one type. Here an array of uint8 is a buffer, and not numbers."""
    try:
        pairs = [(identity, value) for identity, value in values]
        if not all(isinstance(identity, str) for identity, _ in pairs):
            pairs = [(operator.index(identity), value) for identity, value in pairs]
    except (TypeError, ValueError):
        raise InputError(
            "values must be a mapping, or pairs of an id and a value whose ids are all names of "
            "the graph's inputs or all positions among them.\n"
            "Fix: pass a dict of arrays, or a list of (id, bytes)."
        ) from None
    return [
        (identity, x.data if isinstance(x, np.ndarray) and x.dtype == np.uint8 else x)
        for identity, x in pairs
    ]
