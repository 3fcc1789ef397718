"""Each option shapes the distribution as its definition says, and a seed decides the rest."""

import math
import pickle
from collections import Counter

import numpy as np
import pytest
from support.vocabularies import byte_level

import trivet
from trivet.llm.sampling import Sampler, Sampling

SHARES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])
LOGITS = np.log(SHARES).astype(np.float32) + 3
WIDE = (np.arange(5003) * 7919 % 5003 / 256).astype(np.float32)


def drawn(logits, count, prompt=(), **options):
    sampler, choices = Sampler(Sampling(**options), byte_level(), len(logits), prompt), []
    for _ in range(count):
        choices.append(sampler.choose(logits))
        sampler.accept(choices[-1].token)
    return choices


def tokens(*given, **options):
    return [choice.token for choice in drawn(*given, **options)]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"top_k": 3}, SHARES * [0, 1, 0, 1, 1]),
        ({"top_p": 0.69}, SHARES * [0, 1, 0, 1, 0]),
        ({"top_p": 0.71}, SHARES * [0, 1, 0, 1, 1]),
        ({"min_p": 0.2}, SHARES * [1, 1, 0, 1, 1]),
        ({"min_p": 0.5, "top_p": 0.9}, SHARES * [0, 1, 0, 1, 0]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0, 0]),
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e9, "logit_bias": {"0": -math.inf}}, [0, 1, 1, 1, 1]),
        ({"logit_bias": {2: math.log(4)}}, SHARES * [1, 1, 4, 1, 1]),
    ],
)
def test_draws_follow_the_distribution(options, weights):
    counts = Counter(tokens(LOGITS, 600, **{"temperature": 1, "seed": 0} | options))
    assert counts.keys() == set(np.flatnonzero(weights))
    found = [counts[n] / 600 for n in range(5)]
    np.testing.assert_allclose(found, np.divide(weights, sum(weights)), atol=0.05)


def test_a_nucleus_of_many_blocks_is_the_smallest_that_reaches_top_p():
    falling = np.argsort(-WIDE)
    shares = np.exp(WIDE[falling].astype(float) / 4)
    size = np.searchsorted(shares.cumsum() / shares.sum(), 0.6) + 1
    ranks = np.argsort(falling)[tokens(WIDE, 400, temperature=4, top_p=0.6, seed=1)]
    assert size > 512 and 0.97 * size < ranks.max() < size


def test_ties_go_to_the_lowest_ids():
    flat = np.zeros(1000, np.float32)
    assert set(tokens(flat, 60, temperature=1, top_k=3, seed=0)) == {0, 1, 2}
    assert set(tokens(flat, 60, temperature=1, top_p=0.0025, seed=0)) == {0, 1, 2}


def test_penalties_count_the_answer_and_repetition_the_prompt_too():
    logits = np.array([3, 2.5, 1, -1], np.float32)
    assert tokens(logits, 4, [0], presence_penalty=1) == [0, 1, 0, 0]
    assert tokens(logits, 6, [0], frequency_penalty=1.1) == [0, 1, 0, 1, 2, 0]
    assert tokens(logits, 3, [0], repetition_penalty=4) == [1, 2, 0]
    assert tokens(logits - 4, 1, [0], repetition_penalty=2) == [1]


def test_logprobs_are_the_models_own():
    before = WIDE.copy()
    (choice,) = drawn(WIDE, 1, temperature=3, seed=0, top_logprobs=3, logit_bias={5: 100})
    exact = WIDE - np.log(np.exp(WIDE.astype(float)).sum())
    best = np.argsort(-WIDE)[:3]
    assert (choice.token, [n for n, _ in choice.top]) == (5, best.tolist())
    found = [choice.logprob, *(x for _, x in choice.top)]
    np.testing.assert_allclose(found, exact[[5, *best]], atol=2e-6)
    np.testing.assert_array_equal(WIDE, before)


def test_choosing_changes_nothing_and_a_request_can_be_replayed():
    sampling = Sampling(temperature=2, seed=7, frequency_penalty=0.5, logit_bias={1: 1})
    choices = drawn(WIDE, 6, **vars(sampling))
    again = Sampler(pickle.loads(pickle.dumps(sampling)), byte_level(), len(WIDE))
    for choice in choices[:5]:
        again.accept(choice.token)
    assert again.choose(WIDE) == again.choose(WIDE) == choices[5]
    assert tokens(WIDE, 6, temperature=2) != tokens(WIDE, 6, temperature=2)


def test_the_bits_are_the_same_on_every_machine():
    choices = drawn(WIDE, 3, temperature=0.7, top_p=0.95, seed=1)
    assert [(x.token, x.logprob.hex()) for x in choices] == [
        (820, "-0x1.b1442c0000000p+2"),
        (3783, "-0x1.c3842c0000000p+2"),
        (3222, "-0x1.a9442c0000000p+2"),
    ]


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_logits_that_are_not_finite_are_an_error(value):
    with pytest.raises(trivet.ModelError, match=f"logit of {value}"):
        tokens(np.array([0, value, 1], np.float32), 1)


@pytest.mark.parametrize(
    "options",
    [
        *({"temperature": x} for x in (-1, math.nan, math.inf, "1", None, True)),
        *({"top_p": 1.5}, {"min_p": -0.1}, {"top_k": -1}, {"top_k": 2.5}, {"seed": "a"}),
        *({"repetition_penalty": 0}, {"top_logprobs": -1}, {"grammar": {}}),
        *({"logit_bias": x} for x in ([1], {-1: 0}, {5: 0}, {"a": 0}, {1: math.nan})),
        {"logit_bias": dict.fromkeys(range(5), -math.inf)},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(trivet.InputError, match=next(iter(options))):
        tokens(LOGITS, 1, **options)
