"""The three tree ensembles, which differ in how their attributes list a forest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.onnx.operators.ml import DOMAIN
from trivet.frontends.onnx.operators.ml.forest import (
    AGGREGATES,
    MEMBER,
    MODES,
    Branches,
    Forest,
    Votes,
)
from trivet.frontends.onnx.operators.ml.scores import (
    TRANSFORMS,
    above,
    best,
    both_classes,
    labelled,
    transformed,
)
from trivet.frontends.onnx.operators.ml.tables import (
    Ints,
    Texts,
    choice,
    labels_of,
    rows_of,
    same_length,
    within,
)
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.values import Item
from trivet.ir import dtypes
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value

Tables = Mapping[str, Any]
_LEAF = -1
_MODE_NUMBERS = {name: n for n, name in enumerate(MODES) if n != MEMBER} | {"LEAF": _LEAF}


@operator("TreeEnsemble", domain=DOMAIN, since=5)
def tree_ensemble(
    x: Value,
    *,
    aggregate_function: int = 1,
    n_targets: int = 1,
    post_transform: int = 0,
    **tables: Any,
) -> Value:
    aggregate = choice(dict(enumerate(AGGREGATES)), aggregate_function, "aggregate_function")
    transform = choice(dict(enumerate(TRANSFORMS)), post_transform, "post_transform")
    if not x.dtype.is_float:
        raise InvalidNode(f"its input is {x.dtype}, but must be a float")
    rows = rows_of(x, x.dtype.computed)
    scores = _numbered_forest(tables, n_targets).scores(rows, aggregate, rows.dtype)
    return ops.convert(transformed(scores, transform), x.dtype)


@operator("TreeEnsembleRegressor", domain=DOMAIN)
def tree_ensemble_regressor(
    x: Value,
    *,
    aggregate_function: str = "SUM",
    n_targets: int = 1,
    post_transform: str = "NONE",
    **tables: Any,
) -> Value:
    scores = _scores(x, _named_forest(tables, "target", n_targets), aggregate_function)
    scores = _based(scores, _floats(tables, "base_values"))
    return ops.convert(transformed(scores, post_transform), dtypes.f32)


@operator("TreeEnsembleClassifier", domain=DOMAIN)
def tree_ensemble_classifier(
    x: Value,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Texts = (),
    post_transform: str = "NONE",
    **tables: Any,
) -> tuple[Item, Value]:
    labels = labels_of(classlabels_int64s, classlabels_strings)
    forest = _named_forest(tables, "class", len(classlabels_int64s or classlabels_strings))
    scores, base = _scores(x, forest, "SUM"), _floats(tables, "base_values")
    voted = np.unique(forest.votes.targets)
    if forest.targets == 2 and len(voted) == 1:
        winner, scores = _binary(scores, int(voted[0]), forest.votes, base, post_transform)
    else:
        scores = _based(scores, base)
        winner, scores = best(scores), transformed(scores, post_transform)
    return labelled(labels, winner), ops.convert(scores, dtypes.f32)


def _binary(
    scores: Value, column: int, votes: Votes, base: Array, transform: str
) -> tuple[Value, Value]:
    """Two classes whose trees fill one column. Whichever that is, it scores the second class.

    As in ONNX Runtime, it is a probability if no weight is negative, and otherwise a margin.
    """
    is_probability = bool((votes.weights >= 0).all())
    scores = _based(scores, base)
    score = ops.narrow(scores, 1, column, 1)
    winner = above(score, 0.5 if is_probability else 0)
    if column == 1:
        return winner, transformed(scores, transform)
    return winner, both_classes(score, transform, is_probability=is_probability)


def _scores(x: Value, forest: Forest, aggregate: str) -> Value:
    dtype = dtypes.f64 if x.dtype is dtypes.f64 else dtypes.f32
    exact = forest.branches.thresholds.dtype == np.float32
    return forest.scores(rows_of(x, dtype if exact else dtypes.f64), aggregate, dtype)


def _based(scores: Value, base: Array) -> Value:
    if len(base) not in (0, 1, scores.shape[1]):
        raise InvalidNode(f"it has {len(base)} base_values for {scores.shape[1]} scores")
    return scores + ops.constant(base, scores.dtype) if len(base) else scores


def _numbered_forest(tables: Tables, targets: int) -> Forest:
    """Inner nodes and leaves are listed apart, and a child is a position in either list."""
    names = "featureids", "modes", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
    nodes = {f"nodes_{name}": _ints(tables, f"nodes_{name}") for name in names}
    modes, splits = nodes["nodes_modes"], _floats(tables, "nodes_splits")
    missing = _missing(tables, len(modes))
    same_length(**nodes, nodes_splits=splits, nodes_missing_value_tracks_true=missing)
    weights, voted = _floats(tables, "leaf_weights"), _ints(tables, "leaf_targetids")
    same_length(leaf_weights=weights, leaf_targetids=voted)

    def children(side: str) -> Array:
        child, is_leaf = nodes[f"nodes_{side}nodeids"], nodes[f"nodes_{side}leafs"] != 0
        within(child[is_leaf], len(weights), "leaf")
        within(child[~is_leaf], len(modes), "node")
        return np.where(is_leaf, child + len(modes), child)

    listed, testers = _floats(tables, "membership_values"), np.flatnonzero(modes == MEMBER)
    ends = np.isnan(listed)
    sets = np.cumsum(ends)[~ends]
    if ends.sum() + (len(ends) and not ends[-1]) != len(testers):
        raise InvalidNode(f"its membership_values must be {len(testers)} sets, each ended by NaN")
    branches = Branches(
        nodes["nodes_featureids"],
        splits,
        within(modes, len(MODES), "mode"),
        missing,
        children("true"),
        children("false"),
        members=listed[~ends],
        owners=testers[sets],
    )
    roots = within(_ints(tables, "tree_roots"), len(modes), "node")
    return _forest(
        roots, branches, len(weights), Votes(np.arange(len(voted)), voted, weights), targets
    )


def _named_forest(tables: Tables, prefix: str, targets: int) -> Forest:
    """All nodes are in one list, and go by their tree's id and their own. A root comes first."""
    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    nodes = {f"nodes_{name}": _ints(tables, f"nodes_{name}") for name in names}
    trees, ids, features, if_true, if_false = nodes.values()
    modes = np.array([choice(_MODE_NUMBERS, m, "mode") for m in tables.get("nodes_modes", ())], int)
    values, missing = _floats(tables, "nodes_values"), _missing(tables, len(modes))
    same_length(
        **nodes, nodes_modes=modes, nodes_values=values, nodes_missing_value_tracks_true=missing
    )
    votes = {
        f"{prefix}_{name}": _ints(tables, f"{prefix}_{name}")
        for name in ("treeids", "nodeids", "ids")
    }
    voting_trees, voting_ids, voted = votes.values()
    weights = _floats(tables, f"{prefix}_weights")
    same_length(**votes, **{f"{prefix}_weights": weights})

    inner, order = modes != _LEAF, np.argsort(modes == _LEAF, kind="stable")
    count = int(inner.sum())
    numbers = {
        key: n for n, key in enumerate(zip(trees[order].tolist(), ids[order].tolist(), strict=True))
    }
    if len(numbers) < len(ids):
        raise InvalidNode("two nodes of one tree have the same id")

    def find(trees: Array, ids: Array) -> Array:
        try:
            return np.array(
                [numbers[key] for key in zip(trees.tolist(), ids.tolist(), strict=True)], int
            )
        except KeyError as error:
            tree, node = error.args[0]
            raise InvalidNode(
                f"it refers to node {node} of tree {tree}, which does not exist"
            ) from None

    branches = Branches(
        features[inner],
        values[inner],
        modes[inner],
        missing[inner],
        find(trees[inner], if_true[inner]),
        find(trees[inner], if_false[inner]),
        members=np.zeros(0),
        owners=np.zeros(0, int),
    )
    firsts = np.sort(np.unique(trees, return_index=True)[1])
    leaves = find(voting_trees, voting_ids) - count
    counted = leaves >= 0  # some exporters give weights to inner nodes too
    cast = Votes(leaves[counted], voted[counted], weights[counted])
    return _forest(find(trees[firsts], ids[firsts]), branches, len(ids) - count, cast, targets)


def _forest(roots: Array, branches: Branches, leaves: int, votes: Votes, targets: int) -> Forest:
    if not len(roots) or targets < 1:
        raise InvalidNode("it must have at least one tree and one target")
    within(votes.targets, targets, "target")
    return Forest(roots, branches, leaves, votes, targets)


def _missing(tables: Tables, count: int) -> Array:
    given = _ints(tables, "nodes_missing_value_tracks_true")
    return given.astype(bool) if len(given) else np.zeros(count, bool)


def _ints(tables: Tables, name: str) -> Array:
    return np.array(tables.get(name, ()), np.int64).ravel()


def _floats(tables: Tables, name: str) -> Array:
    """An attribute that is a list of f32 or a tensor, or has a twin that is a tensor."""
    given = tables.get(f"{name}_as_tensor", tables.get(name, ()))
    is_double = isinstance(given, np.ndarray) and given.dtype == np.float64
    return np.array(given, np.float64 if is_double else np.float32).ravel()
