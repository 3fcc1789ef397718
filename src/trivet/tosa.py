"""Validates TOSA graphs. `trivet.load` runs them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from trivet.api.model import Model
from trivet.api.settings import settings
from trivet.errors import UnpredictableWarning
from trivet.frontends.files import Given, ModelFiles
from trivet.frontends.tosa.levels import DEFAULT_LEVEL, level_named
from trivet.frontends.tosa.profiles import profiles_named
from trivet.frontends.tosa.report import Problem, Report
from trivet.frontends.tosa.runtime_constants import Values
from trivet.frontends.tosa.source import checked, graph_of
from trivet.frontends.tosa.validation import Validator

__all__ = ["Problem", "Report", "audit", "validate"]


def validate(
    source: Given,
    level: str = DEFAULT_LEVEL,
    values: Values | None = None,
    *,
    profiles: Iterable[str] | None = None,
) -> Report:
    """All that is wrong with a graph, and with the values of its run-time constants if given.

    Args:
        source: A TOSA file's path, its bytes, or an `hf://` address.
        level: `"8k"` or `"none"`.
        values: Arrays by name, or pairs of an id and raw bytes, with the ids ascending. An id is
            an input's name, or its position among the inputs, so `sorted` gives the order. Only
            run-time constants are looked at, and a whole feed will do.
        profiles: The profiles and extensions that may be used, such as `["PRO-INT", "EXT-INT16"]`.
            By default all of them.

    Raises:
        ModelError: The file cannot be read as a TOSA 1.0 graph at all.
        InputError: `values` is neither a mapping nor pairs.
    """
    limits, allowed = level_named(level), profiles_named(profiles)
    report = Validator(graph_of(ModelFiles(source)), limits, allowed).report(values)
    for advisory in report.advisories:
        warnings.warn(UnpredictableWarning.about(advisory.message), stacklevel=2)
    return report


def audit(
    source: Given,
    feeds: Mapping[str, Any],
    level: str = DEFAULT_LEVEL,
    *,
    timeout: float | None = None,
) -> Report:
    """Like `validate`, and then runs the graph once to find the per-element conditions that fail.

    Those are advisories. Variables have their initial values. It raises what `load` and `run` do.
    """
    from trivet.frontends.tosa.audit import Audit

    files = ModelFiles(source)
    report = Validator(graph_of(files), level_named(level)).report(feeds)
    if not report.ok:
        return report
    audited = Audit(checked(files, level_named(level)), files.main.digest)
    outputs = Model(audited, settings("cpu", None, None, None)).run(feeds, timeout=timeout)
    return replace(report, advisories=(*report.advisories, *audited.problems(outputs)))
