"""Damaged models and inputs give a result or a `trivet.Error`, and nothing else.

TRIVET_TEST_SEED and TRIVET_TEST_ROUNDS give other and longer runs.
"""

import os
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from foreign_cases import foreign_cases
from mutations import mutate, pick
from node_cases import feeds_of, node_cases

import trivet

SEED = int(os.environ.get("TRIVET_TEST_SEED", "0"))
ROUNDS = int(os.environ.get("TRIVET_TEST_ROUNDS", "1"))
TRIALS = 25


@cache
def families():
    """The small cases by operator, so that one with many cases is drawn no more than any other."""
    found = defaultdict(list)
    for case in node_cases().values():
        if len(case.model.graph.node) < 20:
            feeds = feeds_of(case, case.data_sets[0][0])
            found[case.model.graph.node[-1].op_type].append((case.name, case.model, feeds))
    for model, feeds in foreign_cases():
        kind = model.graph.node[0].op_type
        found[kind].append((kind, model, feeds))
    return list(found.values())


def trial(*seed):
    random = np.random.default_rng(seed)
    name, original, feeds = pick(random, pick(random, families()))
    data, feeds = mutate(random, original, feeds)
    try:
        model = trivet.load(data, threads=2, memory_limit=1 << 28)
        outputs = model.run(feeds, timeout=2)
    except trivet.Error as error:
        assert "Fix: " in str(error), f"from {name} with seed {seed}"
        return False
    except BaseException as error:
        error.add_note(f"from {name} with seed {seed}")
        raise
    assert list(outputs) == [spec.name for spec in model.outputs]
    return True


def test_the_foreign_cases_run_undamaged():
    for model, feeds in foreign_cases():
        assert trivet.load(model, target="reference").run(feeds)


@pytest.mark.parametrize("batch", range(24 * ROUNDS))
def test_damage_gives_a_result_or_an_error(batch):
    ran = [trial(SEED, batch, number) for number in range(TRIALS)]
    assert any(ran), "the damage is so heavy that nothing reaches machine code"
