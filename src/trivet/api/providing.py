"""Puts users' kernels in the place of the nodes that their providers take, before any rewrite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.graph import Graph, Guard, Module, NeedsCall, Node, Value
from trivet.plan.providers import GENERIC, Provider, Tier
from trivet.runtime.report import Plan, PlanStep, Rejection
from trivet.targets.reference import free_sizes

if TYPE_CHECKING:
    from trivet.api.settings import Settings
    from trivet.kernel.offers import Offer
    from trivet.runtime.arguments import Shapes

_PRECEDENCE = 1000


@dataclass(frozen=True, kw_only=True)
class _Offered(Provider):
    offer: Offer

    def takes(self, anchor: Node | None) -> bool:
        return bool(anchor and anchor.op is ops.provided and anchor["offer"] is self.offer)

    @cached_property
    def fingerprint(self) -> str:
        return self.offer.fingerprint


class Provision:
    """A module with its providers' kernels, and the tier from which a plan takes them.

    A kernel has its sizes built in. Without `shapes`, one for a free axis raises `NeedsCall`.
    """

    def __init__(self, module: Module, settings: Settings, shapes: Shapes | None) -> None:
        self.module, self._settings = module, settings
        self._sizes = None if shapes is None else free_sizes(module, shapes)
        self._guards: dict[Symbol, Guard] = {}
        self._providers: list[Provider] = []
        self._declined: dict[str, list[Rejection]] = defaultdict(list)
        if settings.providers:
            graph = self._graph(module.graph)
            guards = (*module.guards, *self._guards.values())
            self.module = replace(module, graph=graph, guards=guards)

    @property
    def tiers(self) -> tuple[Tier, ...]:
        providers = tuple(self._providers)
        return (Tier(GENERIC, _PRECEDENCE, "user", frozenset(), providers),) if providers else ()

    def noted(self, plan: Plan) -> Plan:
        """The plan, with the reasons that providers gave for not taking its nodes."""

        def step_with_reasons(step: PlanStep) -> PlanStep:
            own = dict.fromkeys(x for name in step.nodes for x in self._declined.get(name, ()))
            return replace(step, rejected=(*own, *step.rejected)) if own else step

        return replace(plan, steps=tuple(map(step_with_reasons, plan.steps)))

    def _graph(self, graph: Graph) -> Graph:
        values = {x: Value(x.type) for x in graph.inputs}
        nodes = []
        for old in graph.nodes:
            inputs = tuple(values.get(x, x) for x in old.inputs)
            if (offer := self._offer(old)) is not None:
                attributes = {"offer": offer, "dtype": old.output.dtype, "shape": old.output.shape}
                node = Node(ops.provided, inputs, attributes, old.origins)
            else:
                items = old.attributes.items()
                nested = {name: self._graph(x) for name, x in items if isinstance(x, Graph)}
                node = Node(old.op, inputs, {**old.attributes, **nested}, old.origins)
            node.outputs = tuple(Value(y.type, node) for y in old.outputs)
            values.update(zip(old.outputs, node.outputs, strict=True))
            nodes.append(node)
        outputs = tuple(values.get(y, y) for y in graph.outputs)
        return Graph(tuple(values[x] for x in graph.inputs), tuple(nodes), outputs)

    def _offer(self, node: Node) -> Offer | None:
        from trivet.kernel import offers

        for provider in (x for x in self._settings.providers if offers.is_for(x, node)):
            sizes = self._fixed(offers.symbols_of(node), node, provider.name)
            offer = offers.ask(provider, node, sizes, self._settings.target)
            if not isinstance(offer, str):
                self._providers.append(_provider_of(offer))
                return offer
            self._declined[node.origin].append(Rejection(provider.name, offer))
        return None

    def _fixed(self, symbols: frozenset[Symbol], node: Node, name: str) -> Mapping[Symbol, int]:
        """Guards the free axes that an answer will depend on, so that other sizes ask again."""
        if not symbols or not symbols <= self.module.symbols:
            return {}
        if self._sizes is None:
            raise NeedsCall(f"provider {name!r} needs the sizes of node {node.origin!r}")
        for symbol in dims.in_order(symbols):
            guard = Guard(symbol, "==", self._sizes[symbol], origin=node.origin, invalid=0)
            self._guards.setdefault(symbol, guard)
        return self._sizes


def _provider_of(offer: Offer) -> Provider:
    return _Offered(offer.provider, {ops.provided: 1}, lambda _: offer.lowering(), offer=offer)
