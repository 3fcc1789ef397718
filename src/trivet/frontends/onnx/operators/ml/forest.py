"""Decision trees as flat tables, and the walk that takes all rows down all trees together.

A step is a few gathers, and a loop repeats it, so the code is the same for any size of forest.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trivet import ops
from trivet.frontends.onnx.lookup import look_up, pick, position_in
from trivet.frontends.onnx.operators.ml.tables import choice, filled
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Value

_BAND = 32
"""How many trees all rows pass before the next ones, so that their nodes stay in the cache."""
_EQUAL, _UNORDERED = 1, 3
MODES = {
    "BRANCH_LEQ": (True, True, False, False),
    "BRANCH_LT": (True, False, False, False),
    "BRANCH_GTE": (False, True, True, False),
    "BRANCH_GT": (False, False, True, False),
    "BRANCH_EQ": (False, True, False, False),
    "BRANCH_NEQ": (True, False, True, True),
    "BRANCH_MEMBER": (False, True, False, False),
}
"""Whether each test holds for a feature below, at or above the threshold, and for NaN."""
MEMBER = [*MODES].index("BRANCH_MEMBER")

_AGGREGATES = {
    "AVERAGE": (ops.SUM, np.add, 0.0),
    "SUM": (ops.SUM, np.add, 0.0),
    "MIN": (ops.MIN, np.minimum, np.inf),
    "MAX": (ops.MAX, np.maximum, -np.inf),
}
AGGREGATES = [*_AGGREGATES]
"""These and the modes are in the order of the numbers that TreeEnsemble gives them."""


@dataclass(frozen=True)
class Branches:
    """A row for each inner node. Nodes are numbered with these first, and the leaves after them."""

    features: Array
    thresholds: Array
    modes: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: Array
    """The elements of all the sets that nodes test for."""
    owners: Array
    """The node whose set each is in."""


@dataclass(frozen=True)
class Votes:
    """A row for each weight that a leaf, counted from the first leaf, gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    roots: Array
    branches: Branches
    leaves: int
    votes: Votes
    targets: int

    def scores(self, x: Value, aggregate: str, dtype: DType) -> Value:
        """A column for each target. It is 0 where no tree gives that target a weight."""
        by, join, neutral = choice(_AGGREGATES, aggregate, "aggregate_function")
        levels, votes = self._levels(), self.votes
        roots = self._by_target(levels)
        grouped = len(roots) == self.targets
        weights = filled((self.leaves + 1, 1 if grouped else self.targets), neutral, dtype)
        with np.errstate(all="ignore"):
            places = votes.leaves if grouped else votes.leaves * self.targets + votes.targets
            join.at(weights.reshape(-1), places, votes.weights.astype(dtype.numpy))
        reached = self._reached(x, roots, len(levels))
        total = ops.reduce(pick(weights, reached), by, [2])
        total = ops.reshape(total, (x.shape[0], self.targets))
        if aggregate == "AVERAGE":
            return total / len(self.roots)
        return ops.select(ops.equal(total, neutral), 0, total) if neutral else total

    def _levels(self) -> list[Array]:
        """The inner nodes in layers, each after all those that lead to it."""
        inner = len(self.branches.features)
        children = np.stack([self.branches.if_true, self.branches.if_false], 1)
        waiting = np.bincount(children.ravel(), minlength=inner)[:inner]
        levels, level = [], np.flatnonzero(waiting == 0)
        while level.size:
            levels.append(level)
            below = children[level]
            below, parents = np.unique(below[below < inner], return_counts=True)
            waiting[below] -= parents
            level = below[waiting[below] == 0]
        if waiting.any():
            raise InvalidNode("one of its trees has a cycle")
        return levels

    def _by_target(self, levels: list[Array]) -> Array:
        """The roots, in a row for each target if no tree serves two, or else all in one row.

        Boosting grows such trees, and a leaf then needs one weight and not one for every target.
        Short rows are filled with a spare leaf that has no weight.
        """
        branches, votes, inner = self.branches, self.votes, len(self.branches.features)
        spare = inner + self.leaves
        lowest, highest = np.full(spare, self.targets - 1), np.zeros(spare, np.int64)
        for bound, join in ((lowest, np.minimum), (highest, np.maximum)):
            join.at(bound, inner + votes.leaves, votes.targets)
            for level in reversed(levels):
                bound[level] = join(bound[branches.if_true[level]], bound[branches.if_false[level]])
        served = highest[self.roots]
        if (lowest[self.roots] < served).any():
            return self.roots[None]
        order = np.argsort(served, kind="stable")
        rows = served[order]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        roots = filled((self.targets, int(columns.max()) + 1), spare, dtypes.i32)
        roots[rows, columns] = self.roots[order]
        return roots

    def _reached(self, x: Value, roots: Array, depth: int) -> Value:
        """The leaf that each row reaches from each root."""
        rows, inner, band = x.shape[0], len(self.branches.features), min(_BAND, roots.size)
        bands = np.pad(roots.ravel(), (0, -roots.size % band), "edge").reshape(-1, 1, band)
        nodes = ops.broadcast_to(ops.constant(bands, dtypes.i32), (len(bands), rows, band))
        nodes = self._walk(x, nodes, depth) if inner else nodes
        nodes = ops.reshape(ops.transpose(nodes, (1, 0, 2)), (rows, bands.size))
        return ops.reshape(ops.narrow(nodes, 1, 0, roots.size), (rows, *roots.shape)) - inner

    def _walk(self, x: Value, start: Value, depth: int) -> Value:
        """Takes at least `depth` steps. A leaf leads to itself, so more do no harm."""
        branches, of_leaves = self.branches, (0, self.leaves + 1)
        if branches.features.min() < 0 or branches.features.max() >= 2**31:
            raise InvalidNode("its nodes_featureids has a number that no feature can have")
        needed = int(branches.features.max()) + 1
        current().require(needed, "<=", x.shape[1], "the number of features that its trees read")
        limits = np.where(branches.modes == MEMBER, np.nan, branches.thresholds)
        features = ops.constant(np.pad(branches.features, of_leaves), dtypes.i32)
        thresholds = ops.constant(np.pad(limits, of_leaves), x.dtype)
        members, kinds = np.unique(branches.members, return_inverse=True)
        pairs = branches.owners * (len(members) + 1) + kinds
        kind, successors = position_in(x, members), ops.constant(self._successors().ravel())

        def step(node: Value) -> Value:
            column, threshold = ops.take(features, node, 0), ops.take(thresholds, node, 0)
            feature = ops.gather(x, [column], [1, None])
            order = ops.select(ops.equal(feature, threshold), ops.constant(_EQUAL, dtypes.i32), 2)
            order = ops.select(ops.less(feature, threshold), 0, order)
            order = ops.select(ops.is_nan(feature), _UNORDERED, order)
            if len(pairs):
                pair = ops.convert(node, dtypes.i64) * (len(members) + 1)
                pair = pair + ops.gather(kind, [column], [1, None])
                order = ops.select(
                    look_up(pair, pairs, np.ones_like(pairs, bool), 0), _EQUAL, order
                )
            return ops.take(successors, node * 4 + order, 0)

        def turn(level: Value, node: Value) -> list[Value]:
            return [ops.less(level + 2, depth), level + 2, step(step(node))]

        return ops.while_loop(ops.constant(True), turn, ops.constant(0, dtypes.i64), start)[1]

    def _successors(self) -> Array:
        """Where each node leads, for each of the four ways in which a comparison can come out."""
        branches, inner = self.branches, len(self.branches.features)
        holds = np.array([*MODES.values()])[branches.modes]
        holds[:, _UNORDERED] |= branches.missing_is_true
        table = np.arange(inner + self.leaves + 1, dtype=np.int32).repeat(4).reshape(-1, 4)
        table[:inner] = np.where(holds, branches.if_true[:, None], branches.if_false[:, None])
        return table
