"""The examples, as a user with no network runs them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

RANK_SENTENCES = str(Path(__file__).parents[1] / "examples" / "rank_sentences.py")


def test_ranking_falls_back_to_the_built_in_model(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, RANK_SENTENCES, "red apples", "blue sky", "ripe red apples", ""]
    text = subprocess.check_output(command, env=os.environ | offline, text=True)
    assert "built-in model" in text
    assert text.index("ripe red apples") < text.index("blue sky")
    assert "Output hash: " in text


def test_pooling_ignores_padding():
    example = runpy.run_path(RANK_SENTENCES)
    mask = example["padded"]([[7], [7, 8]])["attention_mask"]
    vectors = np.array([[[3.0, 4.0], [9.0, 9.0]], [[0.0, 1.0], [0.0, 3.0]]])
    np.testing.assert_allclose(example["embeddings"](vectors, mask), [[0.6, 0.8], [0, 1]])


def test_training_converges_with_the_same_bits_on_one_and_two_threads():
    script = Path(RANK_SENTENCES).with_name("train_classifier.py")
    one, two = subprocess.check_output([sys.executable, script], text=True).splitlines()
    assert one.removeprefix("threads=1") == two.removeprefix("threads=2")
    assert "accuracy 100.0%" in one
    assert float(one.partition(" to ")[2].partition(",")[0]) < 0.01
