"""Finds the statements on which the lanes of a workgroup may disagree.

One pass notes what each statement depends on: those that made its values, and the loop or the
condition around it. Disagreement then spreads along those edges from where it arises: the lane's
number, a load from memory that the kernel can change, and the result of an atomic.

No lane leaves a kernel early, as one that fails goes on. It leaves a loop by the loop's variable.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable

from trivet.ir import dims
from trivet.kir import flow, nodes
from trivet.kir.flow import Name
from trivet.kir.nodes import Access, Block, Kernel, Statement, Variable


class Divergence:
    """A point is a statement's `id`, or a place where two values of a variable flow together."""

    def __init__(self, kernel: Kernel) -> None:
        self._lane = kernel.lane
        self._followers: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._origins: dict[Hashable, Statement] = {}
        self._makers: dict[Name, Hashable] = {}
        if kernel.lanes > 1:
            self._block(kernel.body, None, {})
        pending = deque(self._origins)
        while pending:
            for follower in self._followers[point := pending.popleft()]:
                if follower not in self._origins:
                    self._origins[follower] = self._origins[point]
                    pending.append(follower)

    def origin(self, statement: Statement) -> Statement | None:
        """What may make lanes differ in whether they run it or in what it does, if anything."""
        return self._origins.get(id(statement))

    def _block(self, block: Block, control: Hashable, held: dict[Variable, Hashable]) -> None:
        """`held` has the point that gave each variable its value, and is brought up to date."""
        for statement in block:
            point = id(statement)
            turning = self._turning(statement, held) if isinstance(statement, nodes.LOOPS) else {}
            held.update(turning)
            self._follow(point, control)
            for name in flow.used(statement):
                maker = held[name] if isinstance(name, Variable) else self._makers.get(name)
                self._follow(point, maker)
            if self._is_origin(statement):
                self._origins[point] = statement
            made = (
                statement.counter if isinstance(statement, nodes.Loop) else flow.defined(statement)
            )
            if isinstance(made, Variable):
                held[made] = point
            elif made is not None:
                self._makers[made] = point
            if isinstance(statement, nodes.If):
                self._branch(statement, held)
            elif isinstance(statement, nodes.LOOPS):
                self._block(statement.body, point, inside := dict(held))
                for variable, meeting in turning.items():
                    self._follow(meeting, inside[variable])

    def _turning(
        self, loop: nodes.Loop | nodes.While, held: dict[Variable, Hashable]
    ) -> dict[Variable, Hashable]:
        """For each variable that a loop assigns, where its first value meets the later ones."""
        assigned = (x.variable for x in nodes.walk(loop.body) if isinstance(x, nodes.Assign))
        return {x: self._meeting(held[x]) for x in dict.fromkeys(assigned) if x in held}

    def _branch(self, branch: nodes.If, held: dict[Variable, Hashable]) -> None:
        then, otherwise = dict(held), dict(held)
        self._block(branch.then, id(branch), then)
        self._block(branch.otherwise, id(branch), otherwise)
        for variable in held:
            if then[variable] is not otherwise[variable]:
                held[variable] = self._meeting(then[variable], otherwise[variable])

    def _is_origin(self, statement: Statement) -> bool:
        if isinstance(statement, nodes.Load) and statement.buffer.access is not Access.READ:
            return True
        indexed = self._lane in dims.symbols(*nodes.indices(statement))
        return indexed or isinstance(statement, nodes.Atomic)

    def _meeting(self, *sources: Hashable) -> Hashable:
        point = object()
        for source in sources:
            self._follow(point, source)
        return point

    def _follow(self, point: Hashable, source: Hashable) -> None:
        if source is not None:
            self._followers[source].append(point)
