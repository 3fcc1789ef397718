"""Makes Hypothesis draw the same examples in every run, unless a sweep is asked for."""

from hypothesis import settings
from support import sweep

settings.register_profile(
    "trivet",
    max_examples=100 * sweep.ROUNDS,
    derandomize=not sweep.SEED,
    database=None,
    deadline=None,
)
settings.load_profile("trivet")
