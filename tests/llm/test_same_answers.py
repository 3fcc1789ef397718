"""A request's tokens and log-probabilities depend on nothing but the request and the model."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.engines import assert_idle, chatbot, prompts, tiny_llm
from support.oracles import assert_same_bits

from trivet.llm.requests import Request
from trivet.llm.sampling import Sampling

PROMPTS, SEEDS = prompts(16), list(range(16))
GREEDY = {"max_tokens": 30, "ignore_eos": True, "top_logprobs": 2}
DRAWN = GREEDY | {"temperature": 0.3, "top_k": 20, "top_p": 0.9, "presence_penalty": 0.1}


@pytest.fixture(scope="module")
def plain():
    return tiny_llm(prefix_cache=False)


@pytest.fixture(scope="module", params=[GREEDY, DRAWN], ids=["greedy", "drawn"])
def alone(request, plain):
    pairs = zip(PROMPTS, SEEDS, strict=True)
    return request.param, [plain.generate([x], seed=s, **request.param)[0] for x, s in pairs]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"prefix_cache": False}, lambda s: s.steps < 35 and not s.prefix_hits),
        ({"chunk_size": 1, "prefix_cache": False}, lambda s: s.steps > 500),
        ({"chunk_size": 7, "threads": 2}, lambda s: s.prefix_hits),
        ({"max_requests": 3, "threads": 3}, lambda s: s.steps >= 160),
        ({"cache_tokens": 200}, lambda s: s.preemptions),
        ({"cache_tokens": 112, "prefix_cache": False, "chunk_size": 20}, lambda s: s.preemptions),
        ({"draft": "lookup"}, lambda s: 0 < s.accepted_guesses < s.guessed_tokens),
        ({"draft": "lookup", "cache_tokens": 200, "chunk_size": 9}, lambda s: s.preemptions),
        ({"draft": 0, "draft_tokens": 3, "chunk_size": 33}, lambda s: s.accepted_guesses > 20),
        ({"draft": 1, "cache_tokens": 200}, lambda s: s.preemptions and s.guessed_tokens),
    ],
    ids=lambda x: ",".join(f"{k}={v}" for k, v in x.items()) if isinstance(x, dict) else "",
)
def test_sixteen_together_say_what_each_says_alone(alone, options, shown):
    if isinstance(options.get("draft"), int):
        options = options | {"draft": chatbot(options["draft"])}
    (sampling, wanted), llm = alone, tiny_llm(**options)
    assert llm.generate(PROMPTS, seed=SEEDS, **sampling) == wanted
    assert shown(llm.stats())
    assert_idle(llm)


def test_a_model_that_drafts_for_itself_is_never_wrong_even_from_cached_pages():
    llm = tiny_llm(draft=chatbot(), chunk_size=20)
    first = llm.generate(PROMPTS[:4], **GREEDY)
    longer = [x + y.token_ids for x, y in zip(PROMPTS, first, strict=False)]
    assert all(x.cached_tokens for x in llm.generate(longer, **GREEDY))
    assert llm.stats().accepted_guesses == llm.stats().guessed_tokens > 150


def test_a_second_time_comes_from_the_prefix_cache(alone):
    (sampling, wanted), llm = alone, tiny_llm()
    llm.generate(PROMPTS, max_tokens=1)
    found = llm.generate(PROMPTS, seed=SEEDS, **sampling)
    assert found == wanted
    assert [x.cached_tokens for x in found] == [(len(x) - 1) // 16 * 16 for x in PROMPTS]


def test_threads_share_the_steps(alone):
    (sampling, wanted), llm = alone, tiny_llm(cache_tokens=400)

    def answer(number):
        found = llm.generate([PROMPTS[number]], seed=number, stream=number % 2, **sampling)
        return [*found][-1].completion if number % 2 else found[0]

    with ThreadPoolExecutor(16) as pool:
        assert [*pool.map(answer, range(16))] == wanted
    assert_idle(llm)


def test_logits_are_those_that_decoding_saw(plain):
    (answer,) = plain.generate([PROMPTS[1]], max_tokens=150, ignore_eos=True)
    tokens = PROMPTS[1] + answer.token_ids
    logits = plain.logits(tokens)
    assert (logits.shape, logits.dtype) == ((len(tokens), 272), np.float32)
    seen = logits[len(PROMPTS[1]) - 1 : -1].astype(np.float64)
    assert seen.argmax(1).tolist() == answer.token_ids
    wanted = seen.max(1) - np.log(np.exp(seen).sum(1))
    np.testing.assert_allclose(answer.logprobs, wanted, atol=1e-5)
    for other in (tiny_llm(chunk_size=5, draft="lookup"), tiny_llm(threads=2)):
        for _ in range(2):
            assert_same_bits(other.logits(np.array(tokens)), logits)


@pytest.mark.parametrize("cut", [1, 17, 40])
def test_a_request_goes_on_in_another_engine(plain, cut):
    sampling = Sampling(temperature=1.0, frequency_penalty=0.5, grammar="start: /[a-zé€ ]{200}/")
    request, events, later = Request(PROMPTS[0], sampling, 40, stop=("zzzzzz",)), [], []
    job = plain.engine.submit(request, events.append)
    plain.engine.wait(lambda: job.completion)
    resumed = pickle.loads(pickle.dumps(replace(request, generated=tuple(events[:cut]))))
    other = tiny_llm().engine
    job = other.submit(resumed, later.append)
    other.wait(lambda: job.completion)
    assert len(events) == 41
    assert later == events[cut:] == pickle.loads(pickle.dumps(later))
