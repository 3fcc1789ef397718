"""Finds out all that it can of one call of a model: its plan, its sizes and its profile."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet import Error, Model, Plan
from trivet.api.compiler import Frontend
from trivet.api.profiling import Profile, profile
from trivet.api.settings import Settings
from trivet.cli import feeds, options, shapes, terminal
from trivet.ir.dims import Symbol
from trivet.kir.nodes import THREADS
from trivet.plan.gauges import Gauges
from trivet.plan.plan import Layout
from trivet.runtime.memory import out_of_memory

if TYPE_CHECKING:
    from trivet.cli.checkpoints.subjects import Subject

SECONDS = 1.0
"""For which the model is called."""
_ADDRESSES = 2**64
_TIMEOUT = 10.0
"""Of a graph's call, since a loop need not end on seeded inputs."""


@dataclass
class Survey:
    name: str
    model: Model
    plan: Plan
    call: str = ""
    """Where the inputs are from."""
    facts: Mapping[str, object] = field(default_factory=dict)
    layout: Layout | None = None
    """None for a model that is compiled when it is called, if no call could be made up."""
    sizes: dict[Symbol, int] | None = None
    """None if the inputs have no shapes."""
    profile: Profile | None = None
    obstacle: str = ""
    """Why there is no profile."""


def survey(args: Namespace, subject: Subject | None) -> Survey:
    """What is wrong with the user's own inputs or shapes is raised, and all else is noted."""
    frontend: Frontend
    if subject is None:
        frontend, settings = options.chosen_model(args), options.chosen_settings(args)
    else:
        frontend, settings = subject.graphs[subject.part()], subject.settings
    with terminal.progress("compiling"):
        model = Model(frontend, settings)
    found = Survey(args.model, model, model.explain())
    if subject is not None:
        found.facts = {"kind": subject.kind, "part": subject.part(), **subject.facts()}
    given: Mapping[str, Any] | None
    try:
        found.call, given = _inputs(args, subject, frontend)
        found.plan = model.explain(given)
    except Error as error:
        if args.input:
            raise
        found.obstacle = _told(error)
        try:
            given = shapes.complete(shapes.outline(frontend), dict(args.shape))
            found.plan, found.call = model.explain(given), "shapes alone"
        except Error:
            if args.shape:
                raise
            found.call, given = "", None
    if found.plan.memory and found.plan.memory.total > _ADDRESSES:
        raise out_of_memory(_ADDRESSES)
    if settings.target != "cpu":
        found.obstacle = f"only the CPU's machine code is timed, not {settings.target}'s."
    if not found.plan.deferred:
        timeout = args.timeout or (_TIMEOUT if subject is None else None)
        _look_inside(found, frontend, settings, given, timeout)
    return found


def _inputs(args: Namespace, subject: Subject | None, frontend: Any) -> tuple[str, dict[str, Any]]:
    if subject is None:
        return ", ".join(args.input) or "seeded inputs", feeds.gather(args, frontend)
    for phase, (part, inputs) in ({} if args.shape else subject.calls()).items():
        if part == subject.part():
            return f"seeded inputs, which trivet bench has for {phase}", inputs
    model = shapes.outline(frontend)
    return "seeded inputs", feeds.seeded(
        model.signature.inputs, shapes.complete(model, dict(args.shape))
    )


def _look_inside(
    found: Survey,
    frontend: Frontend,
    settings: Settings,
    given: Mapping[str, Any] | None,
    timeout: float | None,
) -> None:
    """The cache has no layouts, so this compiles. The last layout that is made is the call's."""
    gauges, measured = Gauges(), {}

    def kept(layout: Layout) -> Layout:
        found.layout = layout
        return layout

    if given is not None and not found.obstacle:
        gauged = replace(settings, instrument=lambda layout: gauges.instrument(kept(layout)))
        try:
            with terminal.progress("profiling"):
                found.profile = profile(frontend, gauged, given, SECONDS, timeout)
            measured = gauges.read()
        except Error as error:
            found.obstacle = _told(error)
    if found.profile is None:
        with terminal.progress("compiling"):
            Model(frontend, replace(settings, instrument=kept)).explain(given)
    if given is not None and found.layout is not None:
        found.sizes = {THREADS: settings.threads} | measured
        for parameter in found.layout.module.parameters:
            for axis, size in enumerate(parameter.type.shape):
                if isinstance(size, Symbol):
                    item = given[parameter.name]
                    found.sizes[size] = (item if isinstance(item, tuple) else np.shape(item))[axis]


def _told(error: Error) -> str:
    return f"{terminal.error_kind(error)}: {error}"
