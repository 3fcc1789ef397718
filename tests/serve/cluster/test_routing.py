"""Which replica a request goes to, and which node a replica."""

from types import SimpleNamespace

import pytest

from trivet import ResourceError
from trivet.serve.cluster.placement import Node, best_node, threads_for
from trivet.serve.cluster.routing import Prefixes, choose, page_keys

TEXT = [*range(2000)]


def replica(load, seen=(), pages=1000):
    prefixes = Prefixes(pages)
    prefixes.add(page_keys(seen))
    return SimpleNamespace(load=load, prefixes=prefixes)


def test_a_prefix_counts_in_whole_pages_from_the_start():
    known = replica(0, TEXT[:70]).prefixes
    assert known.tokens(page_keys(TEXT)) == 64
    assert known.tokens(page_keys(TEXT[:40] + TEXT)) == 32
    assert known.tokens(page_keys(TEXT[16:])) == 0


def test_old_prefixes_are_forgotten_from_their_ends():
    known = replica(0, TEXT[:64], pages=5).prefixes
    known.add(page_keys(TEXT[100:148]))
    assert (known.tokens(page_keys(TEXT)), known.tokens(page_keys(TEXT[100:]))) == (32, 48)


@pytest.mark.parametrize(
    ("load", "seen", "wins"),
    [
        (0, 16, True),
        (1, 0, False),
        (1, 48, False),
        (3, 400, True),
        (7, 2000, True),
        (8, 2000, False),
    ],
)
def test_a_prefix_outweighs_some_load_but_not_any(load, seen, wins):
    idle, knowing = replica(0), replica(load, TEXT[:seen])
    assert choose([idle, knowing], page_keys(TEXT)) is (knowing if wins else idle)


def nodes(*cpus):
    return [Node(name, count) for name, count in zip("abcd", cpus, strict=False)]


@pytest.mark.parametrize(
    ("cpus", "free", "replicas", "threads"),
    [
        ((0, 8, 8), 16, 2, 8),
        ((8, 8), 16, 3, 4),
        ((64, 8), 72, 2, 8),
        ((8, 8), 6, 2, 3),
        ((3, 1), 4, 4, 1),
    ],
)
def test_threads_let_replicas_spread_evenly(cpus, free, replicas, threads):
    assert threads_for(nodes(*cpus), free, replicas, None) == threads


@pytest.mark.parametrize(
    ("cpus", "free", "threads", "room"), [((0,), 0, None, 0), ((3, 1), 4, 2, 1), ((4, 4), 1, 1, 1)]
)
def test_a_cluster_without_the_cpus_is_an_error(cpus, free, threads, room):
    with pytest.raises(ResourceError, match=f"room for {room} of them: it can spare {free}"):
        threads_for(nodes(*cpus), free, 2, threads)


def test_replicas_spread_and_avoid_a_node_that_failed():
    two = nodes(8, 4)
    assert best_node(two, {}, {}, 4).id == "a"
    assert best_node(two, {"a": 1}, {}, 4).id == "b"
    assert best_node(two, {"a": 1}, {"b": 1.0}, 4).id == "a"
    assert best_node(two, {"a": 2}, {"b": 1.0}, 4).id == "b"
    assert best_node(two, {"a": 2, "b": 1}, {}, 4) is None
