"""The tiny decoders for which tools/decoder_references.py records the logits of transformers."""

import numpy as np

from support.checkpoints import random_tensors, write_checkpoint

TOKENS = (np.arange(40, dtype=np.int32) ** 2 * 7 + 5) % 71
"""More than two pages, and than any window."""
ROWS, COLUMNS = [0, 16, 29, 39], slice(1, None, 10)
"""The logits that are recorded."""


def write_case(folder, case):
    return write_checkpoint(folder, case["config"], random_tensors(case["shapes"]))
