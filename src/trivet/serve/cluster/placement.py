"""Spreads replicas over a cluster's nodes, and away from those where one has failed to start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trivet.errors import ResourceError
from trivet.runtime.table import MOST_THREADS


class Node(NamedTuple):
    id: str
    cpus: int


def threads_for(nodes: Sequence[Node], free: int, replicas: int, wanted: int | None) -> int:
    """For each replica. By default, the most with which they can be spread evenly.

    `free` is how many of all the CPUs nothing else has reserved.
    """
    sizes = sorted((node.cpus for node in nodes if node.cpus), reverse=True)[:replicas] or [0]
    even = min(sizes[-1] // -(-replicas // len(sizes)), free // replicas, MOST_THREADS)
    threads = wanted or max(even, 1)
    if (fit := min(sum(node.cpus // threads for node in nodes), free // threads)) < replicas:
        raise ResourceError(
            f"the replicas need {replicas} x {threads} CPUs, but the cluster has room for {fit} of "
            f"them: it can spare {free} CPUs, and its largest node has {sizes[0]}.\n"
            f"Fix: lower --replicas or --threads, or add nodes."
        )
    return threads


def best_node(
    nodes: Sequence[Node], ours: Mapping[str, int], failed: Mapping[str, float], threads: int
) -> Node | None:
    """`ours` counts a node's replicas, and `failed` has when one last failed to start there."""
    roomy = [node for node in nodes if node.cpus >= threads * (ours.get(node.id, 0) + 1)]
    return min(roomy, key=lambda x: (failed.get(x.id, 0), ours.get(x.id, 0), -x.cpus), default=None)
