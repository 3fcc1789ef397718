"""The seeds of the property tests.

They are the same in every run. `TRIVET_TEST_SEED=7 TRIVET_TEST_ROUNDS=20 pytest` draws other cases,
and twenty times as many.
"""

import os

SEED = int(os.environ.get("TRIVET_TEST_SEED", "0"))
ROUNDS = int(os.environ.get("TRIVET_TEST_ROUNDS", "1"))


def seeds(count):
    return range(SEED * 100_000, SEED * 100_000 + count * ROUNDS)
