"""Turns a fused graph into steps: gives each value storage, and proves updates safe in place."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import define, require
from trivet.ir.dims import Dim
from trivet.ir.graph import Graph, Guard, Module, Node, Role, Value
from trivet.kir.nodes import LOCAL_ALIGNMENT, THREADS, Kernel
from trivet.ops.control import bound_sizes
from trivet.passes.groups import Group, fused, make_fused
from trivet.plan import steps
from trivet.plan.providers import Lowering, Packing
from trivet.plan.selection import Choice, Selector
from trivet.plan.sources import Sources
from trivet.plan.steps import Home, Step, Storage
from trivet.runtime.report import Rejection


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    inputs: tuple[Storage, ...]
    outputs: tuple[Storage, ...]


def schedule(
    module: Module, selector: Selector, launched: Callable[[Kernel], None] | None = None
) -> Schedule:
    """`launched` is told of each step's kernel at once, so that a target can start on it."""
    graph = _checks_first(module.graph) if module.states else module.graph
    known = module.symbols
    inputs = [
        Storage(Home.STATE if position in module.states.values() else Home.INPUT, x.type.nbytes)
        for position, x in enumerate(graph.inputs)
    ]
    outputs = [
        inputs[module.states[position]]
        if position in module.states
        else Storage(
            Home.OUTPUT if dims.symbols(*y.shape) <= known else Home.SCRATCH, y.type.nbytes
        )
        for position, y in enumerate(graph.outputs)
    ]
    shared = _Shared(selector, Sources(module), {}, launched)
    owned = [storage for storage in inputs if storage.home is Home.STATE]
    made = _Scheduler(shared, graph, inputs, outputs, owned).run()
    return Schedule(made, tuple(inputs), tuple(outputs))


def _checks_first(graph: Graph) -> Graph:
    """Puts off what no check of a size needs, so that a failed check leaves the states alone."""
    needed: set[Value] = set()
    early: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.op.has_effect or node.attributes.get("binds") or needed.intersection(node.outputs):
            needed.update(node.inputs)
            early.add(node)
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=lambda node: node not in early)))


def _overlapping(body: Graph) -> Iterator[bool]:
    """For each of a loop's states, whether a kernel gives its next value while it is still read."""
    position = {node: n for n, node in enumerate(body.nodes)}
    last_read = {x: position[node] for node in body.nodes for x in node.inputs}
    for before, after in zip(body.inputs, body.outputs[1:], strict=False):
        maker = after.made_by(fused)
        in_place = maker is None or maker["body"].nodes[-1].op.role is Role.OPAQUE
        yield maker is not None and not in_place and last_read.get(before, -1) >= position[maker]


@dataclass(frozen=True)
class _Shared:
    selector: Selector
    sources: Sources
    constants: dict[Hashable, Storage]
    launched: Callable[[Kernel], None] | None
    inherited: tuple[Rejection, ...] = ()
    """Why no provider took whole the composite that is being planned in parts."""


class _Scheduler:
    """Plans one graph, so that it reads `inputs` and leaves its results in `outputs`.

    It may overwrite the `owned` inputs. An output's storage may be one of those.
    """

    def __init__(
        self,
        shared: _Shared,
        graph: Graph,
        inputs: Sequence[Storage | Value],
        outputs: Sequence[Storage],
        owned: Collection[Storage] = (),
    ) -> None:
        self._shared, self._graph, self._outputs = shared, graph, outputs
        self._steps: list[Step] = []
        self._owned = set(owned)
        self._places: dict[Value, Storage] = {}
        self._constants: dict[Value, Value] = {}
        self._wanted = dict(reversed(list(zip(graph.outputs, outputs, strict=True))))
        self._last_read = {x: i for i, node in enumerate(graph.nodes) for x in node.inputs}
        self._last_read.update((value, len(graph.nodes)) for value in graph.outputs)
        self._busy_until: dict[Storage, int] = {}
        self._now = 0
        for value, given in zip(graph.inputs, inputs, strict=True):
            if isinstance(given, Storage):
                self._put(value, given)
            else:
                self._constants[value] = given

    def run(self) -> list[Step]:
        handlers: dict[object, Callable[[Node], None]] = {
            require: self._require,
            define: self._define,
            ops.bind: self._bind,
            ops.host: self._host,
            ops.cond: self._cond,
            ops.while_loop: self._while,
        }
        for position, node in enumerate(self._graph.nodes):
            self._now = position
            handlers.get(node.op, self._fused)(node)
        self._deliver()
        return self._steps

    # Storage

    def _put(self, value: Value, storage: Storage) -> None:
        self._places[value] = storage
        until = self._busy_until.get(storage, -1)  # a value and its reshapes share one
        self._busy_until[storage] = max(until, self._last_read.get(value, -1))

    def _scratch(self, size: Dim, home: Home = Home.SCRATCH) -> Storage:
        storage = Storage(home, size)
        self._owned.add(storage)
        self._reserve(storage, size)
        return storage

    def _reserve(self, storage: Storage, size: Dim) -> None:
        """Readies storage that held nothing, as its size may have become known only now."""
        if storage.home in (Home.SCRATCH, Home.GROWING) and storage not in self._busy_until:
            self._steps.append(steps.Reserve(storage, size))

    def _place_for(self, value: Value) -> Storage:
        """Where to compute a value: in the graph's output, unless that is still to be read."""
        wanted = self._wanted.get(value)
        if wanted is None or self._busy_until.get(wanted, -1) >= self._now:
            wanted = self._scratch(value.type.nbytes)
        else:
            self._reserve(wanted, value.type.nbytes)
        self._put(value, wanted)
        return wanted

    def _storage(self, value: Value, packing: Packing | None = None) -> Storage:
        value = self._constants.get(value, value)
        if value.literal is None:
            return self._places[value]
        if value.array is None:  # its elements are sizes, which only a kernel can write down
            storage = self._scratch(value.type.nbytes)
            self._copy(value, storage)
            return storage
        if packing is None:
            storage = Storage(Home.CONSTANT, value.type.nbytes, value.array.view)
        else:
            storage = Storage(Home.CONSTANT, packing.size, partial(packing.arrange, value.array))
        return self._shared.constants.setdefault((value, packing), storage)

    def _operand(self, value: Value) -> Storage | Value:
        """How to hand a value to a nested graph. A constant stays one, so that it can be packed."""
        value = self._constants.get(value, value)
        return value if value.array is not None else self._storage(value)

    def _overwritable(self, value: Value, node: Node) -> Storage | None:
        """A value's storage, if nothing but this one operand of this node reads it again."""
        storage = self._places.get(value)
        last = self._busy_until.get(storage) == self._now if storage else False
        sole = sum(self._places.get(x) is storage for x in node.inputs) == 1
        return storage if storage in self._owned and last and sole else None

    def _deliver(self) -> None:
        """Copies each result that was not computed where it belongs."""
        pairs = zip(self._graph.outputs, self._outputs, strict=True)
        moves = [(value, place) for value, place in pairs if self._places.get(value) is not place]
        overwritten = {place for _, place in moves}
        for value in dict.fromkeys(value for value, _ in moves):
            if self._places.get(value) in overwritten:
                aside = self._scratch(value.type.nbytes)
                self._copy(value, aside)
                self._places[value] = aside
        for value, place in moves:
            self._reserve(place, value.type.nbytes)
            self._copy(value, place)

    # Kernels

    def _copy(self, value: Value, destination: Storage) -> None:
        body, operands = make_fused([], self._constants.get(value, value))
        group = Group(body, frozenset())
        choice, lowering = self._shared.selector.select(group)
        assert isinstance(lowering, Lowering)
        self._launch(group, choice, lowering, operands, destination)

    def _fused(self, node: Node) -> None:
        operands = [self._constants.get(value, value) for value in node.inputs]
        group = Group.of(node["body"], operands)
        if (
            group.only_reshapes
            and node.inputs[0] in self._places
            and node.output not in self._wanted
        ):
            self._put(node.output, self._places[node.inputs[0]])
            return
        choice, built = self._shared.selector.select(group)
        if isinstance(built, Graph):
            reasons = tuple(r for r in choice.rejected if r not in self._shared.inherited)
            shared = replace(self._shared, inherited=self._shared.inherited + reasons)
            shared.sources.link(built.inputs, node.inputs)
            inputs = list(map(self._operand, node.inputs))
            destination = self._place_for(node.output)
            self._steps += _Scheduler(shared, built, inputs, [destination]).run()
        elif built.in_place:
            updated = group.graph.nodes[-1].inputs[0]
            pairs = list(zip(group.graph.inputs, node.inputs, strict=True))
            source = next((outer for inner, outer in pairs if inner is updated), updated)
            alone = group.graph.nodes[-1].inputs.count(updated) == 1
            if alone and (storage := self._overwritable(source, node)):
                self._put(node.output, storage)
            else:
                self._copy(source, storage := self._place_for(node.output))
            rest = [outer for inner, outer in pairs if inner is not updated or not alone]
            self._launch(group, choice, built, rest, storage)
        else:
            self._launch(group, choice, built, node.inputs, self._place_for(node.output))

    def _launch(
        self,
        group: Group,
        choice: Choice,
        lowering: Lowering,
        operands: Sequence[Value],
        destination: Storage,
    ) -> None:
        if group.output.type.count == 0:
            return
        if self._shared.launched:
            self._shared.launched(lowering.kernel)
        buffers = [self._storage(x, lowering.packings.get(i)) for i, x in enumerate(operands)]
        stride = lowering.size(lowering.kernel.local_layout()[1])
        scratch = None
        if lowering.kernel.locals and lowering.kernel.lanes == 1:  # a GPU has its own for each lane
            stride = dims.round_up(stride, LOCAL_ALIGNMENT)
            scratch = self._scratch(THREADS * stride)
        checks = tuple(
            steps.IndexUse(node.origin, self._shared.sources.of(node), lowering.size(check.extent))
            for check in lowering.checks
            for node in [group.graph.nodes[check.node]]
        )
        choice = replace(choice, rejected=self._shared.inherited + choice.rejected)
        self._steps.append(
            steps.Launch(lowering, choice, group, (*buffers, destination), scratch, stride, checks)
        )

    # Control

    def _require(self, node: Node) -> None:
        self._steps.append(steps.Check(Guard(**node.attributes, origin=node.origin)))

    def _define(self, node: Node) -> None:
        self._steps.append(steps.SetSizes({node["binds"][0]: node["size"]}))

    def _bind(self, node: Node) -> None:
        (symbol,), storage = node["binds"], self._storage(node.inputs[0])
        self._steps.append(steps.ReadSize(symbol, storage))
        self._steps += map(steps.Check, ops.bind.guards(symbol, node.origin))

    def _host(self, node: Node) -> None:
        operands = tuple(map(self._storage, node.inputs))
        self._steps.append(
            steps.HostCall(node, operands, tuple(map(self._place_for, node.outputs)))
        )

    def _cond(self, node: Node) -> None:
        flag, operands = self._storage(node.inputs[0]), deque(map(self._operand, node.inputs[1:]))
        results = [Storage(Home.SCRATCH, value.type.nbytes) for value in node.outputs]
        branches = []
        for graph in (node["then"], node["otherwise"]):
            inputs = [operands.popleft() for _ in graph.inputs]
            sizes = bound_sizes(node["binds"], node.outputs, [y.shape for y in graph.outputs])
            made = _Scheduler(self._shared, graph, inputs, results).run()
            branches.append([*made, steps.SetSizes(sizes)])
        self._steps.append(steps.Branch(flag, *branches))
        self._owned.update(results)
        for value, storage in zip(node.outputs, results, strict=True):
            self._put(value, storage)

    def _while(self, node: Node) -> None:
        body, binds, count = node["body"], node["binds"], len(node.outputs)
        first_flag, *first = node.inputs[: count + 1]
        flag = self._scratch(1)
        self._copy(first_flag, flag)
        state, following, swaps = [], [], []
        for value, declared, overlaps in zip(first, node.outputs, _overlapping(body), strict=True):
            grows = not dims.symbols(*declared.shape).isdisjoint(binds)
            home, alternates = Home.GROWING if grows else Home.SCRATCH, grows or overlaps
            storage = None if alternates else self._overwritable(value, node)
            if storage is None:
                storage = self._scratch(value.type.nbytes, home)
                self._copy(value, storage)
            state.append(storage)
            following.append(Storage(home, declared.type.nbytes) if alternates else storage)
            swaps += [steps.Swap(storage, following[-1])] if alternates else []
        inputs = [*state, *map(self._operand, node.inputs[count + 1 :])]
        steady = [storage for storage in state if storage in following]
        made = _Scheduler(self._shared, body, inputs, [flag, *following], steady).run()
        before = bound_sizes(binds, node.outputs, [value.shape for value in first])
        after = bound_sizes(binds, node.outputs, [value.shape for value in body.outputs[1:]])
        self._steps.append(steps.SetSizes(before))
        self._steps.append(steps.Repeat(flag, [*made, *swaps, steps.SetSizes(after)]))
        for value, storage in zip(node.outputs, state, strict=True):
            self._put(value, storage)
