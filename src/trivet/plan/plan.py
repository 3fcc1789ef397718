"""Plans a fused module, and describes the plan to people and programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trivet.ir import dims
from trivet.ir.graph import Module, Node
from trivet.kir.nodes import Kernel
from trivet.ops.extensions import hosted_by
from trivet.plan import steps
from trivet.plan.arena import ALIGNMENT, Arena, lay_out
from trivet.plan.providers import Isa, Tier
from trivet.plan.schedule import Schedule, schedule
from trivet.plan.selection import Selector
from trivet.runtime.report import Plan, PlanStep


@dataclass(frozen=True)
class Layout:
    """A module with its steps and their memory: all that a target needs to make code."""

    module: Module
    schedule: Schedule
    arena: Arena

    @property
    def kernels(self) -> list[Kernel]:
        launches = (s for s in steps.walk(self.schedule.steps) if isinstance(s, steps.Launch))
        return list(dict.fromkeys(launch.lowering.kernel for launch in launches))

    @property
    def weights(self) -> int:
        """The bytes of the constants, as kernels want them."""
        used = {
            storage for step in steps.walk(self.schedule.steps) for storage in steps.touched(step)
        }
        return sum(dims.evaluate(s.size, {}) for s in used if s.home is steps.Home.CONSTANT)


def make_layout(
    module: Module,
    tiers: Sequence[Tier],
    isa: Isa,
    *,
    share: bool = True,
    alignment: int = ALIGNMENT,
    launched: Callable[[Kernel], None] | None = None,
) -> Layout:
    scheduled = schedule(module, Selector(tiers, isa), launched)
    return Layout(
        module, scheduled, lay_out(scheduled, module.symbols, share=share, alignment=alignment)
    )


def describe(layout: Layout, isa: Isa, target: str = "cpu") -> Plan:
    made = tuple(describe_steps(layout.schedule.steps))
    return Plan(target, isa.name, *_conditions(layout.module), made, layout.arena.formula)


def describe_reference(module: Module) -> Plan:
    made = tuple(_in_python(node, node.op.name, "reference.numpy") for node in module.graph.walk())
    return Plan("reference", None, *_conditions(module), made, "0")


def _in_python(node: Node, name: str, provider: str, within: tuple[str, ...] = ()) -> PlanStep:
    result = ", ".join(str(y.type) for y in node.outputs)
    extension = definition.name if (definition := hosted_by(node)) else ""
    ops = (extension or name,)
    return PlanStep(
        node.origins, ops, result, provider, native=False, within=within, extension=extension
    )


def _conditions(module: Module) -> tuple[dict[str, str], tuple[str, ...]]:
    symbols = {
        str(size): f"axis {axis} of {parameter.name!r}"
        for parameter in module.parameters
        for axis, size in enumerate(parameter.type.shape)
        if dims.symbols(size)
    }
    return symbols, tuple(map(str, module.guards))


def describe_steps(
    sequence: Sequence[steps.Step], within: tuple[str, ...] = ()
) -> Iterator[PlanStep]:
    for step in sequence:
        if isinstance(step, steps.Launch):
            group, provider = step.group, step.choice.provider
            yield PlanStep(
                nodes=group.origins,
                ops=tuple(node.op.name for node in group.graph.nodes) or ("copy",),
                result=str(group.output.type),
                provider=provider.name,
                native=True,
                fingerprint=provider.fingerprint,
                rejected=step.choice.rejected,
                kernel=step.lowering.kernel.name,
                within=within,
            )
        elif isinstance(step, steps.HostCall):
            function = dict(step.node["options"]).get("inner", step.node["function"])
            name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
            yield _in_python(step.node, name, "host", within)
        labels = ("then", "else") if isinstance(step, steps.Branch) else ("while",)
        for label, inner in zip(labels, steps.nested(step), strict=False):
            yield from describe_steps(inner, (*within, label))
